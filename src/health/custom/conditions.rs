//! What the conditions of a custom resource say, going by the words in their types and reasons.

use serde_json::Value;

use crate::{
    health::{
        status::{Detail, Health},
        subject::{Assessment, Object, require},
    },
    object::items,
};

/// These must be true if they are there. `Ready` comes last, because it seldom names the cause.
const GOOD_TYPES: [&str; 13] = [
    "Accepted",
    "Programmed",
    "ResolvedRefs",
    "Synced",
    "ACK.ResourceSynced",
    "Reconciled",
    "Installed",
    "Established",
    "Complete",
    "Succeeded",
    "Healthy",
    "Available",
    "Ready",
];
/// Without a `Ready` condition that sums them up, a condition that ends in one of these must be true too.
const GOOD_ENDINGS: [&str; 13] = [
    "Ready",
    "Healthy",
    "Available",
    "Synced",
    "Synchronized",
    "Succeeded",
    "Success",
    "Applied",
    "Deployed",
    "Valid",
    "Admitted",
    "UpToDate",
    "Compliant",
];
/// A condition that ends in one of these must not be true.
const BAD_ENDINGS: [&str; 12] = [
    "Stalled",
    "Degraded",
    "Failed",
    "Failure",
    "Error",
    "Errors",
    "ErrorOccurred",
    "Invalid",
    "InvalidSpec",
    "Unhealthy",
    "Fallback",
    "Terminal",
];
/// Nor must these, though they pass by themselves.
const BUSY_ENDINGS: [&str; 11] = [
    "InProgress",
    "Reconciling",
    "NotReady",
    "RollingUpdate",
    "RollingOut",
    "RolloutProgressing",
    "Issuing",
    "Creating",
    "Updating",
    "ScalingUp",
    "ScalingDown",
];
/// `Progressing` stays true after a rollout, so only its reason tells that one is under way. Kinds that are
/// modelled on Deployment share these reasons.
const ROLLOUT_REASONS: [&str; 5] = [
    "NewReplicaSetCreated",
    "FoundNewReplicaSet",
    "ReplicaSetUpdated",
    "NewReplicationControllerCreated",
    "ReplicationControllerUpdated",
];
/// A reason with one of these in it says that waiting will not help.
const FAILURE_WORDS: [&str; 9] = [
    "Fail",
    "Err",
    "Invalid",
    "Exception",
    "NotAllowed",
    "NotPermitted",
    "Unsupported",
    "DeadlineExceeded",
    "Aborted",
];

pub(super) fn assess(object: Object<'_>) -> Assessment {
    let all = items(object.status("conditions")).iter().map(Condition);
    let mut current = all.clone().filter(|condition| object.is_current(&condition.0["observedGeneration"]));
    // Argo CD lists its errors as conditions without a status.
    if let Some(bad) = current.clone().find(|c| c.is_bad() && (c.is("True") || c.0["status"].is_null())) {
        return Err(Health::Failed(bad.describe("True")));
    }
    if let Some(busy) = current.clone().find(|c| c.is_busy() && c.is("True")) {
        let has_failed = busy.kind() == "NotReady" && busy.has_failure_reason();
        return Err(if has_failed { Health::Failed } else { Health::Progressing }(busy.describe("True")));
    }
    for kind in GOOD_TYPES.into_iter().filter(|kind| !may_be_false(object, kind)) {
        all.clone()
            .filter(|condition| condition.kind() == kind)
            .try_for_each(|good| good.require_true(object))?;
    }
    let is_summed_up = object.has_condition("Ready", "True");
    if let Some(rollout) = current.clone().find(|c| !is_summed_up && c.is_rolling_out()) {
        return Err(Health::Progressing(rollout.describe("True")));
    }
    let is_paused = current.clone().any(|c| c.kind().ends_with("Paused") && c.is("True"));
    // Knative and Cluster API mark the conditions that are only for information, and a controller does not
    // check what it has paused.
    let is_exempt = |c: &Condition<'_>| {
        c.0["severity"] == "Info" || (is_paused && c.is("Unknown")) || may_be_false(object, c.kind())
    };
    let mut details = all.filter(|c| !is_summed_up && !is_exempt(c));
    details.try_for_each(|c| if c.is_good() { c.require_true(object) } else { Ok(()) })?;
    let has_failed = |c: &Condition<'_>| {
        let counts = c.kind() == "Progressing" || !(is_summed_up || c.is_bad() || c.is_busy());
        counts && c.is("False") && c.has_failure_reason()
    };
    current.find(has_failed).map_or(Ok(()), |failed| Err(Health::Failed(failed.describe("False"))))
}

pub(super) fn require_type(object: Object<'_>, kind: &str) -> Assessment {
    if may_be_false(object, kind) {
        return Ok(());
    }
    let condition = object.condition(kind);
    require(!condition.is_null(), || format!("no {kind} condition yet"))?;
    Condition(condition).require_true(object)
}

/// An object that is scaled to zero has nothing to roll out or to make available.
fn may_be_false(object: Object<'_>, kind: &str) -> bool {
    object.0["spec"]["replicas"] == 0 && (kind.ends_with("Available") || kind == "Progressing")
}

#[derive(Clone, Copy)]
struct Condition<'a>(&'a Value);

impl<'a> Condition<'a> {
    fn kind(self) -> &'a str {
        self.0["type"].as_str().unwrap_or_default()
    }

    fn is(self, status: &str) -> bool {
        self.0["status"] == status
    }

    fn ends_in(self, endings: &[&str]) -> bool {
        endings.iter().any(|ending| self.kind().ends_with(ending))
    }

    fn is_bad(self) -> bool {
        self.ends_in(&BAD_ENDINGS) || self.kind().starts_with("Failed")
    }

    fn is_busy(self) -> bool {
        // Operators that are built on Ansible change the reason to `Successful` when the playbook has run.
        let runs_playbook = self.0["reason"] == "Running" && !self.0["ansibleResult"].is_null();
        self.ends_in(&BUSY_ENDINGS) || self.kind().starts_with("NoMatching") || runs_playbook
    }

    fn is_rolling_out(self) -> bool {
        self.kind() == "Progressing"
            && self.is("True")
            && ROLLOUT_REASONS.iter().any(|reason| self.0["reason"] == *reason)
    }

    /// `UpdateAvailable` and `NoBackupsReady` end in good words, and are false when all is well.
    fn is_good(self) -> bool {
        let is_negated = ["No", "Update", "Upgrade", "New", "Partially"]
            .iter()
            .any(|start| self.kind().starts_with(start));
        self.ends_in(&GOOD_ENDINGS) && !self.is_bad() && !self.is_busy() && !is_negated
    }

    fn has_failure_reason(self) -> bool {
        let reason = self.0["reason"].as_str().unwrap_or_default();
        let is_denial = ["NoErr", "NoFail", "NotFail"].iter().any(|denial| reason.contains(denial));
        FAILURE_WORDS.iter().any(|word| reason.contains(word)) && !is_denial
    }

    fn require_true(self, object: Object<'_>) -> Assessment {
        if !object.is_current(&self.0["observedGeneration"]) {
            let message = format!("its {} condition is for an older generation", self.shown_kind());
            return Err(Health::Progressing(Detail::new(message)));
        }
        match self.0["status"].as_str() {
            Some("True") if self.kind() == "Complete" && self.has_failure_reason() => {
                Err(Health::Failed(self.describe("True, but it has failed")))
            }
            Some("True") => Ok(()),
            Some("False") if self.has_failure_reason() => Err(Health::Failed(self.describe("not True"))),
            _ => Err(Health::Progressing(self.describe("not True"))),
        }
    }

    /// A summary must be safe to show, so an odd type is not repeated.
    fn shown_kind(self) -> &'a str {
        let is_plain =
            |kind: &&str| kind.len() <= 64 && kind.bytes().all(|byte| byte.is_ascii_alphanumeric());
        Some(self.kind()).filter(is_plain).unwrap_or("a condition")
    }

    fn describe(self, state: &str) -> Detail {
        Object::describe(self.0, self.shown_kind(), state)
    }
}
