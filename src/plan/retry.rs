//! When to try again after a failure.

use std::time::Duration;

/// Jitter shortens a pause by up to this fraction. It never lengthens one, so the limits hold.
const JITTER: f64 = 0.2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryPolicy {
    /// For what may come up at any moment and cannot be watched, such as an API server or a webhook.
    Fast,
    /// For errors that may pass, and for what a watch may announce before it is ready.
    Normal,
    /// For what only a watched change can fix. The retries are a safety net.
    Slow,
}

impl RetryPolicy {
    /// The pause after `failures` in a row, the first of which was `waited` ago. `random` is in `0.0..1.0`.
    pub fn delay(self, failures: u32, waited: Duration, random: f64) -> Duration {
        let (first, limit) = match self {
            Self::Fast if waited < Duration::from_mins(15) => {
                (Duration::from_millis(25), Duration::from_secs(2))
            }
            Self::Fast | Self::Normal => (Duration::from_millis(10), Duration::from_secs(30)),
            Self::Slow => (Duration::from_secs(30), Duration::from_mins(5)),
        };
        let pause = first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(limit);
        pause.mul_f64(1.0 - JITTER * random)
    }
}

#[cfg(test)]
mod tests {
    use super::{RetryPolicy::*, *};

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
            (Slow, 1, 0, 0.0, 30_000),
            (Slow, 99, 0, 1.0, 240_000),
        ] {
            let delay = policy.delay(failures, Duration::from_mins(minutes_waited), random);
            assert_eq!(delay.as_millis(), milliseconds, "{policy:?} after {failures}");
        }
    }
}
