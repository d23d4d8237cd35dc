//! `spec.rollout` of a ManagedManifest, and the state of its rollout.

use std::{collections::BTreeMap, fmt, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    DURATION_PATTERN, NAMESPACE_PATTERN,
    amount::{self, Amount},
    duration_or,
    selector::Selector,
};

/// Approves one stage of one revision. [`RevisionRecord::request`] makes its value.
pub const APPROVE_ANNOTATION: &str = "whenready.dev/approve";
/// Asks to go back from one revision to another. [`RevisionRecord::request`] makes its value.
pub const UNDO_ANNOTATION: &str = "whenready.dev/undo";

/// The stage of the targets that no listed stage matches.
pub const LAST_STAGE: &str = "remaining";

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);
const DEFAULT_HISTORY_LIMIT: u32 = 5;

#[derive(Clone, Debug, Default, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("!has(self.stages) || self.stages.all(a, self.stages.exists_one(b, b.name == a.name))")
    .message("two stages have the same name"))]
#[serde(rename_all = "camelCase")]
pub struct RolloutSpec {
    /// The stages, in order. A target belongs to the first one that matches it. All other targets form a
    /// last stage, which is called `remaining`. A stage without targets is skipped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub stages: Vec<Stage>,
    /// `maxConcurrent` for the stage `remaining`, and for stages that do not set it. Default: all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "amount::positive")]
    pub max_concurrent: Option<Amount>,
    /// How long each target may take to become Ready before it counts as failed, such as `30s` or
    /// `1h30m`. Default: `10m`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), pattern(DURATION_PATTERN))]
    pub timeout: Option<String>,
    /// How many targets may fail without halting the rollout: a count, or a percentage of all targets.
    /// Default: 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_failures: Option<Amount>,
    /// What happens when more fail. `Halt` (default) waits until they recover. `Rollback` returns to the
    /// last revision that completed, and stays there until the next edit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<FailurePolicy>,
    /// How many revisions are kept. Older ones are kept too while they are in use. Default: 5.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub history_limit: Option<u32>,
}

impl RolloutSpec {
    /// The index of the stage of a target with these labels. One past the listed stages is [`LAST_STAGE`].
    pub fn stage_of(&self, labels: &BTreeMap<String, String>) -> usize {
        self.stages.iter().position(|stage| stage.selector.matches(labels)).unwrap_or(self.stages.len())
    }

    pub fn stage_name(&self, index: usize) -> &str {
        self.stages.get(index).map_or(LAST_STAGE, |stage| &stage.name)
    }

    pub fn timeout(&self) -> Duration {
        duration_or(self.timeout.as_deref(), DEFAULT_TIMEOUT)
    }

    pub fn history_limit(&self) -> usize {
        self.history_limit.unwrap_or(DEFAULT_HISTORY_LIMIT) as usize
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("self.name != 'remaining'")
    .message("the name remaining is reserved for the targets that no stage matches"))]
#[serde(rename_all = "camelCase")]
pub struct Stage {
    /// Its name, of lower-case letters, digits and dashes.
    #[schemars(length(max = 63), pattern(NAMESPACE_PATTERN))]
    pub name: String,
    /// Which of the manifest's targets belong to it. `{}` matches all.
    pub selector: Selector,
    /// How long its targets must stay Ready before the stage has passed, such as `10m`. Default: `0s`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), pattern(DURATION_PATTERN))]
    pub soak: Option<String>,
    /// `Automatic` (default), or `Manual` to wait for `whenready rollout approve` before the stage starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// How many of its targets are updated at a time: a count, or a percentage that comes to at least 1.
    /// Default: `rollout.maxConcurrent`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "amount::positive")]
    pub max_concurrent: Option<Amount>,
}

impl Stage {
    pub fn soak(&self) -> Duration {
        duration_or(self.soak.as_deref(), Duration::ZERO)
    }

    pub fn is_manual(&self) -> bool {
        self.approval == Some(Approval::Manual)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Approval {
    Automatic,
    Manual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FailurePolicy {
    Halt,
    Rollback,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// The number of the newest revision.
    pub revision: u32,
    /// The last revision that completed, or that was rolled back to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stable_revision: Option<u32>,
    /// How far each stage is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageStatus>,
    /// The revisions that are kept, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<RevisionRecord>,
}

impl RolloutStatus {
    pub fn record(&self, number: u32) -> Option<&RevisionRecord> {
        self.history.iter().find(|record| record.revision == number)
    }

    pub fn outcome(&self) -> Option<Outcome> {
        Some(self.history.last()?.outcome)
    }

    pub fn is_rolled_back(&self) -> bool {
        self.outcome() == Some(Outcome::RolledBack)
    }

    /// The revision that all targets should end up on.
    pub fn goal(&self) -> u32 {
        self.stable_revision.filter(|_| self.is_rolled_back()).unwrap_or(self.revision)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StageStatus {
    /// The stage's name.
    pub name: String,
    /// How far the stage is with the newest revision.
    pub state: StageState,
    /// What it waits for, and which targets have failed or were skipped.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Its targets.
    pub total: u32,
    /// Targets that have taken the newest revision or, after a rollback, the one that was returned to.
    pub updated: u32,
    /// Updated targets that are Ready.
    pub ready: u32,
    /// Updated targets that have failed.
    pub failed: u32,
    /// Targets that are suspended, or were unreachable at their turn.
    pub skipped: u32,
    /// The newest revision that it has passed. A new target gets this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passed_revision: Option<u32>,
    /// When its soak began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soak_start_time: Option<MicroTime>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StageState {
    #[default]
    Pending,
    AwaitingApproval,
    RollingOut,
    Soaking,
    Halted,
    Passed,
    Skipped,
    RolledBack,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RevisionRecord {
    /// Its number.
    pub revision: u32,
    /// A digest of its content.
    pub id: String,
    /// When its rollout began.
    pub time: MicroTime,
    /// The version of its chart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart_version: Option<String>,
    /// What became of it. It is `Superseded` if an edit came before its rollout had ended.
    pub outcome: Outcome,
}

impl RevisionRecord {
    /// The value of an annotation that asks something of this revision. It has the ID as well as the number,
    /// because numbers start again when a manifest is restored without its status.
    pub fn request(&self, argument: impl fmt::Display) -> String {
        format!("{}-{}/{argument}", self.revision, self.id)
    }

    /// The argument of a [`Self::request`], unless that was about another revision.
    pub fn argument_of<'a>(&self, request: Option<&'a str>) -> Option<&'a str> {
        request?.strip_prefix(&self.request(""))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    RollingOut,
    Halted,
    Completed,
    Superseded,
    RolledBack,
}

/// The revision that a rollout has given to one target. It is stored before any of it is applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TakenRevision {
    /// The revision's number.
    pub revision: u32,
    /// The revision's digest.
    pub id: String,
    /// When the target took it, or last got other values for it. `rollout.timeout` counts from here.
    pub since: MicroTime,
    /// Whether the target has been Ready since then.
    pub was_ready: bool,
}
