//! Lets a burst through at once, and then one at a time.

use std::time::Duration;

use tokio::time::Instant;

pub struct RateLimit {
    interval: Duration,
    burst: u32,
    /// When everything so far would have been through, had it come one `interval` apart.
    drained_at: Instant,
}

impl RateLimit {
    pub fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, drained_at: Instant::now() }
    }

    pub fn count(&mut self) {
        self.drained_at = self.drained_at.max(Instant::now()) + self.interval;
    }

    pub fn is_ready(&self) -> bool {
        self.pause().is_none_or(|pause| pause.is_zero())
    }

    /// Waits until there is room for one more.
    pub async fn ready(&self) {
        if let Some(pause) = self.pause() {
            tokio::time::sleep(pause).await;
        }
    }

    fn pause(&self) -> Option<Duration> {
        let backlog = self.drained_at.saturating_duration_since(Instant::now());
        backlog.checked_sub(self.interval * (self.burst - 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_is_earned_back_by_waiting() {
        let mut limit = RateLimit::new(Duration::from_secs(1), 3);
        for _ in 0..2 {
            let started = Instant::now();
            let mut seconds = Vec::new();
            for _ in 0..5 {
                limit.ready().await;
                limit.count();
                seconds.push(started.elapsed().as_secs());
            }
            assert_eq!(seconds, [0, 0, 0, 1, 2]);
            tokio::time::sleep(Duration::from_mins(1)).await;
        }
    }
}
