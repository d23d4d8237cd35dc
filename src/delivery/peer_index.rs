//! Narrows down which Deliveries to a cluster may want an object.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;

use super::{
    cache::IndexKey,
    fleet::{Fleet, desired_state, upcoming_revision},
};
use crate::{
    api::Key,
    engine::DesiredState,
    object::{Digest, ObjectId},
    task::{Waker, WakerSet, WeakMap},
};

/// An index is built when something is pruned, and serves the prunes that follow within this time.
const INDEX_LIFETIME: Duration = Duration::from_secs(30);
/// A cluster's ID and its address, under which its ClusterTargets are found.
type ClusterIdentifiers = Vec<String>;

/// The indexes of the clusters on which something was pruned lately.
pub struct PeerIndexes {
    pub fleet: Arc<Fleet>,
    by_cluster: WeakMap<ClusterIdentifiers, Mutex<PeerIndex>>,
}

impl PeerIndexes {
    pub fn new(fleet: Arc<Fleet>) -> Self {
        Self { fleet, by_cluster: WeakMap::default() }
    }

    /// The Deliveries to the cluster that may want the object `id`, or else all. `target` is the caller's, whose status
    /// may not name the cluster yet.
    pub fn candidates(
        &self,
        cluster: &ClusterIdentifiers,
        target: &Key,
        id: Option<&ObjectId>,
    ) -> Vec<Arc<Key>> {
        let mut is_new = false;
        let shared = self.by_cluster.get_or_insert_with(cluster.clone(), || {
            is_new = true;
            Mutex::new(PeerIndex::new())
        });
        if is_new {
            let held = shared.clone();
            tokio::spawn(tokio::time::sleep(INDEX_LIFETIME).map(|()| drop(held)));
        }
        let mut index = shared.lock();
        index.catch_up(&self.fleet, cluster, target);
        match id {
            Some(id) => index
                .by_object
                .get(&name_digest(id))
                .into_iter()
                .flatten()
                .chain(&index.undecided)
                .cloned()
                .collect(),
            None => index.deliveries.keys().cloned().collect(),
        }
    }
}

/// Which Deliveries to one cluster may want which object. It catches up before each lookup.
struct PeerIndex {
    targets: HashSet<Key>,
    /// Fires when the cluster gains a ClusterTarget or a Delivery.
    has_grown: Waker,
    /// Each with a waker that fires when its desired state may have changed.
    deliveries: HashMap<Arc<Key>, Waker>,
    outdated: WakerSet<Arc<Key>>,
    /// By a digest of kind and name. An entry stays when its object is no longer wanted.
    by_object: HashMap<Digest, BTreeSet<Arc<Key>>>,
    /// The Deliveries whose objects are not known.
    undecided: BTreeSet<Arc<Key>>,
}

impl PeerIndex {
    fn new() -> Self {
        Self {
            targets: HashSet::new(),
            has_grown: Waker::default(),
            deliveries: HashMap::new(),
            outdated: WakerSet::new(&Waker::default()),
            by_object: HashMap::new(),
            undecided: BTreeSet::new(),
        }
    }

    fn catch_up(&mut self, fleet: &Fleet, cluster: &ClusterIdentifiers, target: &Key) {
        if self.has_grown.reset() | self.targets.insert(target.clone()) {
            self.add_deliveries(fleet, cluster);
        }
        for key in self.outdated.take_fired() {
            self.update(fleet, key);
        }
    }

    fn add_deliveries(&mut self, fleet: &Fleet, cluster: &ClusterIdentifiers) {
        self.targets.extend(
            cluster
                .iter()
                .flat_map(|name| fleet.targets.keys(&IndexKey::OnCluster(name.clone()), &self.has_grown)),
        );
        for target in &self.targets {
            for key in fleet.deliveries.keys(&IndexKey::ToTarget(target.clone()), &self.has_grown) {
                self.deliveries.entry(Arc::new(key)).or_insert_with_key(|key| {
                    let waker = self.outdated.waker(key.clone());
                    waker.wake();
                    waker
                });
            }
        }
    }

    fn update(&mut self, fleet: &Fleet, key: Arc<Key>) {
        self.undecided.remove(&key);
        let (Some(delivery), Some(waker)) = (fleet.deliveries.peek(&key), self.deliveries.get(&key)) else {
            self.deliveries.remove(&key);
            return;
        };
        waker.reset();
        match desired_state(fleet, &delivery, waker) {
            _ if upcoming_revision(fleet, &delivery, waker).is_some() => drop(self.undecided.insert(key)),
            DesiredState::Nothing => {}
            DesiredState::Objects(objects) => {
                for object in objects.iter() {
                    self.by_object.entry(name_digest(&object.id)).or_default().insert(key.clone());
                }
            }
            DesiredState::Unsubstituted(_)
            | DesiredState::Unrendered(_)
            | DesiredState::Unreadable
            | DesiredState::WholeRelease
            | DesiredState::Unknown => {
                self.undecided.insert(key);
            }
        }
    }
}

/// The namespace is left out, because a manifest cannot tell whether a kind has one.
fn name_digest(id: &ObjectId) -> Digest {
    Digest::of([&id.kind, &id.name])
}
