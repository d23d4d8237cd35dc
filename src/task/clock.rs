//! The time of day, for statuses.

use k8s_openapi::jiff::Timestamp;

/// Whole milliseconds, so that a time is the same when it is read back from a status.
pub fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}
