//! Doing several things at once.

use std::{hash::Hash, sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use tokio_util::task::AbortOnDropHandle;

use super::{limits::Limits, quota::hash};

/// One API server takes about this many requests at a time usefully.
const WIDTH: usize = 16;
/// A request in flight takes memory, some of which its connection keeps. So the batches share this many.
const TOTAL_WIDTH: usize = 1024;
/// How far the batches of other revisions can narrow a batch.
const MIN_WIDTH: usize = 3;
/// How many first deliveries of one revision run at a time. More would only lengthen the queues, until probes time out.
pub(super) const MAX_STARTING: u32 = 512;
/// A target that hangs gives up its place after this long.
const MAX_START_TIME: Duration = Duration::from_mins(1);

/// A place among the first deliveries of a revision. It ends when this is dropped, or after a while by itself.
pub struct Start {
    _expiry: AbortOnDropHandle<()>,
}

/// Counts as one of the batches of requests that are running, for as long as it lives.
pub struct Batch {
    all: Arc<()>,
    same_revision: Arc<()>,
}

impl Limits {
    /// Waits only if the same revision is starting on hundreds of other targets.
    pub async fn start(&self, revision: impl Hash) -> Start {
        // Those that wait narrow the batches of the others too.
        let _batch = self.batch(&revision);
        let permit = self.starting.acquire(&revision, 1).await;
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(MAX_START_TIME).await;
            drop(permit);
        });
        Start { _expiry: AbortOnDropHandle::new(expiry) }
    }

    /// A revision that goes to a whole fleet at once gets as little as one request for each target.
    pub fn batch(&self, revision: impl Hash) -> Batch {
        let same_revision = self.batches_by_revision.get_or_insert_with(hash(revision), || ());
        Batch { all: self.batches.clone(), same_revision }
    }

    /// Runs a few jobs at a time, as one batch.
    pub fn concurrently<'a, F>(&self, jobs: impl Iterator<Item = F> + Send + 'a) -> BoxStream<'a, F::Output>
    where
        F: Future<Output: Send> + Send + 'a,
    {
        let batch = Batch { all: self.batches.clone(), same_revision: Arc::default() };
        futures::stream::iter(jobs).buffer_unordered(batch.width()).inspect(move |_| _ = &batch).boxed()
    }
}

impl Batch {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::limits::Limits;

    #[test]
    fn a_large_fleet_narrows_its_own_batches_to_one_request_and_those_of_others_to_three() {
        for (all_batches, same_revision, expected) in
            [(1, 1, 16), (60, 60, 16), (128, 1, 8), (500, 500, 2), (2000, 2000, 1), (2001, 1, 3)]
        {
            assert_eq!(width(all_batches, same_revision), expected, "{same_revision} of {all_batches}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_target_starts_when_another_is_done_or_hangs_and_never_waits_for_another_revision() {
        let (limits, began) = (Limits::without_grace(), tokio::time::Instant::now());
        let mut starts = futures::future::join_all((0..MAX_STARTING).map(|_| limits.start("a"))).await;
        starts.pop();
        starts.extend([limits.start("a").await, limits.start("b").await]);
        assert_eq!(began.elapsed(), Duration::ZERO);
        limits.start("a").await;
        assert_eq!(began.elapsed(), MAX_START_TIME);
    }

    #[test]
    fn batches_count_together_only_with_those_of_their_revision() {
        let limits = Limits::without_grace();
        let [a, b, other] = ["a", "a", "b"].map(|revision| limits.batch(revision));
        assert_eq!([&a, &b, &other].map(Batch::fleet_size), [2, 2, 1]);
    }
}
