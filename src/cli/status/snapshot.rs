//! The resources as they are now, and a way to hear of the next change.

use std::{collections::BTreeSet, fmt::Debug, time::Duration};

use futures::{
    FutureExt, StreamExt, stream,
    stream::{BoxStream, SelectAll},
};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    api::{ListParams, PartialObjectMeta},
    runtime::{WatchStreamExt, watcher},
};

use crate::{
    api::{ClusterTarget, Delivery, Key, Lifecycle, ManagedManifest, Namespaced, TargetGenerator},
    cli::error::Error,
};

/// Changes come in bursts, so a short wait lets them be shown together.
const DEBOUNCE: Duration = Duration::from_millis(50);
/// Polling covers the cases where a watch is forbidden, or where the kind that changed is not watched.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Snapshot {
    pub generators: Vec<TargetGenerator>,
    pub targets: Vec<ClusterTarget>,
    pub manifests: Vec<ManagedManifest>,
    pub deliveries: Vec<Delivery>,
}

impl Snapshot {
    /// `None` stands for all namespaces.
    pub async fn read(client: &Client, namespace: Option<&str>) -> Result<Self, Error> {
        let (generators, targets, manifests, deliveries) = tokio::try_join!(
            list(client, namespace),
            list(client, namespace),
            list(client, namespace),
            list(client, namespace)
        )?;
        Ok(Self { generators, targets, manifests, deliveries })
    }
}

pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
    client: &Client,
    namespace: Option<&str>,
) -> Api<K> {
    namespace.map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace))
}

pub async fn list<K: Namespaced>(client: &Client, namespace: Option<&str>) -> Result<Vec<K>, Error> {
    list_with(client, namespace, &ListParams::default()).await
}

/// The server evaluates the selector, so it has kubectl's whole syntax.
pub async fn labelled<K: Namespaced>(
    client: &Client,
    namespace: Option<&str>,
    selector: &str,
) -> Result<BTreeSet<Key>, Error> {
    let params = ListParams::default().labels(selector);
    Ok(list_with::<PartialObjectMeta<K>>(client, namespace, &params).await?.iter().map(Key::of).collect())
}

async fn list_with<K: Namespaced>(
    client: &Client,
    namespace: Option<&str>,
    params: &ListParams,
) -> Result<Vec<K>, Error> {
    match api(client, namespace).list(params).await {
        Ok(list) => Ok(list.items),
        Err(kube::Error::Api(status)) if status.code == 404 => Err(Error::NotInstalled),
        Err(error) => Err(Error::Api(format!("list {}", K::plural(&())), error.into())),
    }
}

pub async fn deliveries_of(client: &Client, manifest: &ManagedManifest) -> Result<Vec<Delivery>, Error> {
    let key = Key::of(manifest);
    let mut deliveries = list::<Delivery>(client, Some(&key.namespace)).await?;
    deliveries.retain(|delivery| delivery.spec.manifest_name == key.name && !delivery.is_deleting());
    Ok(deliveries)
}

pub struct ChangeWatcher(SelectAll<BoxStream<'static, ()>>);

impl ChangeWatcher {
    pub fn new(client: &Client, namespace: Option<&str>) -> Self {
        fn changes<K>(api: Api<PartialObjectMeta<K>>) -> BoxStream<'static, ()>
        where
            K: Resource<DynamicType = ()> + Clone + Debug + Send + 'static,
        {
            watcher(api, watcher::Config::default()).default_backoff().map(drop).boxed()
        }
        Self(stream::select_all([
            changes::<ClusterTarget>(api(client, namespace)),
            changes::<ManagedManifest>(api(client, namespace)),
        ]))
    }

    pub async fn changed(&mut self) {
        tokio::time::timeout(POLL_INTERVAL, self.0.next()).await.ok();
        tokio::time::sleep(DEBOUNCE).await;
        while self.0.next().now_or_never().flatten().is_some() {}
    }
}
