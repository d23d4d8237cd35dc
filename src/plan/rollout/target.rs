//! What a rollout knows about one target, and what it makes of that.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::jiff::Timestamp;

use super::after;
use crate::api::{Readiness, Reason, manifest::ManagedManifestSpec};

#[derive(Clone, Debug)]
pub struct Target<'a> {
    pub name: &'a str,
    /// `None` if there is no ClusterTarget of this name.
    pub labels: Option<&'a BTreeMap<String, String>>,
    /// The revision that it was last given.
    pub revision: Option<u32>,
    pub access: Access,
    /// `None` until its Delivery has reported on that revision with the target's present values.
    pub progress: Option<Progress>,
    /// That revision drops it, and it has no objects left.
    pub is_cleaned: bool,
    /// False while that report is from before the operator started, and may no longer be true.
    pub is_checked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Connected,
    /// The first attempt has not ended yet.
    Connecting,
    /// With the cause.
    Unreachable(String),
    Suspended,
}

#[derive(Clone, Debug)]
pub struct Progress {
    pub readiness: Readiness,
    pub since: Timestamp,
    pub was_ready: bool,
}

/// Where a target is on its way to one revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It is on another revision, and could take this one.
    Waiting,
    Connecting,
    /// It is suspended, or cannot be reached and does not have this revision.
    Skipped,
    /// It takes one of the places of `maxConcurrent`. With when it times out.
    Updating(Option<Timestamp>),
    /// It has been Ready, and what it reports now is no failure of the revision.
    Unsettled,
    Ready,
    /// With the cause.
    Failed(String),
}

impl State {
    pub fn is_failed(&self) -> bool {
        matches!(self, Self::Failed(_))
    }
}

impl Target<'_> {
    pub(super) fn is_selected_by(&self, spec: &ManagedManifestSpec) -> bool {
        spec.selects(self.name, self.labels)
    }

    /// `has_passed` tells whether its stage has passed the revision, and so has ended its soak.
    pub(super) fn state(&self, revision: u32, has_passed: bool, timeout: Duration, now: Timestamp) -> State {
        match (&self.access, self.revision == Some(revision)) {
            (_, true) if self.is_cleaned => return State::Ready,
            (Access::Suspended, _) | (Access::Unreachable(_), false) => return State::Skipped,
            (Access::Unreachable(cause), true) => {
                return State::Failed(format!("it stopped answering: {cause}"));
            }
            (Access::Connecting, false) => return State::Connecting,
            (Access::Connected, false) => return State::Waiting,
            (Access::Connected | Access::Connecting, true) => {}
        }
        let Some(Progress { readiness, since, was_ready }) = &self.progress else {
            return State::Updating(None);
        };
        let Err(blocker) = &readiness.ready else { return State::Ready };
        let message = &blocker.message;
        let deadline = after(*since, timeout);
        match blocker.reason {
            reason if reason.waits_for_a_person() => State::Updating(None),
            reason if reason.is_fault() => State::Failed(message.clone()),
            // Its objects are being applied again, as in a repair.
            Reason::Progressing if *was_ready && !readiness.applied => State::Unsettled,
            _ if *was_ready && has_passed => State::Unsettled,
            _ if *was_ready => State::Failed(format!("it stopped being Ready: {message}")),
            _ if now >= deadline => State::Failed(format!("it was not Ready within the timeout: {message}")),
            _ => State::Updating(Some(deadline)),
        }
    }
}
