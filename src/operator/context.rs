//! What the controllers share.

use std::{collections::BTreeMap, sync::Arc};

use kube::Client;

use super::{
    delivery::{peers, render_queue},
    error::Error,
    runtime::{
        namespaces::ServedNamespaces,
        sources::SourceReader,
        store::{Store, StoredKind},
    },
    settings::OperatorSettings,
    storage::Storage,
    target::connection::Connections,
    telemetry::{events::Events, metrics::Metrics},
};
use crate::{
    api::{ClusterTarget, Condition, Delivery, Key, ManagedManifest, Reason, TargetGenerator},
    delivery::ResolvedManifest,
    object::{DigestKey, Manager},
    target::TransportOptions,
    task::{Limits, Waker, WatchMap},
};

pub struct Context {
    pub limits: &'static Limits,
    pub client: Client,
    pub settings: OperatorSettings,
    pub namespaces: Arc<ServedNamespaces>,
    pub targets: Arc<Store<ClusterTarget>>,
    pub generators: Arc<Store<TargetGenerator>>,
    pub manifests: Arc<Store<ManagedManifest>>,
    pub deliveries: Arc<Store<Delivery>>,
    pub sources: Arc<SourceReader>,
    pub connections: Arc<Connections>,
    /// By ManagedManifest.
    pub resolved: WatchMap<Key, Arc<ResolvedManifest>>,
    /// For manifests with a rollout: the revision of each target, by the field manager of its Delivery.
    pub assigned: WatchMap<Manager, Arc<ResolvedManifest>>,
    /// The Deliveries with a rollout whose status this process has written or confirmed.
    pub checked: WatchMap<Key, ()>,
    /// By Delivery.
    pub substituted: WatchMap<Key, peers::Substituted>,
    pub peer_indexes: peers::PeerIndexes,
    pub render_queues: render_queue::RenderQueues,
    pub storage: Storage,
    pub digest_key: DigestKey,
    pub transport_options: TransportOptions,
    pub events: Events,
    pub metrics: Arc<Metrics>,
}

impl Context {
    /// A manifest as it applies to one target. `None` until the manifest's task has got to it.
    pub fn resolved_on(&self, manifest: &Key, target: &str, waker: &Waker) -> Option<Arc<ResolvedManifest>> {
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

/// A manifest's Deliveries by target. The first of each is the one that stays.
pub type Deliveries = BTreeMap<String, Vec<Arc<Delivery>>>;

/// The targets that a manifest is for, with their ClusterTargets if those exist.
pub type Targets = BTreeMap<String, Option<Arc<ClusterTarget>>>;

impl Context {
    /// Writes the status, and tells of a new reason in an event.
    pub(in crate::operator) async fn report<K: StoredKind>(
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
