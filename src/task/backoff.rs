//! Counts failures in a row, and turns them into the time of the next try.

use tokio::time::Instant;

use crate::plan::RetryPolicy;

#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
    failing_since: Option<Instant>,
}

impl Backoff {
    /// Counts one more failure, and returns when to try again.
    pub fn next_try(&mut self, policy: RetryPolicy) -> Instant {
        let now = Instant::now();
        self.failures = self.failures.saturating_add(1);
        now + policy.delay(self.failures, now - *self.failing_since.get_or_insert(now), fastrand::f64())
    }

    /// Counts one more failure, and waits until the next try is due.
    pub async fn wait(&mut self, policy: RetryPolicy) {
        tokio::time::sleep_until(self.next_try(policy)).await;
    }

    pub fn has_failed(self) -> bool {
        self.failures > 0
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::HashSet, time::Duration};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_server_is_asked_every_two_seconds_and_every_thirty_after_a_quarter_hour() {
        let (mut backoff, start) = (Backoff::default(), Instant::now());
        while start.elapsed() < Duration::from_mins(20) {
            let (waited, before) = (start.elapsed(), Instant::now());
            backoff.wait(RetryPolicy::Fast).await;
            let expected = if waited < Duration::from_mins(15) { 0..=2000 } else { 24_000..=30_000 };
            assert!(expected.contains(&before.elapsed().as_millis()), "{waited:?}: {:?}", before.elapsed());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn tasks_that_fail_together_do_not_retry_together() {
        let times: HashSet<_> = (0..100).map(|_| Backoff::default().next_try(RetryPolicy::Slow)).collect();
        assert!(times.len() > 90);
    }
}
