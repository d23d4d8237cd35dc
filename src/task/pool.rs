//! Doing several things at once.

use std::sync::{Arc, LazyLock};

use futures::{StreamExt, stream::BoxStream};

/// One API server takes about this many requests at a time usefully.
const WIDTH: usize = 16;
/// A request in flight holds 8 KB. So when a whole fleet is at work, each batch narrows, down to this.
const MIN_WIDTH: usize = 3;
const TOTAL_WIDTH: usize = 1024;

/// Runs a few jobs at a time. No batch ever waits for another, so one that hangs holds nobody up.
pub fn concurrently<'a, F>(jobs: impl Iterator<Item = F> + Send + 'a) -> BoxStream<'a, F::Output>
where
    F: Future<Output: Send> + Send + 'a,
{
    // Each batch holds a reference while it runs.
    static BATCHES: LazyLock<Arc<()>> = LazyLock::new(Arc::default);
    let running = BATCHES.clone();
    let width = (TOTAL_WIDTH / Arc::strong_count(&running)).clamp(MIN_WIDTH, WIDTH);
    futures::stream::iter(jobs).buffer_unordered(width).inspect(move |_| _ = &running).boxed()
}

/// Runs work that may take long off the async threads.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and this task with it.
        Err(Err(_)) => std::future::pending().await,
    }
}
