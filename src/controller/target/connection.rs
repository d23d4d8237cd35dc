//! Which ClusterTarget has which live connection.
//!
//! A target's task holds its [`Seat`] and publishes a [`Link`], which its Deliveries follow.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    api::{Blocker, ClusterTarget, Key, Lifecycle, Reason},
    cluster::Cluster,
    task::WatchMap,
};

/// How long a connection outlives its credentials, for manifests that are deleted along with them.
const SPARE_LIFETIME: Duration = Duration::from_mins(1);

/// A target that exists has no link until its first attempt to connect has ended.
pub type Fleet = WatchMap<Key, Link>;

#[derive(Clone)]
pub struct Link {
    pub cluster: Result<Arc<Cluster>, Blocker>,
    /// The last connection, for cleaning up only.
    pub spare: Option<Arc<Cluster>>,
}

impl Link {
    /// The cluster to apply to, or what a Delivery waits for.
    pub fn open(&self, target: &ClusterTarget) -> Result<&Arc<Cluster>, Blocker> {
        let waiting = |message: &str| Blocker::new(Reason::WaitingForTarget, message);
        let blocker = match &self.cluster {
            _ if target.is_deleting() => waiting("the ClusterTarget is being deleted"),
            _ if target.spec.suspended() => suspension(),
            Ok(cluster) => return Ok(cluster),
            Err(blocker) => waiting(&blocker.message),
        };
        Err(blocker.within(format_args!("target {}", Key::of(target).name)))
    }

    fn is_same(&self, other: &Self) -> bool {
        self.cluster.as_ref().map(Arc::as_ptr) == other.cluster.as_ref().map(Arc::as_ptr)
            && self.spare.is_some() == other.spare.is_some()
    }
}

pub fn suspension() -> Blocker {
    Blocker::new(Reason::Suspended, "the ClusterTarget is suspended")
}

/// One target's place in the fleet. Dropping it stops the target's watches and applies.
pub struct Seat {
    fleet: Arc<Fleet>,
    key: Key,
    link: Option<Link>,
    /// The present connection or, during an outage, the one before it.
    last: Option<Arc<Cluster>>,
    spare: Option<(Arc<Cluster>, Instant)>,
}

impl Seat {
    pub fn new(fleet: Arc<Fleet>, key: Key) -> Self {
        Self { fleet, key, link: None, last: None, spare: None }
    }

    pub fn state(&self) -> Option<&Result<Arc<Cluster>, Blocker>> {
        self.link.as_ref().map(|link| &link.cluster)
    }

    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.state()?.as_ref().ok()
    }

    pub fn last(&self) -> Option<&Arc<Cluster>> {
        self.last.as_ref()
    }

    /// Sets the last connection aside, because its credentials were changed or withdrawn.
    pub fn retire(&mut self, now: Instant) {
        let spare = self.last.take().map(|cluster| (cluster, now + SPARE_LIFETIME));
        self.vacate();
        self.spare = spare;
    }

    pub fn spare_expires(&self) -> Option<Instant> {
        self.spare.as_ref().map(|(_, until)| *until)
    }

    pub fn publish(&mut self, cluster: Result<Arc<Cluster>, Blocker>, now: Instant) {
        match &cluster {
            Ok(cluster) => self.last = Some(cluster.clone()),
            Err(blocker) if matches!(blocker.reason, Reason::ClusterMismatch | Reason::Suspended) => {
                (self.last, self.spare) = (None, None);
            }
            Err(_) => {}
        }
        self.spare.take_if(|(_, until)| cluster.is_ok() || *until <= now);
        let link = Link { cluster, spare: self.spare.as_ref().map(|(spare, _)| spare.clone()) };
        if self.link.as_ref().is_some_and(|old| old.is_same(&link)) {
            return;
        }
        // First the new link, so that whoever the closing interrupts finds it.
        self.fleet.set(&self.key, link.clone());
        if let Some(old) =
            self.cluster().filter(|old| !link.cluster.as_ref().is_ok_and(|new| Arc::ptr_eq(old, new)))
        {
            old.close();
        }
        self.link = Some(link);
    }

    /// Stops using the cluster while the next attempt to connect is under way.
    pub fn vacate(&mut self) {
        (self.last, self.spare) = (None, None);
        self.fleet.remove(&self.key);
        if let Some(Link { cluster: Ok(cluster), .. }) = self.link.take() {
            cluster.close();
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.vacate();
    }
}
