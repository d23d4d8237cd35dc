//! How many runs of Helm and Kustomize there are at a time. That follows the CPU and the memory of the container.
//!
//! Some runs are always allowed, and the memory holds those even if each takes all that it may. Further ones start only
//! while much memory is unused, and only in place of runs that wait for a cluster or that take long.

use std::{
    num::NonZero,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{Mutex, Notify},
    time::{Instant, timeout},
};

/// The limit of one run, and room for the renderer beside it.
const BYTES_PER_RUN: u64 = 448 << 20;
/// With fewer, one slow chart would hold up all others.
const MIN_RUNS: usize = 2;
/// How many runs may wait for a cluster, for each that may work.
const WAITING_PER_RUN: usize = 8;
const LONG: Duration = Duration::from_millis(500);
/// Nothing tells when a run has become long, or when memory is free again.
const RECHECK_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Default)]
pub struct Renders {
    /// Whoever is first in the queue holds the lock.
    runs: Mutex<Vec<Weak<Run>>>,
    ended: Arc<Notify>,
}

struct Run {
    started: Instant,
    is_waiting: AtomicBool,
}

/// The run ends when this is dropped.
pub struct Turn {
    run: Option<Arc<Run>>,
    ended: Arc<Notify>,
}

#[derive(Clone, Copy)]
struct Capacity {
    cores: usize,
    total_bytes: u64,
    unused_bytes: u64,
}

#[derive(Clone, Copy, Default)]
struct Load {
    quick: usize,
    long: usize,
    waiting: usize,
}

impl Capacity {
    fn read() -> Option<Self> {
        let mut system = sysinfo::System::new().ok()?;
        system.refresh_memory();
        let container = system
            .cgroup_limits()
            .map(|limits| (limits.total_memory, limits.total_memory.saturating_sub(limits.rss)));
        let (total_bytes, unused_bytes) =
            container.unwrap_or((system.total_memory(), system.available_memory()));
        Some(Self {
            cores: std::thread::available_parallelism().map_or(1, NonZero::get),
            total_bytes,
            unused_bytes,
        })
    }

    fn admits(self, Load { quick, long, waiting }: Load) -> bool {
        let by_memory = usize::try_from(self.total_bytes / BYTES_PER_RUN).unwrap_or(usize::MAX);
        let allowed = self.cores.min(by_memory).max(MIN_RUNS);
        // One place more keeps the other charts moving beside those that take long.
        let has_core = quick + long < allowed || (quick == 0 && long == allowed);
        quick + long + waiting < allowed
            || (has_core && waiting <= allowed * WAITING_PER_RUN && self.unused_bytes >= BYTES_PER_RUN)
    }
}

impl Renders {
    pub async fn acquire(&self) -> Turn {
        let mut runs = self.runs.lock().await;
        loop {
            runs.retain(|run| run.strong_count() > 0);
            let mut load = Load::default();
            for run in runs.iter().filter_map(Weak::upgrade) {
                match (run.is_waiting.load(Ordering::Relaxed), run.started.elapsed() >= LONG) {
                    (true, _) => load.waiting += 1,
                    (false, true) => load.long += 1,
                    (false, false) => load.quick += 1,
                }
            }
            if runs.len() < MIN_RUNS || Capacity::read().is_some_and(|capacity| capacity.admits(load)) {
                let run = Arc::new(Run { started: Instant::now(), is_waiting: AtomicBool::new(false) });
                runs.push(Arc::downgrade(&run));
                return Turn { run: Some(run), ended: self.ended.clone() };
            }
            timeout(RECHECK_INTERVAL, self.ended.notified()).await.ok();
        }
    }
}

impl Turn {
    /// A run that waits for a cluster needs no core.
    pub fn set_waiting(&self, is_waiting: bool) {
        self.run.iter().for_each(|run| run.is_waiting.store(is_waiting, Ordering::Relaxed));
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.run = None;
        self.ended.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_follow_the_cores_and_the_memory() {
        for (cores, total, unused, [quick, long, waiting], admits) in [
            (2, 1024, 0, [1, 0, 0], true),
            (2, 1024, 900, [2, 0, 0], false),
            (8, 1024, 900, [2, 0, 0], false),
            (8, 4096, 0, [7, 0, 0], true),
            (8, 4096, 4000, [8, 0, 0], false),
            (2, 1024, 900, [0, 2, 0], true),
            (2, 1024, 900, [1, 2, 0], false),
            (2, 1024, 900, [0, 3, 0], false),
            (2, 1024, 400, [0, 2, 0], false),
            (2, 1024, 700, [1, 0, 8], true),
            (2, 1024, 400, [0, 0, 8], false),
            (2, 1024, 900, [0, 0, 17], false),
        ] {
            let capacity = Capacity { cores, total_bytes: total << 20, unused_bytes: unused << 20 };
            assert_eq!(
                capacity.admits(Load { quick, long, waiting }),
                admits,
                "{cores} {total} {unused} {quick} {long} {waiting}"
            );
        }
    }
}
