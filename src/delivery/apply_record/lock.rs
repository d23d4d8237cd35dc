//! Which run may write a record.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::StoredRecord;
use crate::{api::printable, object::Live};

const ANNOTATION: &str = "whenready.dev/lock";
const MAX_SECONDS: u64 = 60;

#[derive(Clone, Serialize, Deserialize)]
pub struct Lock {
    /// It differs between any two runs.
    pub holder: String,
    /// The holder changes the Secret more often than this.
    pub seconds: u64,
}

impl Lock {
    pub(super) fn on(secret: &Live) -> Option<Self> {
        serde_json::from_str(secret.annotation(ANNOTATION)?).ok()
    }

    /// For a merge patch. They differ each time, so that writing them renews the lock.
    pub(super) fn annotations(lock: Option<&Self>) -> Value {
        let value = |Self { holder, seconds }: &Self| json!({"holder": holder, "seconds": seconds, "renewal": fastrand::u32(..)});
        json!({ANNOTATION: lock.map(|lock| value(lock).to_string())})
    }
}

/// Tells a lock that is renewed from one that a killed run has left, without comparing two machines' clocks.
#[derive(Default)]
pub struct LockObserver(Option<(String, Instant)>);

impl LockObserver {
    /// `None` if there is no lock, or if this observer has seen it stay the same for too long.
    pub fn holder(&mut self, stored: &StoredRecord) -> Option<String> {
        let (lock, version) = (stored.lock()?, stored.metadata.resource_version());
        self.0.take_if(|(seen, _)| seen != version);
        let (_, since) = self.0.get_or_insert_with(|| (version.to_owned(), Instant::now()));
        (since.elapsed() < Duration::from_secs(lock.seconds.min(MAX_SECONDS)))
            .then(|| printable(&lock.holder))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_lock_ends_only_when_it_has_not_been_renewed_for_its_duration() {
        let annotations = Lock::annotations(Some(&Lock { holder: "a".to_owned(), seconds: 15 }));
        let at = |version: &str| {
            StoredRecord::of(Live::of(
                json!({"metadata": {"resourceVersion": version, "annotations": annotations}}),
            ))
        };
        let mut observer = LockObserver::default();
        for (version, is_held) in [("1", true), ("1", true), ("2", true), ("2", true), ("2", false)] {
            assert_eq!(observer.holder(&at(version)).is_some(), is_held);
            tokio::time::sleep(Duration::from_secs(10)).await;
        }
    }
}
