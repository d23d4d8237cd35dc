//! The four controllers, and what they share.
//!
//! Each resource has a task of its own, so none waits behind another. A reconcile gathers its input,
//! decides, acts and writes the status. Whatever it read wakes it for the next one.
//!
//! ```text
//! TargetGenerator task
//!          ▼
//! ClusterTarget task ─── Connection ───────┐
//!                                          ├──▶ Delivery task ──▶ Engine ──▶ objects on the target
//! ManagedManifest task ─ ResolvedManifest ─┘         │
//!          ▲                                         │
//!          └──────────── Delivery status ────────────┘
//! ```

mod delivery;
pub mod generator;
mod manifest;
pub mod runtime;
mod storage;
mod target;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use kube::Client;
use tokio_util::task::AbortOnDropHandle;

use self::{
    delivery::{peers, render_queue},
    manifest::resolved::ResolvedManifest,
    runtime::{
        digest_key, namespaces::ServedNamespaces, runner, sources::SourceReader, store::Store,
        watches::Watches,
    },
    storage::Storage,
    target::connection::Connections,
};
pub use self::{
    generator::sources::CLUSTER_API_GROUP,
    runtime::{
        digest_key::stored_digest_key,
        leader::{Election, LEASE_LABEL},
        metadata::Query,
        sources::read_source,
    },
    storage::{stored_chart, stored_render},
    target::service_account::stored_token,
};
use crate::{
    api::{ClusterTarget, Delivery, Key, ManagedManifest, RemovalLimit, TargetGenerator},
    engine::Limits,
    helm::Renderer,
    object::{DigestKey, Manager},
    source::SourceHosts,
    target::{Environment, Fence, LocalCluster, Policy, TransportOptions},
    task::{Waker, WatchMap},
    telemetry::{Events, Metrics, logs::cause},
};

#[derive(Clone, Debug)]
pub struct OperatorSettings {
    pub credentials: Policy,
    pub resync_interval: Duration,
    /// How long a generated target outlasts its source.
    pub source_grace: Duration,
    /// Empty for all.
    pub namespaces: Vec<String>,
    pub renderer: Renderer,
    pub source_hosts: SourceHosts,
    /// For manifests that do not set these fields.
    pub removal_limit: RemovalLimit,
}

impl OperatorSettings {
    fn limits_of(&self, manifest: &ManagedManifest) -> Limits {
        Limits::new(manifest.spec.removal_limit, self.removal_limit)
    }

    fn serves(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|served| served == namespace)
    }
}

pub struct Context {
    client: Client,
    settings: OperatorSettings,
    namespaces: Arc<ServedNamespaces>,
    targets: Arc<Store<ClusterTarget>>,
    generators: Arc<Store<TargetGenerator>>,
    manifests: Arc<Store<ManagedManifest>>,
    deliveries: Arc<Store<Delivery>>,
    sources: Arc<SourceReader>,
    connections: Arc<Connections>,
    /// By ManagedManifest.
    resolved: WatchMap<Key, Arc<ResolvedManifest>>,
    /// For manifests with a rollout: the revision of each target, by the field manager of its Delivery.
    assigned: WatchMap<Manager, Arc<ResolvedManifest>>,
    /// The Deliveries with a rollout whose status this process has written or confirmed.
    checked: WatchMap<Key, ()>,
    /// By Delivery.
    substituted: WatchMap<Key, peers::Substituted>,
    peer_indexes: peers::PeerIndexes,
    render_queues: render_queue::RenderQueues,
    storage: Storage,
    digest_key: DigestKey,
    transport_options: TransportOptions,
    events: Events,
    metrics: Arc<Metrics>,
}

impl Context {
    /// A manifest as it applies to one target. `None` until the manifest's task has got to it.
    fn resolved_on(&self, manifest: &Key, target: &str, waker: &Waker) -> Option<Arc<ResolvedManifest>> {
        let newest = self.resolved.get(manifest, waker)?;
        if newest.rollout().is_none() {
            return Some(newest);
        }
        let assigned =
            self.assigned.get(&Manager::new(&manifest.namespace, &manifest.name, target), waker)?;
        // One that was decided before the last edit would still have the old `suspend` and `prune`.
        std::ptr::eq(assigned.newest(), &raw const *newest).then_some(assigned)
    }
}

/// A failed request to the management cluster. The reconcile ends, and is tried again.
#[derive(Debug, thiserror::Error)]
#[error("cannot {step}: {}", cause(&**.source))]
pub struct Error {
    step: &'static str,
    source: Box<kube::Error>,
}

impl Error {
    fn during(step: &'static str) -> impl FnOnce(kube::Error) -> Self {
        move |source| Self { step, source: Box::new(source) }
    }

    /// The API server has understood the request, and will not do it.
    fn is_refusal(&self) -> bool {
        matches!(&*self.source, kube::Error::Api(status) if matches!(status.code, 400 | 403 | 422))
    }

    /// The resource changed or went since it was read, and the watch is about to say so.
    pub fn is_outdated(&self) -> bool {
        matches!(&*self.source, kube::Error::Api(status) if matches!(status.code, 404 | 409))
    }
}

/// The running controllers. Dropping this stops them.
pub struct Controllers {
    _watches: Watches,
    _runners: Vec<AbortOnDropHandle<()>>,
    restored: Waker,
}

impl Controllers {
    /// Returns when the management cluster turns out to have been restored from a backup. Nothing that the
    /// controllers remember can be trusted then, so they must be started anew.
    pub async fn until_restored(self) {
        self.restored.woken().await;
    }
}

/// Returns once the caches are filled for every namespace that the operator may read.
pub async fn start(
    management: LocalCluster,
    settings: OperatorSettings,
    fence: Fence,
    events: Events,
    metrics: Arc<Metrics>,
) -> Controllers {
    let client = management.client.clone();
    let namespaces = Arc::new(ServedNamespaces::new(metrics.clone()));
    let restored = Waker::default();
    let mut watches = Watches::new(client.clone(), settings.namespaces.clone(), namespaces.clone());
    let (targets, target_events) = Store::new(client.clone(), restored.clone(), metrics.clone());
    let (generators, generator_events) = Store::new(client.clone(), restored.clone(), metrics.clone());
    let (manifests, manifest_events) = Store::new(client.clone(), restored.clone(), metrics.clone());
    let (deliveries, delivery_events) = Store::new(client.clone(), restored.clone(), metrics.clone());
    let sources = Arc::new(SourceReader::new(client.clone()));
    targets.watch(&mut watches);
    generators.watch(&mut watches);
    manifests.watch(&mut watches);
    deliveries.watch(&mut watches);
    sources.watch(&mut watches);
    // This comes first, because an API server that has just started refuses everybody. A refusal after it is final.
    namespaces.settled().await;
    let (digest_key, storage) = tokio::join!(digest_key::load(&client), Storage::open(&client, &settings));

    let context = Arc::new(Context {
        digest_key,
        storage,
        render_queues: render_queue::RenderQueues::default(),
        transport_options: TransportOptions {
            environment: Arc::new(Environment::of_process()),
            local: management,
            fence,
        },
        client,
        settings,
        namespaces,
        targets,
        generators,
        manifests,
        deliveries,
        sources,
        connections: Arc::default(),
        resolved: WatchMap::default(),
        assigned: WatchMap::default(),
        checked: WatchMap::default(),
        substituted: WatchMap::default(),
        peer_indexes: peers::PeerIndexes::default(),
        events,
        metrics,
    });
    let runners: [BoxFuture<'static, ()>; 5] = [
        storage::delete_leftovers(context.clone()).boxed(),
        runner::run::<target::Reconciler>(context.clone(), target_events).boxed(),
        runner::run::<generator::Reconciler>(context.clone(), generator_events).boxed(),
        runner::run::<manifest::Reconciler>(context.clone(), manifest_events).boxed(),
        runner::run::<delivery::Reconciler>(context, delivery_events).boxed(),
    ];
    let runners = runners.into_iter().map(|runner| AbortOnDropHandle::new(tokio::spawn(runner)));
    Controllers { _watches: watches, _runners: runners.collect(), restored }
}
