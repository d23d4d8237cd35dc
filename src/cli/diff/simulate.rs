//! Runs the engine for several Deliveries as a dry run, with their inventories in memory.
//!
//! The operator waits for whatever is missing, and goes on when it appears. Here that becomes rounds: as
//! long as one round has written something, whatever was blocked gets another try.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

use crate::{
    api::{Blocker, Key},
    engine::{
        Applier, ChangeKind, ChangeSet, Container, Convergence, DesiredState, Engine, Findings, Goal,
        Inventory, InventoryStore, KeepReason, ManagerState, Peer, Peers, RemovalPolicy, Retained, Session,
        claim,
    },
    manifest::{Objects, Revision},
    object::{Manager, ObjectId},
    target::Cluster,
    task::{Alarm, Waker},
};

/// Each round resolves one more step of a chain such as CRD, custom resource, pruning of its predecessor.
const MAX_ROUNDS: usize = 10;

pub struct DryRunDelivery {
    pub manifest: Key,
    pub target: String,
    pub manager: Manager,
    pub session: Session,
    pub revision: Arc<Revision>,
    /// `None` if the manifest no longer selects the target.
    pub objects: Option<Arc<Objects>>,
    pub policy: RemovalPolicy,
    /// `whenready.dev/reconcile` has changed.
    pub reapplies: bool,
}

/// For each Delivery, what it would do or why it could do nothing.
pub async fn run(deliveries: &[DryRunDelivery], peers: &PeerTable) -> Vec<Result<ChangeSet, Blocker>> {
    let before: Vec<_> = deliveries.iter().map(|delivery| peers.inventory(&delivery.manager)).collect();
    let mut results: Vec<_> = deliveries.iter().map(|_| Ok(ChangeSet::new())).collect();
    let is_write =
        |kind: &ChangeKind| !matches!(kind, ChangeKind::Blocked(_) | ChangeKind::AwaitsSuccessor(_));
    for round in 0..MAX_ROUNDS {
        results.iter_mut().flatten().for_each(|changes| changes.retain(|change| is_write(&change.kind)));
        let earlier_writes: usize = results.iter().flatten().map(Vec::len).sum();
        // All apply before any prunes, as the grace period makes sure of in the operator.
        let mut engines = Vec::new();
        for (delivery, result) in deliveries.iter().zip(&mut results) {
            let Ok(changes) = result else { continue };
            match delivery.converge(peers, round == 0, changes).await {
                Ok(engine) => engines.push(engine),
                Err(blocker) => *result = Err(blocker),
            }
        }
        let running = deliveries
            .iter()
            .zip(&mut results)
            .filter_map(|(delivery, result)| Some((delivery, result.as_mut().ok()?)));
        for ((delivery, changes), engine) in running.zip(engines) {
            delivery.prune(engine, peers, changes).await;
        }
        let changes = || results.iter().flatten().flatten();
        let writes = changes().filter(|change| is_write(&change.kind)).count();
        if writes == earlier_writes || writes == changes().count() {
            break;
        }
    }
    name_successors(deliveries, &before, peers, &mut results);
    results
}

/// An object that is released to a manifest which did not have it before is reported as taken over.
fn name_successors(
    deliveries: &[DryRunDelivery],
    before: &[Inventory],
    peers: &PeerTable,
    results: &mut [Result<ChangeSet, Blocker>],
) {
    let table = peers.peers.lock();
    for (delivery, result) in deliveries.iter().zip(results) {
        let names = delivery.session.cluster().identifiers();
        let released = result
            .iter_mut()
            .flatten()
            .filter(|change| matches!(change.kind, ChangeKind::Released(KeepReason::HeldByAnother)));
        for change in released {
            let successor = deliveries.iter().zip(before).find_map(|(other, before)| {
                let peer = table.get(&other.manager).filter(|peer| peer.is_on(&names))?;
                (before.get(&change.id).is_none() && peer.inventory.get(&change.id).is_some())
                    .then(|| peer.manifest.clone())
            });
            if let Some(successor) = successor {
                change.kind = ChangeKind::AwaitsSuccessor(successor);
            }
        }
    }
}

impl DryRunDelivery {
    /// Each round has a new engine, so that no failure is still waiting for its retry.
    async fn converge(
        &self,
        peers: &PeerTable,
        is_first_round: bool,
        changes: &mut ChangeSet,
    ) -> Result<Engine, Blocker> {
        let applier = Applier {
            manager: self.manager.clone(),
            peers: Box::new(PeersOf(self.manager.clone(), peers.clone())),
            waker: Waker::default(),
            goal_changed: Waker::default(),
            resync_interval: Duration::from_hours(24),
        };
        let mut engine = Engine::new(applier, peers.inventory(&self.manager));
        engine.note_orphan_annotations(&self.revision.template);
        let alarm = Alarm::default();
        if let Some(objects) = self.objects.clone() {
            engine
                .prepare(
                    &self.session,
                    Goal {
                        revision: self.revision.clone(),
                        objects,
                        is_newest: true,
                        is_partial: false,
                        retained: Retained::default(),
                    },
                    &alarm,
                )
                .await?;
        } else {
            engine.want_nothing();
        }
        if self.reapplies && is_first_round {
            engine.reapply_all();
        }
        let mut store = MemoryStore(&self.manager, peers);
        while engine.converge(&mut store, changes, &alarm).await != Ok(Convergence::Complete) {}
        store.save(engine.inventory());
        Ok(engine)
    }

    async fn prune(&self, mut engine: Engine, peers: &PeerTable, changes: &mut ChangeSet) {
        let policy = RemovalPolicy { grace: Duration::ZERO, ..self.policy };
        let mut store = MemoryStore(&self.manager, peers);
        let Ok(()) = engine
            .prune(&self.session, policy, &mut store, changes, &mut Findings::default(), &Alarm::default())
            .await;
        store.save(engine.inventory());
    }
}

pub struct SimulatedPeer {
    pub manifest: Key,
    /// The ID and the address of its cluster, as far as they are known.
    pub cluster_identifiers: Vec<String>,
    pub has_signed_in: bool,
    pub desired: DesiredState,
    pub inventory: Inventory,
}

impl SimulatedPeer {
    fn is_on(&self, cluster_identifiers: &[String]) -> bool {
        self.cluster_identifiers.iter().any(|name| cluster_identifiers.contains(name))
    }

    fn for_object(&self, id: &ObjectId) -> Peer {
        Peer {
            manifest: self.manifest.clone(),
            desired: self.desired.clone(),
            upcoming: None,
            has_in_inventory: self.inventory.get(id).is_some(),
            mode: self.inventory.get(id).map(|entry| entry.mode).unwrap_or_default(),
            may_be_sensitive: self.inventory.get(id).is_none_or(|entry| entry.sensitive),
        }
    }
}

/// All Deliveries that the user can see, with those of the files laid over them.
#[derive(Clone)]
pub struct PeerTable {
    peers: Arc<Mutex<HashMap<Manager, SimulatedPeer>>>,
    /// The namespaces that the user can see, unless that is all of them.
    namespaces: Option<Arc<BTreeSet<String>>>,
}

impl PeerTable {
    pub fn new(peers: HashMap<Manager, SimulatedPeer>, namespaces: Option<BTreeSet<String>>) -> Self {
        Self { peers: Arc::new(Mutex::new(peers)), namespaces: namespaces.map(Arc::new) }
    }

    fn inventory(&self, manager: &Manager) -> Inventory {
        self.peers.lock().get(manager).map(|peer| peer.inventory.clone()).unwrap_or_default()
    }
}

/// The table without the Delivery of this field manager.
struct PeersOf(Manager, PeerTable);

impl PeersOf {
    /// Asks each of the others that has a say on this cluster.
    fn map<T>(&self, cluster: &Cluster, ask: impl Fn(&SimulatedPeer) -> T) -> Vec<T> {
        let Self(excluded, table) = self;
        let peers = table.peers.lock();
        let names = cluster.identifiers();
        let others = peers.iter().filter(|(manager, peer)| {
            *manager != excluded
                && peer.is_on(&names)
                && claim::may_want(manager.namespace() == excluded.namespace(), peer.has_signed_in)
        });
        others.map(|(_, peer)| ask(peer)).collect()
    }
}

impl Peers for PeersOf {
    fn manager_state(&self, manager: &Manager, id: &ObjectId, _: &Waker) -> ManagerState {
        let Self(_, table) = self;
        if table.namespaces.as_ref().is_some_and(|visible| !visible.contains(manager.namespace())) {
            return ManagerState::UnservedNamespace;
        }
        table
            .peers
            .lock()
            .get(manager)
            .map_or(ManagerState::Gone, |peer| ManagerState::Active(peer.for_object(id)))
    }

    fn interested_in(&self, cluster: &Cluster, id: &ObjectId, _: &Waker) -> Vec<Peer> {
        self.map(cluster, |peer| peer.for_object(id))
    }

    fn user_of(&self, cluster: &Cluster, container: &Container<'_>, _: &Waker) -> Option<Key> {
        let user = |peer: &SimulatedPeer| {
            container.is_used_by(&peer.desired, &peer.inventory).then(|| peer.manifest.clone())
        };
        self.map(cluster, user).into_iter().flatten().min()
    }
}

/// Keeps the inventory of this field manager's Delivery in the table.
struct MemoryStore<'a>(&'a Manager, &'a PeerTable);

impl MemoryStore<'_> {
    fn save(&self, inventory: &Inventory) {
        let Self(manager, table) = self;
        if let Some(peer) = table.peers.lock().get_mut(manager) {
            peer.inventory.clone_from(inventory);
        }
    }
}

impl InventoryStore for MemoryStore<'_> {
    type Error = Infallible;

    async fn write_ahead(&mut self, inventory: &Inventory, _: usize) -> Result<(), Infallible> {
        self.save(inventory);
        Ok(())
    }

    async fn is_goal_current(&mut self) -> Result<bool, Infallible> {
        Ok(true)
    }
}
