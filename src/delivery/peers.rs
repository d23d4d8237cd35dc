//! What other Deliveries want on the same cluster.
//!
//! ```text
//! cluster ─▶ its ClusterTargets ─▶ their Deliveries ─▶ desired objects ─▶ PeerIndex: object ─▶ Deliveries
//! ```
//!
//! The index only narrows down whom to ask. Each answer comes from the caches at the time of the question.

use std::sync::Arc;

use super::{
    cache::IndexKey,
    fleet::{desired_state, upcoming_revision},
    peer_index::PeerIndexes,
};
use crate::{
    api::{Delivery, Key},
    engine::{Container, DesiredState, Inventory, ManagerState, Peer, Peers, claim},
    object::{Manager, ObjectId},
    target::Cluster,
    task::Waker,
};

/// The peers of one Delivery.
pub struct ClusterPeers {
    all: Arc<PeerIndexes>,
    manifest: Key,
    target: Key,
}

impl ClusterPeers {
    pub fn new(all: Arc<PeerIndexes>, delivery: &Delivery) -> Self {
        Self { all, manifest: delivery.manifest_key(), target: delivery.target_key() }
    }

    fn peer(&self, delivery: &Delivery, id: &ObjectId, waker: &Waker) -> Peer {
        let entry = Inventory::find(delivery.inventory(), id);
        let desired = match desired_state(&self.all.fleet, delivery, waker) {
            DesiredState::Unreadable | DesiredState::Unsubstituted(_) | DesiredState::Unrendered(_)
                if self.leaves_release_to(delivery, waker) =>
            {
                DesiredState::WholeRelease
            }
            // The manifest may have moved to another name for this cluster, where it cannot say yet what it wants.
            DesiredState::Unreadable
                if delivery.manifest_key() == self.manifest && self.is_leaving(waker) =>
            {
                DesiredState::Unknown
            }
            desired => desired,
        };
        Peer {
            manifest: delivery.manifest_key(),
            desired,
            upcoming: upcoming_revision(&self.all.fleet, delivery, waker),
            has_in_inventory: entry.is_some(),
            mode: entry.as_ref().map(|entry| entry.mode).unwrap_or_default(),
            may_be_sensitive: entry.is_none_or(|entry| entry.sensitive),
        }
    }

    /// The Deliveries that have a say on the cluster and, with an `id`, may want that object. A team has one only
    /// as a field manager, because it can name objects that it has no right to.
    fn on(&self, cluster: &Cluster, id: Option<&ObjectId>, waker: &Waker) -> Vec<Arc<Delivery>> {
        let mut all = self.with_teams(cluster, id, waker);
        all.retain(|delivery| !self.is_of_a_team(delivery));
        all
    }

    /// Whether it is in another namespace, which has only been given a share of the cluster.
    fn is_of_a_team(&self, delivery: &Delivery) -> bool {
        let (targets, theirs) = (&self.all.fleet.targets, delivery.target_key());
        theirs.namespace != self.target.namespace
            && (targets.peek(&theirs).is_some_and(|target| target.owner().is_some())
                || targets
                    .peek(&self.target)
                    .is_some_and(|ours| ours.teams().any(|team| *team == theirs.namespace)))
    }

    fn has_lost_its_share(&self, delivery: &Delivery, waker: &Waker) -> bool {
        let (fleet, theirs) = (&self.all.fleet, delivery.target_key());
        theirs.namespace != self.target.namespace
            && fleet
                .targets
                .peek(&theirs)
                .is_some_and(|target| target.owner().is_some() && fleet.owner_of(&target, waker).is_none())
    }

    fn with_teams(&self, cluster: &Cluster, id: Option<&ObjectId>, waker: &Waker) -> Vec<Arc<Delivery>> {
        let (fleet, names) = (&*self.all.fleet, &cluster.identifiers());
        let is_peer = move |delivery: &Arc<Delivery>| {
            let target = delivery.target_key();
            if target == self.target {
                return delivery.manifest_key() != self.manifest;
            }
            let is_same_namespace = target.namespace == self.target.namespace;
            fleet.is_served(&target.namespace, waker)
                && fleet.targets.get(&target, waker).is_some_and(|target| {
                    claim::may_want(is_same_namespace, target.has_signed_in(names))
                        && target.cluster_identifiers().iter().any(|name| names.contains(name))
                })
        };
        self.all
            .candidates(names, &self.target, id)
            .iter()
            .filter_map(|key| fleet.deliveries.get(key, waker))
            .filter(is_peer)
            .collect()
    }

    /// Whether another Delivery to the cluster wants the Helm release with this namespace and name.
    pub fn want_release(&self, cluster: &Cluster, release: &str) -> bool {
        let (fleet, waker) = (&self.all.fleet, &Waker::default());
        self.on(cluster, None, waker).iter().any(|delivery| {
            let (name, target) = (&delivery.spec.target_name, fleet.targets.peek(&delivery.target_key()));
            fleet.resolved_on(&delivery.manifest_key(), name, waker).is_some_and(|theirs| {
                theirs.wants(name, target.as_deref())
                    && release.split_once('/').is_some_and(|release| theirs.may_have_release(release))
            })
        })
    }

    /// Whether another manifest has completed an install of the release on this target.
    pub fn have_installed(&self, cluster: &Cluster, release: &str) -> bool {
        let all = self.all.fleet.deliveries.find(&IndexKey::ToTarget(self.target.clone()), &Waker::default());
        let others = all.iter().filter(|other| other.spec.manifest_name != self.manifest.name);
        let statuses =
            others.filter_map(|other| other.status.as_ref()).filter(|status| status.cluster_id == cluster.id);
        statuses.filter_map(|status| status.helm.as_ref()).any(|status| status.has_installed(release))
    }

    fn is_leaving(&self, waker: &Waker) -> bool {
        let (fleet, name) = (&self.all.fleet, &self.target.name);
        fleet
            .resolved_on(&self.manifest, name, waker)
            .is_some_and(|ours| !ours.wants(name, fleet.targets.get(&self.target, waker).as_deref()))
    }

    /// Whether this manifest is leaving the target, and that Delivery's manifest names the same Helm release.
    fn leaves_release_to(&self, delivery: &Delivery, waker: &Waker) -> bool {
        let ours = self.all.fleet.resolved_on(&self.manifest, &self.target.name, waker);
        let theirs = self.all.fleet.resolved_on(&delivery.manifest_key(), &delivery.spec.target_name, waker);
        ours.zip(theirs).is_some_and(|(ours, theirs)| {
            self.is_leaving(waker)
                && ours.helm_release().is_some_and(|release| theirs.may_have_release(release))
        })
    }
}

impl Peers for ClusterPeers {
    fn manager_state(&self, manager: &Manager, id: &ObjectId, waker: &Waker) -> ManagerState {
        if !self.all.fleet.is_served(manager.namespace(), waker) {
            return ManagerState::UnservedNamespace;
        }
        // While a Delivery is being replaced there are two, and either may have the inventory.
        let deliveries = self.all.fleet.deliveries.find(&IndexKey::ManagedAs(manager.clone()), waker);
        let active = deliveries.iter().filter(|delivery| !self.has_lost_its_share(delivery, waker));
        let peers = active.map(|delivery| self.peer(delivery, id, waker));
        let peer = peers.max_by_key(|peer| peer.has_in_inventory);
        // No watch tells what another run of `whenready apply` does.
        if manager.is_standalone()
            && peer.as_ref().is_none_or(|peer| matches!(peer.desired, DesiredState::Unreadable))
        {
            return ManagerState::UnservedNamespace;
        }
        peer.map_or(ManagerState::Gone, ManagerState::Active)
    }

    fn interested_in(&self, cluster: &Cluster, id: &ObjectId, waker: &Waker) -> Vec<Peer> {
        self.on(cluster, Some(id), waker).iter().map(|delivery| self.peer(delivery, id, waker)).collect()
    }

    fn user_of(&self, cluster: &Cluster, container: &Container<'_>, waker: &Waker) -> Option<Key> {
        let fleet = &self.all.fleet;
        let uses = |delivery: &Arc<Delivery>| {
            let inventory = Inventory::parse(delivery.inventory());
            if self.is_of_a_team(delivery) {
                return container.has_objects_of(&inventory);
            }
            container.is_used_by(&desired_state(fleet, delivery, waker), &inventory)
        };
        self.with_teams(cluster, None, waker)
            .into_iter()
            .filter(uses)
            .map(|delivery| delivery.manifest_key())
            .min()
    }
}
