//! Which ClusterTarget has which live connection.
//!
//! A target's task holds its [`Seat`] and publishes a [`Link`]. Deliveries follow the link, and
//! never the ClusterTarget itself, so its status writes wake nobody.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    api::{Blocker, ClusterTarget, Key, Lifecycle, Reason},
    cluster::Cluster,
    wake::Board,
};

/// How long a connection outlives its credentials, for manifests that are deleted along with them.
const SPARE_LIFETIME: Duration = Duration::from_mins(1);

/// A target that exists has no link until its first attempt to connect has ended.
pub type Fleet = Board<Key, Link>;

#[derive(Clone)]
pub struct Link {
    pub target: Arc<ClusterTarget>,
    pub cluster: Result<Arc<Cluster>, Blocker>,
    /// The last connection, for cleaning up only.
    pub spare: Option<Arc<Cluster>>,
}

impl Link {
    /// The cluster to apply to, or what a Delivery waits for.
    pub fn open(&self) -> Result<&Arc<Cluster>, Blocker> {
        let waiting = |message: &str| Blocker::new(Reason::WaitingForTarget, message);
        let blocker = match &self.cluster {
            _ if self.target.is_deleting() => waiting("the ClusterTarget is being deleted"),
            Ok(cluster) => return Ok(cluster),
            Err(blocker) if blocker.reason == Reason::Suspended => blocker.clone(),
            Err(blocker) => waiting(&blocker.message),
        };
        Err(blocker.within(format_args!("target {}", Key::of(&*self.target).name)))
    }

    fn is_same(&self, other: &Self) -> bool {
        let (a, b) = (&self.target, &other.target);
        self.cluster.as_ref().map(Arc::as_ptr) == other.cluster.as_ref().map(Arc::as_ptr)
            && self.spare.is_some() == other.spare.is_some()
            && (a.generation(), a.reconcile_request()) == (b.generation(), b.reconcile_request())
    }
}

/// One target's place in the fleet. Dropping it stops the target's watches and applies.
pub struct Seat {
    fleet: Arc<Fleet>,
    key: Key,
    link: Option<Link>,
    spare: Option<(Arc<Cluster>, Instant)>,
}

impl Seat {
    pub fn new(fleet: Arc<Fleet>, key: Key) -> Self {
        Self { fleet, key, link: None, spare: None }
    }

    pub fn state(&self) -> Option<&Result<Arc<Cluster>, Blocker>> {
        self.link.as_ref().map(|link| &link.cluster)
    }

    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.state()?.as_ref().ok()
    }

    /// Sets the present connection aside, because its credentials were changed or withdrawn.
    pub fn retire(&mut self, now: Instant) {
        self.spare = self.cluster().map(|cluster| (cluster.clone(), now + SPARE_LIFETIME));
        self.vacate();
    }

    pub fn spare_expires(&self) -> Option<Instant> {
        self.spare.as_ref().map(|(_, until)| *until)
    }

    pub fn publish(
        &mut self,
        target: Arc<ClusterTarget>,
        cluster: Result<Arc<Cluster>, Blocker>,
        now: Instant,
    ) {
        self.spare.take_if(|(_, until)| cluster.is_ok() || *until <= now);
        let link = Link { target, cluster, spare: self.spare.as_ref().map(|(spare, _)| spare.clone()) };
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
