//! What failed, and when it is worth trying again.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::Instant;

use super::pass::{Held, Pass};
use crate::{
    api::{Blocker, Reason},
    cluster::{self, Cause, ServedKind, WatchScope},
    object::{Gvk, ObjectId},
    plan::retry::RetryPolicy,
    task::{Backoff, Waker},
};

/// Of many things that fail together, only so many are retried at their pace. The others follow as
/// soon as one of those works, so a thousand objects behind a dead webhook make no storm.
const SCOUTS: usize = 16;
const FOLLOWER_PAUSE: Duration = Duration::from_secs(30);

pub struct Failure {
    pub blocker: Blocker,
    pace: RetryPolicy,
    cue: Cue,
}

/// What on the target may mend a failure.
enum Cue {
    None,
    Namespace(String),
    /// A CRD or an APIService of this group.
    Definition(String),
}

impl Failure {
    pub fn new(reason: Reason, message: impl Into<String>, pace: RetryPolicy) -> Self {
        Self { blocker: Blocker::new(reason, message), pace, cue: Cue::None }
    }

    pub fn unserved(gvk: &Gvk) -> Self {
        let message = format!("the cluster does not serve {} in {} yet", gvk.kind, gvk.api_version());
        Self {
            cue: Cue::Definition(gvk.group.clone()),
            ..Self::new(Reason::WaitingForKind, message, RetryPolicy::Normal)
        }
    }

    pub fn of_discovery(error: &cluster::Error, gvk: &Gvk) -> Self {
        let message = format!("cannot discover {}: {error}", gvk.api_version());
        Self { blocker: Blocker::new(Reason::WaitingForKind, message), ..Self::unserved(gvk) }
    }

    /// A request about the object `id` failed.
    pub fn of_request(error: &cluster::Error, id: &ObjectId, version: &str, sensitive: bool) -> Self {
        let failure = |reason, pace| Self::new(reason, error.describe(sensitive), pace);
        match error.cause() {
            Cause::Connection => failure(Reason::WaitingForTarget, RetryPolicy::Fast),
            Cause::KindMissing => Self::unserved(&id.at_version(version)),
            Cause::NamespaceMissing => {
                let state = if error.code() == Some(404) { "not found" } else { "is being deleted" };
                let message = format!("namespace {} {state}", id.namespace);
                Self {
                    cue: Cue::Namespace(id.namespace.clone()),
                    ..Self::new(Reason::WaitingForNamespace, message, RetryPolicy::Normal)
                }
            }
            Cause::WebhookDown => failure(Reason::WaitingForWebhook, RetryPolicy::Fast),
            Cause::Forbidden => failure(Reason::Forbidden, RetryPolicy::Normal),
            Cause::FieldConflict => failure(Reason::Conflict, RetryPolicy::Slow),
            Cause::Outdated | Cause::ObjectMissing => {
                Self::new(Reason::Progressing, "it keeps changing", RetryPolicy::Normal)
            }
            // A newer CRD may accept it.
            Cause::Invalid if id.is_custom() => Self {
                cue: Cue::Definition(id.group.clone()),
                ..failure(Reason::ApplyFailed, RetryPolicy::Slow)
            },
            Cause::Invalid => {
                let mut failure = failure(Reason::ApplyFailed, RetryPolicy::Slow);
                failure.blocker.stalled = true;
                failure
            }
            Cause::Denied | Cause::Other => failure(Reason::ApplyFailed, RetryPolicy::Normal),
        }
    }

    #[must_use]
    pub fn at_pace(self, pace: RetryPolicy) -> Self {
        Self { pace, ..self }
    }

    /// Whether retrying is only a safety net, so that a change of the object should be noticed.
    pub fn is_lasting(&self) -> bool {
        self.pace == RetryPolicy::Slow
    }
}

/// The last failure of something that is tried until it works.
pub struct Retry {
    pub blocker: Blocker,
    due: Instant,
    attempt: Attempt,
}

/// Carries one try from its start to its outcome.
pub struct Attempt {
    /// Fires when something changes that the try depended on.
    pub signal: Waker,
    backoff: Backoff,
    is_scout: bool,
    watches: Held,
}

impl Retry {
    /// The failure, while nothing has happened that could mend it.
    pub fn holds(&self, pass: &Pass<'_>) -> Option<Blocker> {
        (!self.attempt.signal.has_fired() && !pass.alarm.has_reached(self.due)).then(|| self.blocker.clone())
    }

    /// Starts a try, unless the `last` failure holds.
    pub fn begin(last: &mut Option<Self>, pass: &Pass<'_>) -> Result<Attempt, Blocker> {
        last.as_ref()
            .and_then(|last| last.holds(pass))
            .map_or_else(|| Ok(Attempt::after(last.take(), pass)), Err)
    }
}

impl Attempt {
    pub fn after(last: Option<Retry>, pass: &Pass<'_>) -> Self {
        let fresh = || Self {
            signal: pass.cues.waker.child(),
            backoff: Backoff::default(),
            is_scout: true,
            watches: Held::new(),
        };
        let mut attempt = last.map_or_else(fresh, |last| last.attempt);
        // The server may lag behind its own signal, so quick tries follow one. They also cover a
        // change that comes before the signal is subscribed again.
        if attempt.signal.reset() {
            attempt.backoff = Backoff::default();
        }
        attempt
    }

    pub fn worked(&self, pass: &Pass<'_>) {
        if self.backoff.has_failed() {
            pass.cues.recoveries.notify(&());
        }
    }

    pub fn failed(mut self, failure: Failure, pass: &Pass<'_>) -> Retry {
        let (resources, scope, name) = match &failure.cue {
            Cue::None => (vec![], WatchScope::Names, ""),
            Cue::Namespace(name) => (vec![ServedKind::namespaces()], WatchScope::Names, name.as_str()),
            Cue::Definition(group) => (
                vec![ServedKind::definitions(), ServedKind::api_services()],
                WatchScope::Groups,
                group.as_str(),
            ),
        };
        self.watches = resources.iter().map(|resource| pass.cluster.watch(resource, scope.clone())).collect();
        self.watches.iter().for_each(|watch| drop(watch.get("", name, &self.signal)));
        // Credentials too narrow to watch get no signal, so they ask more often.
        let is_deaf = failure.pace == RetryPolicy::Normal
            && self.watches.first().is_some_and(|watch| watch.has_failed());
        if !self.backoff.has_failed() {
            self.is_scout = pass.failures.fetch_add(1, Ordering::Relaxed) < SCOUTS;
        }
        let mut due = self.backoff.next_try(if is_deaf { RetryPolicy::Fast } else { failure.pace });
        if !self.is_scout {
            pass.cues.recoveries.subscribe(&(), &self.signal);
            due = due.max(Instant::now() + FOLLOWER_PAUSE);
        }
        pass.alarm.set(due);
        Retry { blocker: failure.blocker, due, attempt: self }
    }
}

/// Finds where kinds are served, and keeps after those that are not.
#[derive(Default)]
pub struct Kinds(HashMap<Gvk, Retry>);

impl Kinds {
    pub async fn resolve(&mut self, gvk: &Gvk, pass: &Pass<'_>) -> Result<Arc<ServedKind>, Blocker> {
        let mut last = self.0.remove(gvk);
        let result = match Retry::begin(&mut last, pass) {
            Err(blocker) => Err(blocker),
            Ok(attempt) => {
                let found =
                    pass.cluster.resolve(gvk).await.map_err(|error| Failure::of_discovery(&error, gvk));
                let found = found.and_then(|found| found.ok_or_else(|| Failure::unserved(gvk)));
                found.map_err(|failure| last.insert(attempt.failed(failure, pass)).blocker.clone())
            }
        };
        self.0.extend(last.map(|retry| (gvk.clone(), retry)));
        result
    }
}
