//! A snapshot that watches keep up to date, and whether it can be trusted.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt::Debug,
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Client, Resource,
    api::ListParams,
    runtime::{watcher, watcher::Event},
};
use parking_lot::{RwLock, RwLockReadGuard};
use serde::de::DeserializeOwned;

use crate::{
    api::{ClusterTarget, Key, printable, root_cause},
    cli::{
        error::Error,
        lease::LeaseArgs,
        status::snapshot::{Snapshot, api},
    },
};

const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// A watch on a connection that has gone silent reports nothing for a long time, so a request checks for it.
const HEARTBEAT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Live(RwLock<State>);

#[derive(Default)]
pub struct State {
    /// Its lists are in no order.
    pub snapshot: Snapshot,
    /// It rises with every change.
    pub version: u64,
    /// Why the snapshot may be out of date, by what has noticed it.
    doubts: BTreeMap<String, String>,
}

impl State {
    pub fn doubt(&self) -> Option<&str> {
        self.doubts.values().next().map(String::as_str)
    }
}

/// A mistake in the kubeconfig belongs in the terminal.
pub async fn check_access(client: &Client, namespace: Option<&str>) -> Result<(), Error> {
    match api::<ClusterTarget>(client, namespace).list(&ListParams::default().limit(1)).await {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if status.code == 404 => Err(Error::NotInstalled),
        Err(error) => Err(Error::Api("list clustertargets".to_owned(), error.into())),
    }
}

impl Live {
    pub fn read(&self) -> RwLockReadGuard<'_, State> {
        self.0.read()
    }

    pub async fn follow(&self, client: &Client, namespace: Option<&str>, lease: &LeaseArgs) {
        loop {
            let watches = async {
                tokio::join!(
                    self.watch(client, namespace, |snapshot| &mut snapshot.targets),
                    self.watch(client, namespace, |snapshot| &mut snapshot.manifests),
                    self.watch(client, namespace, |snapshot| &mut snapshot.deliveries),
                )
            };
            // The watches may be dead even if a new connection works, so they start again too.
            tokio::select! {
                _ = watches => {}
                () = self.until_silent(client, namespace, lease) => {}
            }
            self.set_doubt("", Some("the management cluster does not answer".to_owned()));
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    fn change(&self, edit: impl FnOnce(&mut Snapshot)) {
        let mut state = self.0.write();
        edit(&mut state.snapshot);
        state.version += 1;
    }

    fn set_doubt(&self, source: &str, doubt: Option<String>) {
        let mut state = self.0.write();
        state.version += u64::from(state.doubts.remove(source) != doubt);
        state.doubts.extend(doubt.map(|doubt| (source.to_owned(), doubt)));
    }

    /// After an error it lists again, because a watch that only resumes does not tell that it has.
    async fn watch<K>(&self, client: &Client, namespace: Option<&str>, list: fn(&mut Snapshot) -> &mut Vec<K>)
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + Debug
            + DeserializeOwned
            + Send
            + 'static,
    {
        let plural = K::plural(&());
        self.set_doubt(&plural, Some("it is still being read".to_owned()));
        loop {
            let mut events = watcher(api::<K>(client, namespace), watcher::Config::default()).boxed();
            let (mut listed, mut positions) = (Vec::new(), HashMap::new());
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(resource)) => listed.push(slim(resource)),
                    Ok(Event::InitDone) => {
                        positions = listed.iter().map(Key::of).zip(0..).collect();
                        self.change(|snapshot| *list(snapshot) = std::mem::take(&mut listed));
                        self.set_doubt(&plural, None);
                    }
                    Ok(Event::Apply(resource)) => {
                        self.change(|snapshot| put(list(snapshot), &mut positions, slim(resource)));
                    }
                    Ok(Event::Delete(resource)) => {
                        self.change(|snapshot| remove(list(snapshot), &mut positions, &resource));
                    }
                    Err(error) => {
                        self.set_doubt(
                            &plural,
                            Some(printable(&format!("{plural} cannot be read: {}", root_cause(&error)))),
                        );
                        break;
                    }
                }
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// Meanwhile, it looks whether an operator is running.
    async fn until_silent(&self, client: &Client, namespace: Option<&str>, lease: &LeaseArgs) {
        let check = async || {
            check_access(client, namespace).await.ok()?;
            Some(lease.read(client).await)
        };
        while let Ok(Some(leases)) = tokio::time::timeout(HEARTBEAT, check()).await {
            let namespaces: BTreeSet<_> =
                self.read().snapshot.manifests.iter().map(|it| Key::of(it).namespace).collect();
            let mut names = namespaces.iter().map(String::as_str).chain(namespace);
            self.set_doubt("", names.find_map(|name| leases.missing_operator(name)));
            tokio::time::sleep(HEARTBEAT).await;
        }
    }
}

fn slim<K: Resource>(mut resource: K) -> K {
    resource.meta_mut().managed_fields = None;
    resource
}

fn put<K: Resource>(list: &mut Vec<K>, positions: &mut HashMap<Key, usize>, resource: K) {
    let position = *positions.entry(Key::of(&resource)).or_insert(list.len());
    match list.get_mut(position) {
        Some(old) => *old = resource,
        None => list.push(resource),
    }
}

fn remove<K: Resource>(list: &mut Vec<K>, positions: &mut HashMap<Key, usize>, resource: &K) {
    if let Some(position) = positions.remove(&Key::of(resource)) {
        list.swap_remove(position);
        positions.extend(list.get(position).map(|moved| (Key::of(moved), position)));
    }
}
