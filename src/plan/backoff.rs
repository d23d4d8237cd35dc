//! How long to wait before trying again.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// For what may come up any moment and sends no signal: an API server, a webhook.
    Eager,
    /// For what sends a signal but may lag behind it, and for errors that may pass.
    Patient,
    /// For what only a watched change can mend. Retrying is a safety net.
    Idle,
}

impl Pace {
    /// The pause after `failures` in a row, which began `waited` ago.
    fn delay(self, failures: u32, waited: Duration) -> Duration {
        let (first, limit) = match self {
            Self::Eager if waited < Duration::from_mins(15) => {
                (Duration::from_millis(25), Duration::from_secs(2))
            }
            Self::Eager | Self::Patient => (Duration::from_millis(10), Duration::from_secs(30)),
            Self::Idle => (Duration::from_secs(30), Duration::from_mins(5)),
        };
        first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(limit)
    }
}

/// Failures in a row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Streak(Option<(u32, Instant)>);

impl Streak {
    /// Counts one more, and returns when to try again.
    pub fn fail(&mut self, pace: Pace, now: Instant) -> Instant {
        let (failures, since) = self.0.get_or_insert((0, now));
        *failures = failures.saturating_add(1);
        now + pace.delay(*failures, now - *since)
    }

    pub fn has_begun(self) -> bool {
        self.0.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eager_retries_are_two_seconds_apart_at_most_and_thirty_after_a_quarter_hour() {
        assert_eq!(Pace::Eager.delay(1, Duration::ZERO), Duration::from_millis(25));
        assert_eq!(Pace::Eager.delay(u32::MAX, Duration::from_mins(14)), Duration::from_secs(2));
        assert_eq!(Pace::Eager.delay(500, Duration::from_mins(15)), Duration::from_secs(30));
    }
}
