//! Doing several things at once.

use std::sync::{Arc, LazyLock};

use futures::{StreamExt, stream::BoxStream};
use tokio::sync::Semaphore;

use super::weak_map::WeakMap;
use crate::object::Digest;

/// One API server takes about this many requests at a time usefully.
const WIDTH: usize = 16;
/// A request in flight takes memory, some of which its connection keeps. So the batches share this many.
const TOTAL_WIDTH: usize = 1024;
/// How far the batches of other revisions can narrow a batch.
const MIN_WIDTH: usize = 3;

/// Counts as one of the batches of requests that are running, for as long as it lives.
pub struct Batch {
    all: Arc<()>,
    same_revision: Arc<()>,
}

impl Batch {
    pub fn start() -> Self {
        static RUNNING: LazyLock<Arc<()>> = LazyLock::new(Arc::default);
        Self { all: RUNNING.clone(), same_revision: Arc::default() }
    }

    /// A revision that goes to a whole fleet at once gets as little as one request for each target.
    pub fn for_revision(revision: Digest) -> Self {
        static RUNNING: LazyLock<WeakMap<Digest, ()>> = LazyLock::new(WeakMap::default);
        Self { same_revision: RUNNING.get_or_insert_with(revision, || ()), ..Self::start() }
    }

    /// How many batches of its revision are running, itself included.
    pub fn fleet_size(&self) -> usize {
        Arc::strong_count(&self.same_revision)
    }

    /// How many requests it may have in flight. No batch ever waits for another.
    pub fn width(&self) -> usize {
        width(Arc::strong_count(&self.all), self.fleet_size())
    }
}

fn width(all_batches: usize, same_revision: usize) -> usize {
    (TOTAL_WIDTH / all_batches).max(MIN_WIDTH).min(TOTAL_WIDTH / same_revision).clamp(1, WIDTH)
}

/// Runs a few jobs at a time, as one batch.
pub fn concurrently<'a, F>(jobs: impl Iterator<Item = F> + Send + 'a) -> BoxStream<'a, F::Output>
where
    F: Future<Output: Send> + Send + 'a,
{
    let batch = Batch::start();
    futures::stream::iter(jobs).buffer_unordered(batch.width()).inspect(move |_| _ = &batch).boxed()
}

/// Runs CPU work off the async threads, a few pieces at a time, because each may need much memory.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    static THREADS: Semaphore = Semaphore::const_new(4);
    let permit = THREADS.acquire().await;
    let work = move || {
        let _permit = permit;
        work()
    };
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and this task with it.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_fleet_narrows_its_own_batches_to_one_request_and_those_of_others_to_three() {
        for (all_batches, same_revision, expected) in
            [(1, 1, 16), (60, 60, 16), (128, 1, 8), (500, 500, 2), (2000, 2000, 1), (2001, 1, 3)]
        {
            assert_eq!(width(all_batches, same_revision), expected, "{same_revision} of {all_batches}");
        }
    }

    #[test]
    fn batches_count_together_only_with_those_of_their_revision() {
        let [a, b, other] = ["a", "a", "b"].map(|name| Batch::for_revision(Digest::of(["batch", name])));
        assert_eq!([&a, &b, &other].map(Batch::fleet_size), [2, 2, 1]);
    }
}
