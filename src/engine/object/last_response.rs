//! The server's last response about an object, which counts until the watch has caught up with it.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    object::is_later,
    target::{Cached, Observed},
    task::Waker,
};

/// How long a ready object is not read again while its watch has yet to show it. Watches fall behind on a
/// server that is overloaded, and reads would only add to its load.
const MAX_WATCH_LAG: Duration = Duration::from_secs(30);

pub struct LastResponse {
    /// `None` if the object was not found.
    pub observed: Option<Observed>,
    /// No check since has found the object not ready.
    pub is_ready: bool,
    received: Instant,
    /// Fires when the watch reports on the object.
    watch_reported: Waker,
}

impl LastResponse {
    pub fn new(observed: Option<Observed>, watch_reported: Waker) -> Self {
        Self { observed, is_ready: true, received: Instant::now(), watch_reported }
    }

    /// When the object is read again if the watch has still not shown it.
    pub fn expires(&self, has_watch_failed: bool) -> Instant {
        let waits_for_watch = self.is_ready && self.is_labelled() && !has_watch_failed;
        self.received + if waits_for_watch { MAX_WATCH_LAG } else { POLL_INTERVAL }
    }

    /// `is_watch_behind` tells whether the watch has yet to get to this response's resource version.
    pub fn is_newer_than(&self, cached: &Cached, is_watch_behind: bool) -> bool {
        match (cached, &self.observed) {
            (Cached::Present(cached), Some(ours)) => {
                is_later(&ours.resource_version, &cached.resource_version)
            }
            (Cached::Absent, _) if self.is_labelled() => is_watch_behind,
            _ => !self.watch_reported.has_fired(),
        }
    }

    /// Without whenready's label, the watch on its kind would never show it.
    fn is_labelled(&self) -> bool {
        self.observed.as_ref().is_some_and(|observed| observed.origin.is_some())
    }
}

/// How often an object that no watch shows is read.
pub const POLL_INTERVAL: Duration = Duration::from_secs(10);

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::object::{Live, MANAGED_LABEL};

    fn observed(resource_version: &str, is_labelled: bool) -> Observed {
        let labels = if is_labelled { json!({MANAGED_LABEL: "created"}) } else { Value::Null };
        let live = Live::of(json!({"metadata": {"resourceVersion": resource_version, "labels": labels}}));
        Observed::of("", "ConfigMap", &live)
    }

    #[test]
    fn a_watch_that_has_got_past_the_response_counts_even_if_it_has_never_reported_on_the_object() {
        let response = LastResponse::new(Some(observed("7", true)), Waker::default());
        assert!(response.is_newer_than(&Cached::Absent, true));
        assert!(!response.is_newer_than(&Cached::Absent, false));
        assert!(response.is_newer_than(&Cached::Present(observed("6", true)), true));
        assert!(!response.is_newer_than(&Cached::Present(observed("7", true)), true));
    }

    #[test]
    fn only_a_ready_object_that_a_working_watch_will_show_is_not_polled() {
        for (is_labelled, is_ready, has_watch_failed, expected) in [
            (true, true, false, MAX_WATCH_LAG),
            (false, true, false, POLL_INTERVAL),
            (true, false, false, POLL_INTERVAL),
            (true, true, true, POLL_INTERVAL),
        ] {
            let response = LastResponse::new(Some(observed("7", is_labelled)), Waker::default());
            let response = LastResponse { is_ready, ..response };
            assert_eq!(response.expires(has_watch_failed) - response.received, expected);
        }
    }
}
