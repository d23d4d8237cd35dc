//! Doing several things at once.

use std::sync::{Arc, LazyLock};

use futures::{StreamExt, stream::BoxStream};
use tokio::sync::Semaphore;

/// One API server takes about this many requests at a time usefully.
const WIDTH: usize = 16;
/// A request in flight holds 8 KB. So when a whole fleet is at work, each batch narrows, down to this.
const MIN_WIDTH: usize = 3;
const TOTAL_WIDTH: usize = 1024;

/// Counts as one of the batches of requests that are running, for as long as it lives.
pub struct Batch(Arc<()>);

impl Batch {
    pub fn start() -> Self {
        static RUNNING: LazyLock<Arc<()>> = LazyLock::new(Arc::default);
        Self(RUNNING.clone())
    }

    /// How many requests it may have in flight. No batch ever waits for another.
    pub fn width(&self) -> usize {
        (TOTAL_WIDTH / Arc::strong_count(&self.0)).clamp(MIN_WIDTH, WIDTH)
    }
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
