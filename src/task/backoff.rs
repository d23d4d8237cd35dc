//! Counts failures in a row, and turns them into the time of the next try.

use std::time::Duration;

use tokio::time::Instant;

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

/// Jitter shortens a pause by up to this fraction. It never lengthens one, so the limits hold.
const JITTER: f64 = 0.2;
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryPolicy {
    /// For what may come up at any moment and cannot be watched, such as an API server or a webhook.
    Fast,
    /// For errors that may pass.
    Normal,
    /// For a kind, which an API server starts to serve a moment after its watches have announced it.
    Announced,
    /// For what only a watched change can fix. The retries are a safety net.
    Slow,
    /// For what is much work each time: a download, a run of Helm, or a hook.
    Costly,
    /// For such work after a transient failure. A rollout must see that end before it gives up on the target.
    CostlyButTransient,
}

impl RetryPolicy {
    /// The pause after `failures` in a row, the first of which was `waited` ago. `random` is in `0.0..1.0`.
    pub fn delay(self, failures: u32, waited: Duration, random: f64) -> Duration {
        let (first, limit) = match self {
            Self::Fast if waited < Duration::from_mins(15) => {
                (Duration::from_millis(25), Duration::from_secs(2))
            }
            Self::Fast | Self::Normal => (Duration::from_millis(10), Duration::from_secs(30)),
            Self::Announced => (Duration::from_millis(1), Duration::from_secs(30)),
            Self::Slow => (Duration::from_secs(30), Duration::from_mins(5)),
            Self::CostlyButTransient if waited < Duration::from_secs(30) => {
                (Duration::from_millis(500), Duration::from_secs(2))
            }
            Self::Costly | Self::CostlyButTransient => (Duration::from_secs(2), Duration::from_mins(5)),
        };
        let pause = first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(limit);
        pause.mul_f64(1.0 - JITTER * random)
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::HashSet, time::Duration};

    use super::{
        RetryPolicy::{Announced, Fast, Normal, Slow},
        *,
    };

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

    #[test]
    fn pauses_double_up_to_a_limit_and_jitter_only_shortens_them() {
        for (policy, failures, minutes_waited, random, milliseconds) in [
            (Fast, 1, 0, 0.0, 25),
            (Fast, 3, 0, 0.0, 100),
            (Fast, u32::MAX, 14, 0.0, 2000),
            (Fast, u32::MAX, 14, 0.5, 1800),
            (Fast, 500, 15, 0.0, 30_000),
            (Normal, 1, 0, 0.0, 10),
            (Normal, 99, 0, 0.0, 30_000),
            (Announced, 1, 0, 0.0, 1),
            (Announced, 99, 0, 0.0, 30_000),
            (Slow, 1, 0, 0.0, 30_000),
            (Slow, 99, 0, 1.0, 240_000),
        ] {
            let delay = policy.delay(failures, Duration::from_mins(minutes_waited), random);
            assert_eq!(delay.as_millis(), milliseconds, "{policy:?} after {failures}");
        }
    }
}
