//! When a failed request is tried again, and what on the target may end the wait sooner.

use std::time::Duration;

use crate::api::{Nature, Reason};

/// Jitter shortens a pause by up to this fraction. It never lengthens one, so the limits hold.
const JITTER: f64 = 0.2;

/// Of many objects that begin to fail together, only this many are retried as their policy says. The
/// others follow as soon as one of those succeeds, so a thousand objects behind a dead webhook make no storm.
pub const FAST_RETRIES: usize = 16;
/// The shortest pause for those others.
pub const FOLLOWER_DELAY: Duration = Duration::from_secs(30);

/// Why a request to a target failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The cluster does not answer, or not to these credentials.
    Connection,
    ObjectMissing,
    NamespaceMissing,
    /// The kind is not served at this URL, which says nothing about the object.
    KindMissing,
    WebhookDown,
    /// Other field managers own fields with other values.
    FieldConflict,
    /// The object is not the one that the request was made for.
    Outdated,
    Forbidden,
    /// An admission webhook or policy said no.
    Denied,
    Invalid,
    /// The server throttles requests, or has failed to handle this one.
    Unavailable,
    /// May pass by itself.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryPolicy {
    /// For what may come up at any moment and cannot be watched, such as an API server or a webhook.
    Fast,
    /// For errors that may pass.
    Normal,
    /// For a kind, which an API server starts to serve a moment after its watches have announced it.
    Announced,
    /// For what only a watched change can fix. The retries are a safety net.
    Slow,
    /// For what is much work each time: a download, a run of Helm, or a hook.
    Costly,
    /// For such work after a transient failure. A rollout must see that end before it gives up on the target.
    CostlyButTransient,
}

impl RetryPolicy {
    /// The pause after `failures` in a row, the first of which was `waited` ago. `random` is in `0.0..1.0`.
    pub fn delay(self, failures: u32, waited: Duration, random: f64) -> Duration {
        let (first, limit) = match self {
            Self::Fast if waited < Duration::from_mins(15) => {
                (Duration::from_millis(25), Duration::from_secs(2))
            }
            Self::Fast | Self::Normal => (Duration::from_millis(10), Duration::from_secs(30)),
            Self::Announced => (Duration::from_millis(1), Duration::from_secs(30)),
            Self::Slow => (Duration::from_secs(30), Duration::from_mins(5)),
            Self::CostlyButTransient if waited < Duration::from_secs(30) => {
                (Duration::from_millis(500), Duration::from_secs(2))
            }
            Self::Costly | Self::CostlyButTransient => (Duration::from_secs(2), Duration::from_mins(5)),
        };
        let pause = first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(limit);
        pause.mul_f64(1.0 - JITTER * random)
    }
}

/// The change on the target that may fix a failure, and is therefore watched for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WakeOn {
    Nothing,
    /// The object's namespace.
    Namespace,
    /// A CRD or an APIService of the object's group.
    Definition,
}

/// What follows from a failed request about one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryRule {
    pub reason: Reason,
    pub policy: RetryPolicy,
    pub wake_on: WakeOn,
    /// Only an edit of the manifest can fix it.
    pub stalled: bool,
    pub nature: Nature,
}

impl RetryRule {
    pub fn new(reason: Reason, policy: RetryPolicy) -> Self {
        Self { reason, policy, wake_on: WakeOn::Nothing, stalled: false, nature: Nature::Plain }
    }

    /// `is_custom` tells whether the object's kind comes from a CRD or an APIService.
    pub fn for_cause(cause: Cause, is_custom: bool) -> Self {
        use RetryPolicy::{Announced, Fast, Normal, Slow};
        let watching = |wake_on, reason, policy| Self { wake_on, ..Self::new(reason, policy) };
        match cause {
            Cause::Connection => Self::new(Reason::WaitingForTarget, Fast),
            Cause::WebhookDown => Self::new(Reason::WaitingForWebhook, Fast),
            Cause::KindMissing => watching(WakeOn::Definition, Reason::WaitingForKind, Announced),
            Cause::NamespaceMissing => watching(WakeOn::Namespace, Reason::WaitingForNamespace, Normal),
            Cause::Forbidden => Self::new(Reason::Forbidden, Normal),
            Cause::FieldConflict => Self::new(Reason::Conflict, Slow),
            Cause::Outdated | Cause::ObjectMissing => Self::new(Reason::Progressing, Normal),
            // A newer CRD may accept it.
            Cause::Invalid if is_custom => watching(WakeOn::Definition, Reason::ApplyFailed, Slow),
            Cause::Invalid => Self { stalled: true, ..Self::new(Reason::ApplyFailed, Slow) },
            Cause::Unavailable => Self { nature: Nature::Transient, ..Self::new(Reason::ApplyFailed, Fast) },
            Cause::Denied | Cause::Other => Self::new(Reason::ApplyFailed, Normal),
        }
    }

    /// Credentials that may not watch get no wake-up, so they ask more often.
    pub fn policy(self, cannot_watch: bool) -> RetryPolicy {
        match self.policy {
            RetryPolicy::Normal | RetryPolicy::Announced if cannot_watch => RetryPolicy::Fast,
            policy => policy,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{RetryPolicy::*, *};

    #[test]
    fn each_cause_has_its_reason_policy_and_wake_up() {
        for (cause, is_custom, reason, policy, unwatched_policy, wake_on, stalled) in [
            (Cause::Connection, false, Reason::WaitingForTarget, Fast, Fast, WakeOn::Nothing, false),
            (Cause::WebhookDown, false, Reason::WaitingForWebhook, Fast, Fast, WakeOn::Nothing, false),
            (Cause::KindMissing, true, Reason::WaitingForKind, Announced, Fast, WakeOn::Definition, false),
            (
                Cause::NamespaceMissing,
                false,
                Reason::WaitingForNamespace,
                Normal,
                Fast,
                WakeOn::Namespace,
                false,
            ),
            (Cause::Forbidden, false, Reason::Forbidden, Normal, Fast, WakeOn::Nothing, false),
            (Cause::FieldConflict, false, Reason::Conflict, Slow, Slow, WakeOn::Nothing, false),
            (Cause::Outdated, false, Reason::Progressing, Normal, Fast, WakeOn::Nothing, false),
            (Cause::Denied, false, Reason::ApplyFailed, Normal, Fast, WakeOn::Nothing, false),
            (Cause::Unavailable, false, Reason::ApplyFailed, Fast, Fast, WakeOn::Nothing, false),
            (Cause::Invalid, true, Reason::ApplyFailed, Slow, Slow, WakeOn::Definition, false),
            (Cause::Invalid, false, Reason::ApplyFailed, Slow, Slow, WakeOn::Nothing, true),
        ] {
            let rule = RetryRule::for_cause(cause, is_custom);
            let nature = if cause == Cause::Unavailable { Nature::Transient } else { Nature::Plain };
            assert_eq!(rule, RetryRule { reason, policy, wake_on, stalled, nature }, "{cause:?}");
            assert_eq!([rule.policy(false), rule.policy(true)], [policy, unwatched_policy], "{cause:?}");
        }
    }

    #[test]
    fn pauses_double_up_to_a_limit_and_jitter_only_shortens_them() {
        for (policy, failures, minutes_waited, random, milliseconds) in [
            (Fast, 1, 0, 0.0, 25),
            (Fast, 3, 0, 0.0, 100),
            (Fast, u32::MAX, 14, 0.0, 2000),
            (Fast, u32::MAX, 14, 0.5, 1800),
            (Fast, 500, 15, 0.0, 30_000),
            (Normal, 1, 0, 0.0, 10),
            (Normal, 99, 0, 0.0, 30_000),
            (Announced, 1, 0, 0.0, 1),
            (Announced, 99, 0, 0.0, 30_000),
            (Slow, 1, 0, 0.0, 30_000),
            (Slow, 99, 0, 1.0, 240_000),
        ] {
            let delay = policy.delay(failures, Duration::from_mins(minutes_waited), random);
            assert_eq!(delay.as_millis(), milliseconds, "{policy:?} after {failures}");
        }
    }
}
