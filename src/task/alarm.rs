//! When a task wants to run again, if nothing wakes it before.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Collects the times that the steps of a reconcile ask for, and keeps the earliest.
#[derive(Debug, Default)]
pub struct Alarm(Mutex<Option<Instant>>);

impl Alarm {
    pub fn set(&self, at: Instant) {
        let mut earliest = self.0.lock();
        *earliest = Some(earliest.map_or(at, |earliest| earliest.min(at)));
    }

    /// For a time from a status. A very distant one wakes the task early, which does no harm.
    pub fn set_for(&self, time: Timestamp) {
        let left = Duration::try_from(Timestamp::now().duration_until(time)).unwrap_or_default();
        self.set(Instant::now() + left.min(Duration::from_hours(24)) + Duration::from_millis(1));
    }

    /// Whether `at` has come. If not, the alarm is set for it.
    pub fn is_due_or_set(&self, at: Instant) -> bool {
        let reached = Instant::now() >= at;
        if !reached {
            self.set(at);
        }
        reached
    }

    pub fn earliest(self) -> Option<Instant> {
        self.0.into_inner()
    }

    /// Never returns if the alarm is not set.
    pub async fn expired(self) {
        match self.earliest() {
            Some(at) => tokio::time::sleep_until(at).await,
            None => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_expires_at_the_earliest_time_that_has_not_come() {
        let (alarm, start) = (Alarm::default(), Instant::now());
        assert!(alarm.is_due_or_set(start));
        assert!(!alarm.is_due_or_set(start + Duration::from_hours(2)));
        alarm.set(start + Duration::from_hours(1));
        alarm.expired().await;
        assert_eq!(start.elapsed(), Duration::from_hours(1));
    }
}
