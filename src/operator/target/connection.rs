//! Which ClusterTarget has which live connection.
//!
//! A target's task holds its [`Slot`] and publishes a [`Connection`], which its Deliveries follow.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    api::{Blocker, ClusterTarget, Key, Lifecycle, Reason},
    target::Cluster,
    task::WatchMap,
};

/// How long a connection outlives its credentials, for manifests that are deleted along with them.
const CLEANUP_LIFETIME: Duration = Duration::from_mins(1);

/// A target that exists has no connection until its first attempt to connect has ended.
pub type Connections = WatchMap<Key, Connection>;

#[derive(Clone)]
pub struct Connection {
    pub cluster: Result<Arc<Cluster>, Blocker>,
    /// The last connection, for cleaning up only.
    pub cleanup_connection: Option<Arc<Cluster>>,
}

impl Connection {
    /// The cluster to apply to, or what a Delivery waits for.
    pub fn open(&self, target: &ClusterTarget) -> Result<&Arc<Cluster>, Blocker> {
        let waiting = |message: &str| Blocker::new(Reason::WaitingForTarget, message);
        let blocker = if target.is_deleting() {
            waiting("the ClusterTarget is being deleted")
        } else if target.spec.suspended() {
            suspension()
        } else {
            match &self.cluster {
                Ok(cluster) => return Ok(cluster),
                Err(blocker) => waiting(&blocker.message),
            }
        };
        Err(blocker.within(format_args!("target {}", Key::of(target).name)))
    }

    fn is_same(&self, other: &Self) -> bool {
        self.cluster.as_ref().map(Arc::as_ptr) == other.cluster.as_ref().map(Arc::as_ptr)
            && self.cleanup_connection.is_some() == other.cleanup_connection.is_some()
    }
}

pub fn suspension() -> Blocker {
    Blocker::new(Reason::Suspended, "the ClusterTarget is suspended")
}

/// One target's place in the connections. Dropping it stops the target's watches and applies.
pub struct Slot {
    connections: Arc<Connections>,
    key: Key,
    connection: Option<Connection>,
    /// The present connection or, during an outage, the one before it.
    last: Option<Arc<Cluster>>,
    cleanup_connection: Option<(Arc<Cluster>, Instant)>,
}

impl Slot {
    pub fn new(connections: Arc<Connections>, key: Key) -> Self {
        Self { connections, key, connection: None, last: None, cleanup_connection: None }
    }

    pub fn state(&self) -> Option<&Result<Arc<Cluster>, Blocker>> {
        self.connection.as_ref().map(|connection| &connection.cluster)
    }

    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.state()?.as_ref().ok()
    }

    pub fn last(&self) -> Option<&Arc<Cluster>> {
        self.last.as_ref()
    }

    /// Sets the last connection aside, because its credentials were changed or withdrawn.
    pub fn keep_for_cleanup(&mut self, now: Instant) {
        let cleanup_connection = self.last.take().map(|cluster| (cluster, now + CLEANUP_LIFETIME));
        self.close();
        self.cleanup_connection = cleanup_connection;
    }

    pub fn cleanup_connection_expires(&self) -> Option<Instant> {
        self.cleanup_connection.as_ref().map(|(_, until)| *until)
    }

    pub fn publish(&mut self, cluster: Result<Arc<Cluster>, Blocker>, now: Instant) {
        match &cluster {
            Ok(cluster) => self.last = Some(cluster.clone()),
            Err(blocker) if matches!(blocker.reason, Reason::ClusterMismatch | Reason::Suspended) => {
                self.last = None;
                self.cleanup_connection = None;
            }
            Err(_) => {}
        }
        self.cleanup_connection.take_if(|(_, until)| cluster.is_ok() || *until <= now);
        let connection = Connection {
            cluster,
            cleanup_connection: self
                .cleanup_connection
                .as_ref()
                .map(|(cleanup_connection, _)| cleanup_connection.clone()),
        };
        if self.connection.as_ref().is_some_and(|old| old.is_same(&connection)) {
            return;
        }
        // The new connection is published first, so that a Delivery that the closing interrupts finds it.
        self.connections.set(&self.key, connection.clone());
        if let Some(old) =
            self.cluster().filter(|old| !connection.cluster.as_ref().is_ok_and(|new| Arc::ptr_eq(old, new)))
        {
            old.close();
        }
        self.connection = Some(connection);
    }

    /// Stops using the cluster while the next attempt to connect is under way.
    pub fn close(&mut self) {
        self.last = None;
        self.cleanup_connection = None;
        self.connections.remove(&self.key);
        if let Some(Connection { cluster: Ok(cluster), .. }) = self.connection.take() {
            cluster.close();
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.close();
    }
}
