//! What the controllers share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::{Api, Client, Resource, api::PartialObjectMeta};

use super::{
    render_queue::RenderQueue,
    runtime::{
        fairness::Flows,
        sources::SourceReader,
        store::{Store, StoredKind},
    },
    settings::OperatorSettings,
    storage::Storage,
    target::connection::Connections,
    telemetry::{events::Events, metrics::Metrics},
};
use crate::{
    api::{
        ClusterTarget, Condition, Delivery, Key, Lifecycle, ManagedManifest, ManagedManifestSpec, Reason,
        TargetGenerator,
    },
    delivery::{Error, Fleet, IndexKey, Shared},
    manifest::{Choice, varies},
    target::TransportOptions,
    task::{Limits, Waker, WatchMap, WeakMap},
};

pub struct Context {
    pub limits: &'static Limits,
    pub client: Client,
    pub flows: Flows,
    pub settings: OperatorSettings,
    pub fleet: Arc<Fleet>,
    pub shared: Arc<Shared>,
    pub targets: Arc<Store<ClusterTarget>>,
    pub generators: Arc<Store<TargetGenerator>>,
    pub manifests: Arc<Store<ManagedManifest>>,
    pub deliveries: Arc<Store<Delivery>>,
    pub sources: Arc<SourceReader>,
    pub connections: Arc<Connections>,
    /// The Deliveries with a rollout whose status this process has written or confirmed.
    pub checked: WatchMap<Key, ()>,
    /// By ManagedManifest.
    pub render_queues: WeakMap<Key, RenderQueue>,
    pub storage: Arc<Storage>,
    pub transport_options: TransportOptions,
    pub events: Events,
    pub metrics: Arc<Metrics>,
}

/// A manifest's Deliveries by target. The first of each is the one that stays.
pub type Deliveries = BTreeMap<String, Vec<Arc<Delivery>>>;

/// The targets that a manifest is for, with their ClusterTargets if those exist.
pub type Targets = BTreeMap<String, Option<Arc<ClusterTarget>>>;

impl Context {
    pub fn render_queue(&self, manifest: &Key) -> Arc<RenderQueue> {
        let new = || {
            RenderQueue::new(
                manifest.clone(),
                self.settings.renderer.clone(),
                self.storage.clone(),
                self.metrics.clone(),
            )
        };
        self.render_queues.get_or_insert_with(manifest.clone(), new)
    }

    /// The choices of the targets that a spec of this manifest selects or is leaving. `waker` fires when they may have changed.
    pub fn choices(&self, manifest: &Key, spec: &ManagedManifestSpec, waker: &Waker) -> BTreeSet<Choice> {
        let targets = varies(spec)
            .then(|| self.targets.find(&IndexKey::InNamespace(manifest.namespace.clone()), waker));
        Choice::all(spec, targets.iter().flatten().map(Arc::as_ref), |target| {
            !self.fleet.deliveries_of(manifest, &Key::of(target).name, waker).is_empty()
        })
    }

    /// Asks the API server about a cluster-scoped object. Also true if it is gone.
    pub async fn is_deleting<K>(&self, name: &str) -> Result<bool, Error>
    where
        K: Resource<DynamicType = ()> + Clone + std::fmt::Debug,
    {
        let found = Api::<PartialObjectMeta<K>>::all(self.client.clone()).get_opt(name).await;
        Ok(found.map_err(Error::during("read a CRD or a namespace"))?.is_none_or(|found| found.is_deleting()))
    }

    /// Writes the status, and tells of a new reason in an event.
    pub async fn report<K: StoredKind>(
        &self,
        store: &Store<K>,
        resource: Arc<K>,
        status: K::Status,
    ) -> Result<Arc<K>, Error> {
        let before = resource.ready().and_then(Condition::reason);
        let resource = store.write_status(resource, status).await?;
        if let Some((reason, ready)) = resource.ready().and_then(|ready| Some((ready.reason()?, ready)))
            && before != Some(reason)
            && reason != Reason::Progressing
        {
            self.events.publish(&*resource, reason, &ready.message);
        }
        Ok(resource)
    }
}
