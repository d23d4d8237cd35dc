//! Watches on the management cluster.

use std::{fmt::Debug, pin::pin, time::Duration};

use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    plan::retry::RetryPolicy,
    task::{Backoff, Waker},
    telemetry::logs::cause,
};

/// A watch is renewed this often, which also bounds how long a silent server goes unnoticed.
const RENEWAL_SECONDS: u32 = 60;
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// Dropping this stops them.
pub struct Watches {
    client: Client,
    /// `None` stands for all namespaces.
    scopes: Vec<Option<String>>,
    tasks: Vec<(AbortOnDropHandle<()>, Waker)>,
}

impl Watches {
    pub fn new(client: Client, namespaces: Vec<String>) -> Self {
        let scopes =
            if namespaces.is_empty() { vec![None] } else { namespaces.into_iter().map(Some).collect() };
        Self { client, scopes, tasks: Vec::new() }
    }

    /// Watches `K` in each scope, and feeds the events to the handler made for that scope.
    pub fn add<K, H>(&mut self, handler: impl Fn(Option<String>) -> H)
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        K: Clone + Debug + DeserializeOwned + Send + 'static,
        H: FnMut(Event<K>) + Send + 'static,
    {
        for scope in &self.scopes {
            let api = match scope {
                Some(namespace) => Api::namespaced(self.client.clone(), namespace),
                None => Api::all(self.client.clone()),
            };
            let listed = Waker::default();
            let task = tokio::spawn(watch(api, handler(scope.clone()), listed.clone()));
            self.tasks.push((AbortOnDropHandle::new(task), listed));
        }
    }

    pub async fn listed(&self) {
        for (_, listed) in &self.tasks {
            listed.woken().await;
        }
    }
}

async fn watch<K>(api: Api<K>, mut handle: impl FnMut(Event<K>), listed: Waker)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut events =
        pin!(watcher::watcher(api, watcher::Config::default().page_size(100).timeout(RENEWAL_SECONDS)));
    let mut backoff = Backoff::default();
    let mut retried = Instant::now();
    let mut warned = None::<Instant>;
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => {
                let done = matches!(event, Event::InitDone);
                handle(event);
                if done {
                    listed.wake();
                }
            }
            Err(error) => {
                if retried.elapsed() > WARNING_INTERVAL {
                    backoff = Backoff::default();
                }
                // One failure is routine: watches expire, and API servers restart.
                if backoff.has_failed() && warned.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
                    tracing::warn!(resource = %K::plural(&()), error = cause(&error), "cannot watch the management cluster");
                    warned = Some(Instant::now());
                }
                retried = backoff.next_try(RetryPolicy::Fast);
                tokio::time::sleep_until(retried).await;
            }
        }
    }
}
