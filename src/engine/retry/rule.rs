//! When a failed request is tried again, and what on the target may end the wait sooner.

use std::time::Duration;

use crate::{
    api::{Nature, Reason},
    target::Cause,
    task::RetryPolicy,
};

/// Of many objects that begin to fail together, only this many are retried as their policy says. The
/// others follow as soon as one of those succeeds, so a thousand objects behind a dead webhook make no storm.
pub const FAST_RETRIES: usize = 16;
/// The shortest pause for those others.
pub const FOLLOWER_DELAY: Duration = Duration::from_secs(30);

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
    use super::*;
    use crate::task::RetryPolicy::*;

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
}
