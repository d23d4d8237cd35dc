//! The resources that all tasks of a process share, and how much of each there is.

use std::{
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use tokio::{sync::Semaphore, task::JoinError};

use super::{batch::MAX_STARTING, quota::Quota, renders::Renders, weak_map::WeakMap};

/// In KiB of JSON. An apply that reads the live object holds about eight times as much.
pub const APPLYING_KIB: u32 = 8 << 10;
pub const SLOW_APPLYING_KIB: usize = 10 << 10;

/// A command makes one when it starts, and passes it to whatever it runs.
pub struct Limits {
    /// How long an unwanted object stays, so that an edit can be undone or another manifest can claim the object.
    pub grace: Duration,
    /// How long a generated target outlasts its source.
    pub source_grace: Duration,
    /// Pieces of CPU work, each of which may need much memory.
    cpu: Semaphore,
    /// Each running batch of requests holds a reference to this, and to the entry of its revision.
    pub(super) batches: Arc<()>,
    pub(super) batches_by_revision: WeakMap<u64, ()>,
    /// By revision.
    pub(super) starting: Quota,
    pub renders: Renders,
    /// By manifest. After a restart, a whole fleet must not hold its renders in memory at once.
    pub loading: Quota,
    /// By revision. One that goes to a whole fleet must not fill the queue for CPU work.
    pub substituting: Quota,
    /// By namespace and host.
    pub downloads: Quota,
    /// Git commits in memory: the large ones that are in use, and the small ones that are kept for other manifests.
    pub large_packs: Semaphore,
    pub kept_packs: Semaphore,
    /// Costly health checks: those that wait by rule and target, those that wait by rule, and those that run.
    pub checks_by_target: Quota,
    pub checks_by_rule: Quota,
    pub checks: Semaphore,
    /// KiB of large objects that are being applied: in all, by revision, and in applies that hang.
    pub applying: Semaphore,
    pub applying_by_revision: Quota,
    pub slow_applying: Semaphore,
    /// Responses that are being read, in three classes of size.
    pub responses: [Semaphore; 3],
    /// Connections that may each hold a whole response before it is read.
    pub wide_connections: Semaphore,
    /// What the watches of all targets hold beyond the part that each target is guaranteed.
    pub watched_bytes: AtomicUsize,
}

impl Limits {
    pub fn new(grace: Duration, source_grace: Duration) -> &'static Self {
        Box::leak(Box::new(Self {
            grace,
            source_grace,
            cpu: Semaphore::new(4),
            batches: Arc::default(),
            batches_by_revision: WeakMap::default(),
            starting: Quota::new(MAX_STARTING),
            renders: Renders::default(),
            loading: Quota::new(2),
            substituting: Quota::new(2),
            downloads: Quota::new(4),
            large_packs: Semaphore::new(2),
            kept_packs: Semaphore::new(16),
            checks_by_target: Quota::new(1),
            checks_by_rule: Quota::new(1),
            checks: Semaphore::new(1),
            applying: Semaphore::new(APPLYING_KIB as usize),
            applying_by_revision: Quota::new(APPLYING_KIB / 2),
            slow_applying: Semaphore::new(SLOW_APPLYING_KIB),
            responses: [64, 16, 4].map(Semaphore::new),
            wide_connections: Semaphore::new(4),
            watched_bytes: AtomicUsize::new(0),
        }))
    }

    /// For a command that deletes nothing.
    pub fn without_grace() -> &'static Self {
        Self::new(Duration::ZERO, Duration::ZERO)
    }

    /// Runs CPU work off the async threads.
    pub async fn run_blocking<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let permit = self.cpu.acquire().await;
        match tokio::task::spawn_blocking(move || (work(), permit).0).await.map_err(JoinError::try_into_panic)
        {
            Ok(value) => value,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and this task with it.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}
