//! Remembers what has failed, and wakes it when it is worth another try.
//!
//! [`crate::engine::retry::rule`] decides the pauses, and what to watch meanwhile.

mod rule;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use compact_str::CompactString;
use k8s_openapi::api::core::v1::Namespace;
use tokio::time::Instant;

use self::rule::{FAST_RETRIES, FOLLOWER_DELAY, RetryRule, WakeOn};
use super::session::Session;
use crate::{
    api::{Blocker, Reason},
    object::{Gvk, ObjectId, SUSPEND_ANNOTATION},
    target::{self, Cached, Cause, ServedKind, Watch, WatchScope},
    task::{Alarm, Backoff, RetryPolicy, Signal, Waker},
};

pub struct Failure {
    rule: RetryRule,
    message: String,
    /// The namespace or the API group that `rule.wake_on` refers to.
    awaited: String,
    /// An object that may not exist yet. No watch on our own objects would show it appear.
    awaited_object: Option<Box<(Arc<ServedKind>, ObjectId)>>,
}

impl Failure {
    pub fn new(reason: Reason, message: impl Into<String>, policy: RetryPolicy) -> Self {
        Self::by_rule(RetryRule::new(reason, policy), message.into(), "")
    }

    fn by_rule(rule: RetryRule, message: String, awaited: &str) -> Self {
        Self { rule, message, awaited: awaited.to_owned(), awaited_object: None }
    }

    /// For a write that has found the object suspended. No watch need show that it has been resumed.
    pub fn suspended() -> Self {
        let Blocker { reason, message, .. } = object_suspension();
        Self::new(reason, message, RetryPolicy::Fast)
    }

    pub fn not_served(gvk: &Gvk) -> Self {
        let message = format!("the cluster does not serve {} in {} yet", gvk.kind, gvk.api_version());
        Self::by_rule(RetryRule::for_cause(Cause::KindMissing, true), message, &gvk.group)
    }

    pub fn of_discovery(error: &target::Error, gvk: &Gvk) -> Self {
        Self { message: format!("cannot discover {}: {error}", gvk.api_version()), ..Self::not_served(gvk) }
    }

    /// A request about the object `id` failed.
    pub fn of_request(error: &target::Error, id: &ObjectId, version: &str, sensitive: bool) -> Self {
        let message = match error.cause() {
            Cause::KindMissing => return Self::not_served(&id.at_version(version)),
            Cause::NamespaceMissing if error.code() == Some(404) => {
                format!("namespace {} not found", id.namespace)
            }
            Cause::NamespaceMissing => format!("namespace {} is being deleted", id.namespace),
            Cause::Outdated | Cause::ObjectMissing => {
                "the object keeps changing on the target; trying again".to_owned()
            }
            _ => error.describe(sensitive),
        };
        let rule = RetryRule::for_cause(error.cause(), id.is_custom());
        let awaited = if rule.wake_on == WakeOn::Namespace { &id.namespace } else { &id.group };
        Self::by_rule(rule, message, awaited)
    }

    #[must_use]
    pub fn with_policy(self, policy: RetryPolicy) -> Self {
        Self { rule: RetryRule { policy, ..self.rule }, ..self }
    }

    /// An object that is invalid by itself may be meant to add fields to one that another tool creates.
    #[must_use]
    pub fn until_created(self, kind: &Arc<ServedKind>, id: &ObjectId) -> Self {
        let is_invalid = self.rule.reason == Reason::ApplyFailed && self.retries_on_object_change();
        Self { awaited_object: is_invalid.then(|| Box::new((kind.clone(), id.clone()))), ..self }
    }

    /// Whether the retries are only a safety net, so that a change of the object should end the wait.
    pub fn retries_on_object_change(&self) -> bool {
        self.rule.policy == RetryPolicy::Slow
    }
}

pub fn object_suspension() -> Blocker {
    Blocker::new(
        Reason::Suspended,
        format!("it is left alone while it has the annotation {SUSPEND_ANNOTATION}"),
    )
}

/// One try, from its start to its outcome.
#[derive(Default)]
pub struct Attempt {
    /// Fires when something changes that the try depended on.
    pub waker: Waker,
    backoff: Backoff,
    /// It is retried when another object recovers, and otherwise only rarely. See [`FAST_RETRIES`].
    is_follower: bool,
    /// They run for as long as they are held.
    watches: Vec<Arc<Watch>>,
    /// The resource version that the awaited object had after the last failure, if it existed.
    awaited_version: Option<CompactString>,
}

/// The last failure of something that is tried until it works.
pub struct Retry {
    pub blocker: Blocker,
    due: Instant,
    attempt: Attempt,
}

/// What the retries of one engine share.
#[derive(Default)]
pub struct Retries {
    /// How many things have begun to fail together.
    new_failures: AtomicUsize,
    recovered: Signal<()>,
}

impl Retries {
    /// Failures from now on are not counted together with earlier ones.
    pub fn start_round(&self) {
        self.new_failures.store(0, Ordering::Relaxed);
    }

    /// `waker` and `alarm` go off when a retry is due.
    pub fn retrier<'a>(&'a self, session: &'a Session, waker: &'a Waker, alarm: &'a Alarm) -> Retrier<'a> {
        Retrier { retries: self, session, waker, alarm }
    }
}

#[derive(Clone, Copy)]
pub struct Retrier<'a> {
    retries: &'a Retries,
    session: &'a Session,
    waker: &'a Waker,
    pub alarm: &'a Alarm,
}

impl Retrier<'_> {
    /// The failure, for as long as its retry is not due and nothing has happened that could fix it.
    pub fn pending(self, retry: &Retry) -> Option<Blocker> {
        let is_due = retry.attempt.waker.has_fired() || self.alarm.is_due_or_set(retry.due);
        (!is_due).then(|| retry.blocker.clone())
    }

    pub fn begin(self, last: Option<Retry>) -> Attempt {
        let Some(Retry { mut attempt, .. }) = last else {
            return Attempt { waker: self.waker.child(), ..Attempt::default() };
        };
        // A server may announce a change before it acts on it, so quick tries follow a wake-up. They also
        // cover a change that comes before the waker is subscribed again.
        if attempt.waker.reset() {
            attempt.backoff = Backoff::default();
        }
        attempt
    }

    pub fn succeeded(self, attempt: &Attempt) {
        if attempt.backoff.has_failed() {
            self.retries.recovered.notify(&());
        }
    }

    pub fn failed(self, mut attempt: Attempt, failure: Failure) -> Retry {
        let Failure { rule, message, awaited, awaited_object } = failure;
        // They are held until the new ones have been asked for, so that none starts over.
        let _old_watches = std::mem::take(&mut attempt.watches);
        attempt.watches = match rule.wake_on {
            WakeOn::Nothing => Vec::new(),
            WakeOn::Namespace => vec![self.session.watch(&ServedKind::of::<Namespace>(), WatchScope::Names)],
            WakeOn::Definition => {
                ServedKind::registrations().map(|kind| self.session.watch(&kind, WatchScope::Groups)).into()
            }
        };
        for watch in &attempt.watches {
            watch.subscribe("", &awaited, &attempt.waker);
        }
        if !attempt.backoff.has_failed() {
            attempt.is_follower = self.retries.new_failures.fetch_add(1, Ordering::Relaxed) >= FAST_RETRIES;
        }
        let cannot_watch = attempt.watches.first().is_some_and(|watch| watch.has_failed());
        if let Some((kind, id)) = awaited_object.map(|object| *object) {
            // Followers share one watch, because there may be thousands of them.
            let scope = if attempt.is_follower { WatchScope::Names } else { WatchScope::One(id.clone()) };
            let watch = attempt.watches.push_mut(self.session.watch(&kind, scope));
            // It may have appeared while the try was under way, and the watch does not report that again.
            if let Cached::Present(observed) = watch.get(&id.namespace, &id.name, &attempt.waker)
                && attempt.awaited_version.replace(observed.resource_version.clone())
                    != Some(observed.resource_version)
            {
                attempt.waker.wake();
            }
        }
        let mut due = attempt.backoff.next_try(rule.policy(cannot_watch));
        if attempt.is_follower {
            self.retries.recovered.subscribe(&(), &attempt.waker);
            due = due.max(Instant::now() + FOLLOWER_DELAY);
        }
        self.alarm.set(due);
        let RetryRule { reason, stalled, nature, .. } = rule;
        Retry { blocker: Blocker { reason, message, stalled, nature }, due, attempt }
    }
}
