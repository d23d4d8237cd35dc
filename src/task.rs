//! What every long-running task needs: wake-ups, timers, backoff, and ways to run work concurrently.
//!
//! All timers use tokio's clock, so tests can run on virtual time.

mod alarm;
mod backoff;
mod batch;
pub mod clock;
mod limits;
mod quota;
mod rate_limit;
mod renders;
mod wake;
mod weak_map;

pub use self::{
    alarm::Alarm,
    backoff::{Backoff, RetryPolicy},
    batch::{Batch, Start},
    limits::{APPLYING_KIB, Limits, SLOW_APPLYING_KIB},
    rate_limit::RateLimit,
    renders::Turn,
    wake::{Signal, Waker, WakerSet, WatchMap},
    weak_map::WeakMap,
};
