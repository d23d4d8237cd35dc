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

mod context;
mod delivery;
mod derived;
pub mod generator;
pub mod manifest;
mod notify;
mod render_queue;
pub mod rollout;
pub mod runtime;
mod settings;
mod storage;
mod target;
pub mod telemetry;

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use tokio_util::task::AbortOnDropHandle;

use self::{
    context::Context,
    runtime::{
        digest_key, fairness::Flows, namespaces::ServedNamespaces, runner, sources::SourceReader,
        store::Store, watches::Watches,
    },
    storage::Storage,
    telemetry::events::Events,
};
use crate::{
    delivery::{Fleet, PeerIndexes, Shared},
    target::{Environment, Fence, LocalCluster, TransportOptions},
    task::{Waker, WatchMap, WeakMap},
};

pub use self::{
    delivery::finished_jobs::initial_status,
    generator::{
        plan::{Generator, Plan, Source},
        sources::{CLUSTER_API_GROUP, discover_clusters, no_cluster_api},
    },
    manifest::{
        departures::Membership,
        new_delivery,
        summary::{no_targets, summarise},
    },
    runtime::{
        digest_key::stored_digest_key,
        leader::{Election, LEASE_LABEL, delete_abandoned_lease, is_held},
        metadata::{Metadata, Query, Watched},
        sources::{read_source, source_api},
        watches::RENEWAL_SECONDS,
        writes::set_finalizer,
    },
    settings::OperatorSettings,
    storage::{stored_chart, stored_render},
    target::service_account::stored_token,
    telemetry::metrics::Metrics,
};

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
    let fleet = Arc::<Fleet>::default();
    let namespaces = Arc::new(ServedNamespaces::new(fleet.clone(), metrics.clone()));
    let restored = Waker::default();
    let mut watches = Watches::new(client.clone(), settings.namespaces.clone(), namespaces.clone());
    let (targets, target_events) =
        Store::new(client.clone(), fleet.targets.clone(), restored.clone(), metrics.clone());
    let (generators, generator_events) =
        Store::new(client.clone(), Arc::default(), restored.clone(), metrics.clone());
    let (manifests, manifest_events) =
        Store::new(client.clone(), fleet.manifests.clone(), restored.clone(), metrics.clone());
    let (deliveries, delivery_events) =
        Store::new(client.clone(), fleet.deliveries.clone(), restored.clone(), metrics.clone());
    let sources = Arc::new(SourceReader::new(client.clone()));
    targets.watch(&mut watches);
    generators.watch(&mut watches);
    manifests.watch(&mut watches);
    deliveries.watch(&mut watches);
    sources.watch(&mut watches);
    // This comes first, because an API server that has just started refuses everybody. A refusal after it is final.
    namespaces.settled().await;
    let digest_key = digest_key::load(&client).await;
    let shared = Shared {
        limits: settings.limits,
        peers: Arc::new(PeerIndexes::new(fleet.clone())),
        digest_key: digest_key.clone(),
        resync_interval: settings.resync_interval,
        removal_limit: settings.removal_limit,
    };

    let context = Arc::new(Context {
        limits: settings.limits,
        fleet,
        shared: Arc::new(shared),
        storage: Arc::new(Storage::open(&client, &settings, digest_key).await),
        render_queues: WeakMap::default(),
        transport_options: TransportOptions {
            limits: settings.limits,
            environment: Arc::new(Environment::of_process()),
            local: Some(management),
            fence,
        },
        client,
        flows: Flows::default(),
        settings,
        targets,
        generators,
        manifests,
        deliveries,
        sources,
        connections: Arc::default(),
        checked: WatchMap::default(),
        events,
        metrics,
    });
    let runners: [BoxFuture<'static, ()>; 5] = [
        delete_leftovers(context.clone()).boxed(),
        runner::run::<target::Reconciler>(context.clone(), target_events).boxed(),
        runner::run::<generator::Reconciler>(context.clone(), generator_events).boxed(),
        runner::run::<manifest::Reconciler>(context.clone(), manifest_events).boxed(),
        runner::run::<delivery::Reconciler>(context, delivery_events).boxed(),
    ];
    let runners = runners.into_iter().map(|runner| AbortOnDropHandle::new(tokio::spawn(runner)));
    Controllers { _watches: watches, _runners: runners.collect(), restored }
}

/// Deletes what was stored for manifests that went away without the operator, as after `whenready release`.
async fn delete_leftovers(context: Arc<Context>) {
    let Storage { revisions, rollouts, downloads, renders, .. } = &*context.storage;
    for manifest in
        [revisions.manifests(), rollouts.manifests(), downloads.manifests(), renders.manifests()].concat()
    {
        if context.manifests.peek(&manifest).is_none()
            && matches!(context.manifests.fetch(&manifest).await, Ok(None))
        {
            context.storage.delete_all(&manifest).await;
        }
    }
}
