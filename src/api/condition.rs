//! Reasons, and the one place that turns an outcome into conditions.

use std::{error::Error, fmt, io};

use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Events take 1 kB, and nobody reads more in a condition.
const MAX_MESSAGE_BYTES: usize = 1000;

/// Why a resource is in its state. Feeds conditions, events and metric labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Reason {
    // ClusterTarget
    Connected,
    SecretNotFound,
    CredentialsIncomplete,
    CredentialsInvalid,
    CredentialsNotAllowed,
    Unreachable,
    #[serde(rename = "TLSFailed")]
    TlsFailed,
    Unauthorized,
    ClusterMismatch,
    WaitingForNodes,
    ResponseTooLarge,
    InvalidTarget,
    NotShared,
    // ManagedManifest and Delivery
    Ready,
    NoTargets,
    WaitingForTarget,
    WaitingForSource,
    WaitingForVariable,
    WaitingForDependency,
    WaitingForObject,
    WaitingForKind,
    WaitingForNamespace,
    WaitingForWebhook,
    WaitingForOutput,
    WaitingForWindow,
    Progressing,
    Unhealthy,
    Drifted,
    Conflict,
    Forbidden,
    ApplyFailed,
    InvalidManifest,
    FetchFailed,
    DecryptionFailed,
    VerificationFailed,
    RenderFailed,
    HookFailed,
    Deleting,
    RollingOut,
    AwaitingApproval,
    Halted,
    RolledBack,
    RevisionMissing,
    RemovalHeld,
    // ClusterTarget and TargetGenerator
    ListFailed,
    // ClusterTarget, ManagedManifest and Delivery
    Suspended,
    // Events only
    ClusterReplaced,
    CredentialsExpiring,
    Repaired,
    Pruned,
    Kept,
    Abandoned,
    Overwritten,
    ServerWarning,
    SchemaNotChecked,
    RenderMissing,
    ReleaseNotRecorded,
    NotifyFailed,
}

impl Reason {
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_value(text.into()).ok()
    }

    /// The time that a Delivery spends like this does not count towards a rollout's timeout.
    pub fn is_deliberate_wait(self) -> bool {
        matches!(self, Self::Suspended | Self::RemovalHeld | Self::WaitingForWindow)
    }

    /// A safeguard has stopped something, and a person has to say how it goes on.
    pub fn awaits_decision(self) -> bool {
        matches!(self, Self::Halted | Self::RolledBack | Self::RemovalHeld)
    }

    /// Whether somebody should look. Waiting is a state, never a fault.
    pub fn is_fault(self) -> bool {
        matches!(
            self,
            Self::CredentialsInvalid
                | Self::CredentialsNotAllowed
                | Self::TlsFailed
                | Self::Unauthorized
                | Self::ClusterMismatch
                | Self::ResponseTooLarge
                | Self::InvalidTarget
                | Self::NotShared
                | Self::Unhealthy
                | Self::Drifted
                | Self::Conflict
                | Self::Forbidden
                | Self::ApplyFailed
                | Self::InvalidManifest
                | Self::FetchFailed
                | Self::DecryptionFailed
                | Self::VerificationFailed
                | Self::RenderFailed
                | Self::HookFailed
                | Self::Halted
                | Self::RolledBack
                | Self::RevisionMissing
                | Self::RemovalHeld
                | Self::ListFailed
                | Self::ClusterReplaced
                | Self::CredentialsExpiring
                | Self::Abandoned
                | Self::Overwritten
                | Self::ServerWarning
                | Self::SchemaNotChecked
                | Self::RenderMissing
                | Self::ReleaseNotRecorded
                | Self::NotifyFailed
        )
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What stands between a resource and `Ready`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    pub reason: Reason,
    pub message: String,
    /// Only an edit can fix it. Helm fails a release on this at once.
    pub stalled: bool,
    pub nature: Nature,
}

/// What a rollout needs to know about a blocker beside its reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Nature {
    /// Its reason says it all.
    #[default]
    Plain,
    /// A request was throttled or has failed, which says nothing about its content.
    Transient,
    /// It waits for the rollout of another manifest, which has its own timeouts and approvals.
    AwaitsRollout,
}

impl Blocker {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), stalled: false, nature: Nature::Plain }
    }

    #[must_use]
    pub fn transient_if(self, is_transient: bool) -> Self {
        if is_transient { Self { nature: Nature::Transient, ..self } } else { self }
    }

    #[must_use]
    pub fn awaiting_rollout(self) -> Self {
        Self { nature: Nature::AwaitsRollout, ..self }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self { stalled: true, ..Self::new(Reason::InvalidManifest, message) }
    }

    /// Passes the cause up, as in `target prod: Secret prod-kubeconfig not found`.
    #[must_use]
    pub fn within(self, subject: impl fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub fn rank(&self) -> Rank {
        if self.stalled {
            Rank::Stalled
        } else if self.reason.is_fault() {
            Rank::Fault
        } else if matches!(self.reason, Reason::Progressing | Reason::Deleting | Reason::RollingOut) {
            Rank::Progress
        } else {
            Rank::Wait
        }
    }
}

/// Sorts first what a reader most needs to see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Stalled,
    Fault,
    Wait,
    /// Often only the effect of a wait or a fault elsewhere.
    Progress,
}

/// What the conditions of a ManagedManifest or a Delivery say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Readiness {
    /// All objects of this generation are on the target.
    pub applied: bool,
    /// The message for `Ready=True`, or what prevents it.
    pub ready: Result<String, Blocker>,
}

impl From<Blocker> for Readiness {
    fn from(blocker: Blocker) -> Self {
        Self { applied: false, ready: Err(blocker) }
    }
}

impl Readiness {
    pub fn conditions(&self, before: &[Condition], generation: i64, now: Timestamp) -> Vec<Condition> {
        let (reason, message, stalled) = match &self.ready {
            Ok(message) => (Reason::Ready, message.as_str(), false),
            Err(blocker) => (blocker.reason, blocker.message.as_str(), blocker.stalled),
        };
        let ready = self.ready.is_ok();
        let reconciling = !ready && !stalled && reason != Reason::Suspended;
        // A condition repeats the message only where the message explains it.
        [
            (READY, ready, true),
            (APPLIED, self.applied, !self.applied),
            (RECONCILING, reconciling, reconciling),
            (STALLED, stalled, stalled),
        ]
        .into_iter()
        .map(|(kind, holds, explains)| {
            let message = if explains { message } else { "" };
            Condition::new(kind, holds, reason, message, generation, now).following(before)
        })
        .collect()
    }

    /// The inverse of [`Self::conditions`]. `None` until the operator has written any.
    pub fn read(conditions: &[Condition]) -> Option<Self> {
        let holds = |kind| Condition::find(conditions, kind).is_some_and(Condition::holds);
        let ready = Condition::find(conditions, READY)?;
        let message = ready.message.clone();
        Some(Self {
            applied: holds(APPLIED),
            ready: if ready.holds() {
                Ok(message)
            } else {
                Err(Blocker { stalled: holds(STALLED), ..Blocker::new(ready.reason()?, message) })
            },
        })
    }
}

pub const READY: &str = "Ready";
pub const DEGRADED: &str = "Degraded";
pub const SHARED: &str = "Shared";
pub const APPLIED: &str = "Applied";
const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";

/// One aspect of the resource's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The type of the condition.
    #[serde(rename = "type")]
    pub kind: String,
    /// `True` or `False`.
    pub status: String,
    /// A machine-readable reason for the status.
    pub reason: String,
    /// A human-readable explanation.
    #[serde(default)]
    pub message: String,
    /// The `metadata.generation` that this condition refers to.
    #[serde(default)]
    pub observed_generation: i64,
    /// When `status` last changed.
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
}

impl Condition {
    pub fn new(
        kind: &str,
        holds: bool,
        reason: Reason,
        message: &str,
        generation: i64,
        now: Timestamp,
    ) -> Self {
        Self {
            kind: kind.to_owned(),
            status: if holds { "True" } else { "False" }.to_owned(),
            reason: reason.to_string(),
            message: printable(message),
            observed_generation: generation,
            last_transition_time: format!("{now:.0}"),
        }
    }

    /// Keeps the transition time while the status stays, so that an unchanged state compares equal.
    #[must_use]
    pub fn following(mut self, before: &[Self]) -> Self {
        if let Some(old) = Self::find(before, &self.kind).filter(|old| old.status == self.status) {
            self.last_transition_time.clone_from(&old.last_transition_time);
        }
        self
    }

    pub fn find<'a>(conditions: &'a [Self], kind: &str) -> Option<&'a Self> {
        conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn holds(&self) -> bool {
        self.status == "True"
    }

    pub fn reason(&self) -> Option<Reason> {
        Reason::parse(&self.reason)
    }
}

/// Makes outside text fit for a status, a log line or a terminal: one bounded line, no escapes.
pub fn printable(text: &str) -> String {
    shorten(text, MAX_MESSAGE_BYTES).replace(char::is_control, " ")
}

/// Cuts out the middle, because a message names its subject first and its cause last.
pub fn shorten(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let kept = max_bytes - '…'.len_utf8();
    let head = &text[..text.floor_char_boundary(kept / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - kept / 2)..];
    format!("{head}…{tail}")
}

/// The end of an error's chain. The layers above it mostly repeat it.
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    // An I/O error's `source` skips the error that it wraps.
    let chain = std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => error.source(),
    });
    chain.last().unwrap_or(error)
}

/// Lists a few items and counts the others, as in `a, b, c and 7 more`.
pub fn some_of<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let named = items.by_ref().take(8).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// `1 object`, `2 objects`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub trait HasConditions {
    fn conditions(&self) -> &[Condition];

    fn ready(&self) -> Option<&Condition> {
        Condition::find(self.conditions(), READY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn true_ones(readiness: &Readiness) -> Vec<String> {
        readiness.conditions(&[], 1, at(0)).into_iter().filter(Condition::holds).map(|c| c.kind).collect()
    }

    #[test]
    fn a_long_message_keeps_its_subject_and_its_cause() {
        let message = printable(&format!("Job a: {}: field is immutable", "é".repeat(5000)));
        assert!(message.starts_with("Job a: é") && message.ends_with("é: field is immutable"));
        assert!(message.len() <= MAX_MESSAGE_BYTES && printable(&message) == message);
    }

    #[test]
    fn every_released_reason_keeps_its_spelling() {
        let released = "Connected SecretNotFound CredentialsIncomplete CredentialsInvalid \
            CredentialsNotAllowed Unreachable TLSFailed Unauthorized ClusterMismatch \
            WaitingForNodes Ready NoTargets WaitingForTarget WaitingForSource \
            WaitingForVariable WaitingForDependency WaitingForObject WaitingForKind \
            WaitingForNamespace WaitingForWebhook Progressing Unhealthy Drifted Conflict \
            Forbidden ApplyFailed InvalidManifest Deleting Suspended ClusterReplaced \
            CredentialsExpiring Pruned Kept Abandoned";
        for name in released.split(' ') {
            assert_eq!(Reason::parse(name).map(|reason| reason.to_string()).as_deref(), Some(name));
        }
    }

    #[test]
    fn each_outcome_sets_the_conditions_that_kstatus_expects() {
        let blocked = |reason| Readiness::from(Blocker::new(reason, "x"));
        assert_eq!(true_ones(&Readiness { applied: true, ready: Ok("x".into()) }), ["Ready", "Applied"]);
        assert_eq!(true_ones(&blocked(Reason::WaitingForKind)), ["Reconciling"]);
        assert_eq!(true_ones(&Blocker::invalid("x").into()), ["Stalled"]);
        assert!(true_ones(&blocked(Reason::Suspended)).is_empty());
    }

    #[test]
    fn an_unchanged_readiness_gives_equal_conditions_later() {
        let readiness = Readiness::from(Blocker::invalid("x"));
        let first = readiness.conditions(&[], 1, at(0));
        assert_eq!(first[0].last_transition_time, "1970-01-01T00:00:00Z");
        assert_eq!(readiness.conditions(&first, 1, at(99)), first);
        assert_eq!(Readiness::read(&first), Some(readiness));
    }

    #[test]
    fn outside_text_cannot_drive_a_terminal_or_grow_without_bound() {
        assert_eq!(printable("a\x1b[2J\nb"), "a [2J b");
        assert!(printable(&"é".repeat(5000)).len() <= 1024);
    }
}
