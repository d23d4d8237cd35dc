//! The operator's answer to the engine's [`Peers`] questions: what other Deliveries want on the same cluster.
//!
//! ```text
//! cluster ─▶ its ClusterTargets ─▶ their Deliveries ─▶ desired objects ─▶ PeerIndex: object ─▶ Deliveries
//! ```
//!
//! The index only narrows down whom to ask. Each answer comes from the caches at the time of the question.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;

use crate::{
    api::{Delivery, Key},
    engine::{Container, DesiredState, Inventory, ManagerState, Peer, Peers, claim},
    manifest::{Objects, Revision},
    object::{Digest, Manager, ObjectId},
    operator::{context::Context, runtime::store::IndexKey},
    target::Cluster,
    task::{Waker, WakerSet},
};

/// An index is built when something is pruned, and serves the prunes that follow within this time.
const INDEX_LIFETIME: Duration = Duration::from_secs(30);

/// What a Delivery has made of a revision with placeholders or a chart.
#[derive(Clone)]
pub struct Substituted {
    pub revision: String,
    /// `None` if a variable is missing or wrong, or if the chart cannot be rendered now.
    pub objects: Option<Arc<Objects>>,
}

/// Keeps one Delivery's [`Substituted`] published. Dropping it withdraws that.
pub struct SubstitutedPublisher {
    context: Arc<Context>,
    delivery: Key,
}

impl SubstitutedPublisher {
    pub fn new(context: Arc<Context>, delivery: Key) -> Self {
        Self { context, delivery }
    }

    pub fn publish(&self, new: Substituted) {
        let is_same = |old: Substituted| {
            old.revision == new.revision
                && old.objects.as_ref().map(Arc::as_ptr) == new.objects.as_ref().map(Arc::as_ptr)
        };
        if !self.context.substituted.peek(&self.delivery).is_some_and(is_same) {
            self.context.substituted.set(&self.delivery, new);
        }
    }

    pub fn withdraw(&self) {
        if self.context.substituted.peek(&self.delivery).is_some() {
            self.context.substituted.remove(&self.delivery);
        }
    }
}

impl Drop for SubstitutedPublisher {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// The peers of one Delivery.
pub struct ClusterPeers {
    context: Arc<Context>,
    manifest: Key,
    target: Key,
}

impl ClusterPeers {
    pub fn new(context: Arc<Context>, delivery: &Delivery) -> Self {
        Self { context, manifest: delivery.manifest_key(), target: delivery.target_key() }
    }

    fn peer(&self, delivery: &Delivery, id: &ObjectId, waker: &Waker) -> Peer {
        let entry = Inventory::find(delivery.inventory(), id);
        let desired = match desired_state(&self.context, delivery, waker) {
            DesiredState::Unreadable | DesiredState::Unsubstituted(_) | DesiredState::Unrendered(_)
                if self.leaves_release_to(delivery, waker) =>
            {
                DesiredState::WholeRelease
            }
            desired => desired,
        };
        Peer {
            manifest: delivery.manifest_key(),
            desired,
            upcoming: upcoming_revision(&self.context, delivery, waker),
            has_in_inventory: entry.is_some(),
            mode: entry.as_ref().map(|entry| entry.mode).unwrap_or_default(),
            may_be_sensitive: entry.is_none_or(|entry| entry.sensitive),
        }
    }

    /// The Deliveries that have a say on the cluster with these identifiers.
    fn peers_among(
        &self,
        keys: &[Arc<Key>],
        names: &ClusterIdentifiers,
        waker: &Waker,
    ) -> impl Iterator<Item = Arc<Delivery>> {
        let context = &self.context;
        let is_peer = move |delivery: &Arc<Delivery>| {
            let target = delivery.target_key();
            if target == self.target {
                return delivery.manifest_key() != self.manifest;
            }
            let is_same_namespace = target.namespace == self.target.namespace;
            context.namespaces.is_served(&target.namespace, waker)
                && context.targets.get(&target, waker).is_some_and(|target| {
                    claim::may_want(is_same_namespace, target.has_signed_in(names))
                        && target.cluster_identifiers().iter().any(|name| names.contains(name))
                })
        };
        keys.iter().filter_map(|key| context.deliveries.get(key, waker)).filter(is_peer)
    }

    /// Whether another Delivery to the cluster wants the Helm release with this namespace and name.
    pub fn want_release(&self, cluster: &Cluster, release: &str) -> bool {
        let (context, names, waker) = (&self.context, cluster.identifiers(), &Waker::default());
        let all = context.peer_indexes.get(&names).lock().all(context, &names, &self.target);
        self.peers_among(&all, &names, waker).any(|delivery| {
            let (name, target) = (&delivery.spec.target_name, context.targets.peek(&delivery.target_key()));
            context.resolved_on(&delivery.manifest_key(), name, waker).is_some_and(|theirs| {
                theirs.wants(name, target.as_deref()) && theirs.helm_release() == release.split_once('/')
            })
        })
    }

    /// Whether this manifest is leaving the target, and that Delivery's manifest names the same Helm release.
    fn leaves_release_to(&self, delivery: &Delivery, waker: &Waker) -> bool {
        let ours = self.context.resolved_on(&self.manifest, &self.target.name, waker);
        let theirs = self.context.resolved_on(&delivery.manifest_key(), &delivery.spec.target_name, waker);
        let target = self.context.targets.get(&self.target, waker);
        ours.zip(theirs).is_some_and(|(ours, theirs)| {
            !ours.wants(&self.target.name, target.as_deref())
                && ours.helm_release().is_some_and(|release| theirs.helm_release() == Some(release))
        })
    }
}

impl Peers for ClusterPeers {
    fn manager_state(&self, manager: &Manager, id: &ObjectId, waker: &Waker) -> ManagerState {
        if !self.context.namespaces.is_served(manager.namespace(), waker) {
            return ManagerState::UnservedNamespace;
        }
        // While a Delivery is being replaced there are two, and either may have the inventory.
        let deliveries = self.context.deliveries.find(&IndexKey::ManagedAs(manager.clone()), waker);
        let peers = deliveries.iter().map(|delivery| self.peer(delivery, id, waker));
        peers.max_by_key(|peer| peer.has_in_inventory).map_or(ManagerState::Gone, ManagerState::Active)
    }

    fn interested_in(&self, cluster: &Cluster, id: &ObjectId, waker: &Waker) -> Vec<Peer> {
        let context = &self.context;
        let names = cluster.identifiers();
        let candidates =
            context.peer_indexes.get(&names).lock().candidates(context, &names, &self.target, id);

        self.peers_among(&candidates, &names, waker).map(|delivery| self.peer(&delivery, id, waker)).collect()
    }

    fn user_of(&self, cluster: &Cluster, container: &Container<'_>, waker: &Waker) -> Option<Key> {
        let (context, names) = (&self.context, cluster.identifiers());
        let all = context.peer_indexes.get(&names).lock().all(context, &names, &self.target);
        let uses = |delivery: &Arc<Delivery>| {
            container
                .is_used_by(&desired_state(context, delivery, waker), &Inventory::parse(delivery.inventory()))
        };
        self.peers_among(&all, &names, waker).filter(uses).map(|delivery| delivery.manifest_key()).min()
    }
}

fn desired_state(context: &Context, delivery: &Delivery, waker: &Waker) -> DesiredState {
    let manifest = delivery.manifest_key();
    let Some(resolved) = context.resolved_on(&manifest, &delivery.spec.target_name, waker) else {
        return context
            .manifests
            .get(&manifest, waker)
            .map_or(DesiredState::Nothing, |_| DesiredState::Unknown);
    };
    let target = context.targets.get(&delivery.target_key(), waker);
    if resolved.upcoming().is_some_and(|upcoming| upcoming.is_downloading) {
        return DesiredState::Unknown;
    }
    if !resolved.wants(&delivery.spec.target_name, target.as_deref()) {
        return DesiredState::Nothing;
    }
    let Ok(revision) = &resolved.revision else {
        return if resolved.is_downloading { DesiredState::Unknown } else { DesiredState::Unreadable };
    };
    if let Some(objects) = revision.template.fixed() {
        return DesiredState::Objects(objects.clone());
    }
    let substituted = context.substituted.get(&Key::of(delivery), waker);
    let current =
        substituted.filter(|substituted| substituted.revision == resolved.revision_name(target.as_deref()));
    // Nothing is published while a chart is first being rendered, and it may turn out to have any object.
    if current.is_none() && revision.template.chart.is_some() {
        return DesiredState::Unrendered(revision.clone());
    }
    let objects = current.and_then(|substituted| substituted.objects);
    objects.map_or_else(|| DesiredState::Unsubstituted(revision.clone()), DesiredState::Objects)
}

/// The revision that the Delivery is going to get when its turn in a rollout comes.
fn upcoming_revision(context: &Context, delivery: &Delivery, waker: &Waker) -> Option<Arc<Revision>> {
    let name = &delivery.spec.target_name;
    let resolved = context.resolved_on(&delivery.manifest_key(), name, waker)?;
    let target = context.targets.get(&delivery.target_key(), waker);
    resolved.upcoming().filter(|upcoming| upcoming.wants(name, target.as_deref()))?.revision.clone().ok()
}

/// A cluster's ID and its address, under which its ClusterTargets are found.
type ClusterIdentifiers = Vec<String>;

/// The indexes of the clusters on which something was pruned lately.
#[derive(Default)]
pub struct PeerIndexes(Mutex<HashMap<ClusterIdentifiers, Weak<Mutex<PeerIndex>>>>);

impl PeerIndexes {
    fn get(&self, cluster: &ClusterIdentifiers) -> Arc<Mutex<PeerIndex>> {
        let mut indexes = self.0.lock();
        if let Some(index) = indexes.get(cluster).and_then(Weak::upgrade) {
            return index;
        }
        let index = Arc::new(Mutex::new(PeerIndex::new()));
        indexes.retain(|_, index| index.strong_count() > 0);
        indexes.insert(cluster.clone(), Arc::downgrade(&index));
        let held = index.clone();
        tokio::spawn(async move {
            tokio::time::sleep(INDEX_LIFETIME).await;
            drop(held);
        });
        index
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

    /// `target` is the caller's, whose status may not name the cluster yet.
    fn candidates(
        &mut self,
        context: &Context,
        cluster: &ClusterIdentifiers,
        target: &Key,
        id: &ObjectId,
    ) -> Vec<Arc<Key>> {
        self.catch_up(context, cluster, target);
        let wanting = self.by_object.get(&name_digest(id)).into_iter().flatten();
        wanting.chain(&self.undecided).cloned().collect()
    }

    fn all(&mut self, context: &Context, cluster: &ClusterIdentifiers, target: &Key) -> Vec<Arc<Key>> {
        self.catch_up(context, cluster, target);
        self.deliveries.keys().cloned().collect()
    }

    fn catch_up(&mut self, context: &Context, cluster: &ClusterIdentifiers, target: &Key) {
        if self.has_grown.reset() | self.targets.insert(target.clone()) {
            self.add_deliveries(context, cluster);
        }
        for key in self.outdated.take_fired() {
            self.update(context, key);
        }
    }

    fn add_deliveries(&mut self, context: &Context, cluster: &ClusterIdentifiers) {
        self.targets.extend(
            cluster
                .iter()
                .flat_map(|name| context.targets.keys(&IndexKey::OnCluster(name.clone()), &self.has_grown)),
        );
        for target in &self.targets {
            for key in context.deliveries.keys(&IndexKey::ToTarget(target.clone()), &self.has_grown) {
                self.deliveries.entry(Arc::new(key)).or_insert_with_key(|key| {
                    let waker = self.outdated.waker(key.clone());
                    waker.wake();
                    waker
                });
            }
        }
    }

    fn update(&mut self, context: &Context, key: Arc<Key>) {
        self.undecided.remove(&key);
        let (Some(delivery), Some(waker)) = (context.deliveries.peek(&key), self.deliveries.get(&key)) else {
            self.deliveries.remove(&key);
            return;
        };
        waker.reset();
        match desired_state(context, &delivery, waker) {
            _ if upcoming_revision(context, &delivery, waker).is_some() => drop(self.undecided.insert(key)),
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
