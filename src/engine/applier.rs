//! On whose behalf an engine works, and what it needs from its caller.

use std::{sync::Arc, time::Duration};

use super::{
    claim::{self, Claim, Container, ManagerState, Peer},
    inventory::Inventory,
};
use crate::{
    api::Key,
    object::{Live, Manager, ObjectId, Owner},
    target::Cluster,
    task::Waker,
};

/// Where the inventory outlasts the process.
pub trait InventoryStore: Send {
    type Error: Send;

    /// Stores the inventory before applies go out. `applies` counts the queued ones, for a status message.
    fn write_ahead(
        &mut self,
        inventory: &Inventory,
        applies: usize,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Whether the goal is still the newest one. This is asked before anything is removed, and the answer
    /// must not come from a cache.
    fn is_goal_current(&mut self) -> impl Future<Output = Result<bool, Self::Error>> + Send;
}

/// The other manifests on the same cluster, under any target name. `waker` fires when an answer changes.
pub trait Peers: Send + Sync {
    /// Who is behind a field manager of the object `id`.
    fn manager_state(&self, manager: &Manager, id: &ObjectId, waker: &Waker) -> ManagerState;

    /// All peers that may want the object `id`. It does no harm to return more.
    fn interested_in(&self, cluster: &Cluster, id: &ObjectId, waker: &Waker) -> Vec<Peer>;

    /// A manifest that has or wants an object that would be deleted together with `container`.
    fn user_of(&self, cluster: &Cluster, container: &Container<'_>, waker: &Waker) -> Option<Key>;
}

/// On whose behalf an engine works.
pub struct Applier {
    pub manager: Manager,
    pub peers: Arc<dyn Peers>,
    /// Fires when the engine has something to do.
    pub waker: Waker,
    /// The caller fires this when the goal may have changed. No new write starts after that, except as
    /// [`Engine::keep_applying_until`] allows.
    pub goal_changed: Waker,
    /// How often all objects are applied again, to catch drift that no watch can see.
    pub resync_interval: Duration,
}

impl Applier {
    /// The interest of other manifests in an object that this one no longer wants.
    pub fn claim(&self, cluster: &Cluster, id: &ObjectId, live: &Live) -> Claim {
        let Self { manager, peers, waker, .. } = self;
        let others = live.owners().filter_map(Owner::whenready).filter(|other| other != manager);
        let managers = others.map(|other| peers.manager_state(&other, id, waker));
        claim::claim(id, managers, peers.interested_in(cluster, id, waker))
    }

    /// Whether any manifest may have put a Secret's value into the live object.
    pub fn is_sensitive(&self, id: &ObjectId, live: &Live) -> bool {
        let managers = live.owners().filter_map(Owner::whenready);
        id.is_secret()
            || live.is_marked_sensitive()
            || claim::is_sensitive(
                managers.map(|manager| self.peers.manager_state(&manager, id, &Waker::default())),
            )
    }
}
