//! Watches on the management cluster.

use std::{fmt::Debug, sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    runtime::{watcher, watcher::Event},
};
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::namespaces::{CacheState, ServedNamespaces};
use crate::{
    delivery::{ALL_NAMESPACES, error::cause},
    task::{Backoff, RetryPolicy},
};

/// A watch is renewed this often, which also bounds how long a silent server or a lost right goes unnoticed.
pub const RENEWAL_SECONDS: u32 = 10;
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// An API server that has just started may refuse everybody until it has read the RBAC rules.
const REFUSAL_GRACE: Duration = Duration::from_secs(5);

pub type Events<K> = BoxStream<'static, Result<Event<K>, watcher::Error>>;

/// Dropping this stops them.
pub struct Watches {
    client: Client,
    namespaces: Vec<String>,
    served: Arc<ServedNamespaces>,
    tasks: Vec<AbortOnDropHandle<()>>,
}

impl Watches {
    /// Without `namespaces`, it watches all.
    pub fn new(client: Client, mut namespaces: Vec<String>, served: Arc<ServedNamespaces>) -> Self {
        if namespaces.is_empty() {
            namespaces.push(ALL_NAMESPACES.to_owned());
        }
        Self { client, namespaces, served, tasks: Vec::new() }
    }

    /// Watches `K` in each namespace, and feeds the events to the handler made for that namespace.
    pub fn add<K, H>(&mut self, start: fn(Api<K>) -> Events<K>, handler: impl Fn(String) -> H)
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        K: Clone + Debug + DeserializeOwned + Send + 'static,
        H: FnMut(Event<K>) + Send + 'static,
    {
        for namespace in &self.namespaces {
            let api = match namespace.as_str() {
                ALL_NAMESPACES => Api::all(self.client.clone()),
                namespace => Api::namespaced(self.client.clone(), namespace),
            };
            let cache = self.served.add_cache(namespace);
            let (served, name) = (self.served.clone(), namespace.clone());
            let report = move |state: WatchState<'_>| match state {
                WatchState::Current => served.set(&name, cache, CacheState::Current),
                WatchState::Refused(_) => served.set(&name, cache, CacheState::Refused),
                WatchState::Failing(_) => {}
            };
            let task = watch(api, start, handler(namespace.clone()), report);
            self.tasks.push(AbortOnDropHandle::new(tokio::spawn(task)));
        }
    }
}

pub enum WatchState<'a> {
    /// A list has just been completed.
    Current,
    /// The API server refuses the list or the watch.
    Refused(&'a watcher::Error),
    /// More than one broken stream, so it starts again with a list.
    Failing(&'a watcher::Error),
}

/// Every object that `config` selects, and then every change.
pub fn list_and_watch<K>(api: Api<K>, config: watcher::Config) -> Events<K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    watcher::watcher(api, config.page_size(100).timeout(RENEWAL_SECONDS)).boxed()
}

/// Runs until it is dropped.
pub async fn watch<K>(
    api: Api<K>,
    start: impl Fn(Api<K>) -> Events<K>,
    mut handle: impl FnMut(Event<K>),
    report: impl Fn(WatchState<'_>),
) where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut events = start(api.clone());
    let mut backoff = Backoff::default();
    let mut retried = Instant::now();
    let mut warned = None::<Instant>;
    let mut has_listed = false;
    let mut refused_since = None::<Instant>;
    while let Some(event) = events.next().await {
        let error = match event {
            Ok(event) => {
                let is_done = matches!(event, Event::InitDone);
                handle(event);
                if is_done {
                    has_listed = true;
                    report(WatchState::Current);
                }
                continue;
            }
            Err(error) => error,
        };
        if retried.elapsed() > WARNING_INTERVAL {
            backoff = Backoff::default();
            refused_since = None;
        }
        let code = status_code(&error);
        let is_forbidden = code == Some(403);
        if is_forbidden || (code.is_some() && !has_listed) {
            let is_lasting = refused_since.get_or_insert_with(Instant::now).elapsed() > REFUSAL_GRACE;
            if is_lasting || (is_forbidden && !has_listed) {
                report(WatchState::Refused(&error));
            }
        }
        // One broken or expired stream is routine, and the watcher recovers by itself. After an outage it
        // must list again, because the cluster may have been restored from a backup meanwhile.
        if backoff.has_failed() || matches!(error, watcher::Error::WatchStartFailed(_)) {
            events = start(api.clone());
            report(WatchState::Failing(&error));
            if warned.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
                tracing::warn!(
                    resource = api.resource_url().rsplit('/').next(),
                    namespace = api.namespace(),
                    error = cause(&error),
                    "cannot watch the management cluster"
                );
                warned = Some(Instant::now());
            }
        }
        retried = backoff.next_try(RetryPolicy::Fast);
        tokio::time::sleep_until(retried).await;
    }
}

/// `None` if the API server has not answered.
fn status_code(error: &watcher::Error) -> Option<u16> {
    match error {
        watcher::Error::WatchError(status)
        | watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
        | watcher::Error::WatchFailed(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}
