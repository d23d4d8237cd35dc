//! `spec.removalLimit` of a ManagedManifest, and the removals that it holds.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::amount::Amount;

/// The IDs of the held removals that are approved, separated by commas.
pub const APPROVE_REMOVAL_ANNOTATION: &str = "whenready.dev/approve-removal";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RemovalLimit {
    /// How many objects one change may delete on a target: a count, or a percentage of the objects that the
    /// manifest had there. If `targets` is not set, this also covers a target that the manifest leaves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objects: Option<Amount>,
    /// How many targets one change may clean: a count, or a percentage of the targets that had objects.
    /// Targets that leave within ten minutes of each other count together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub targets: Option<Amount>,
}

impl RemovalLimit {
    /// Each field of the manifest takes precedence over the operator's default for it.
    pub fn effective(own: Option<Self>, default: Self) -> Self {
        let own = own.unwrap_or_default();
        Self { objects: own.objects.or(default.objects), targets: own.targets.or(default.targets) }
    }

    /// Leaving a target deletes all objects there, so a limit on targets would mean nothing beside this one.
    pub fn objects_when_leaving(self) -> Option<Amount> {
        self.objects.filter(|_| self.targets.is_none())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HeldRemoval {
    /// Names exactly this removal, for `whenready rollout approve`.
    pub id: String,
    /// What would be removed.
    pub message: String,
}

impl HeldRemoval {
    pub fn is_approved_by(&self, annotation: Option<&str>) -> bool {
        annotation.is_some_and(|ids| ids.split(',').any(|id| id == self.id))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Departures {
    /// The targets that left within ten minutes of each other.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub recent: BTreeSet<String>,
    /// The most that `recent` has had. This is compared with the limit, so that undoing a part of a change does
    /// not release the rest.
    pub peak: u32,
    /// How many targets had objects when the first of them left.
    pub out_of: u32,
    /// When the last of them left.
    pub last_time: MicroTime,
    /// Set while the targets in `recent` may not be cleaned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<HeldRemoval>,
    /// Targets that were let through earlier, and have not been cleaned yet.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub allowed: BTreeSet<String>,
}

impl Departures {
    pub fn allows(&self, target: &str) -> bool {
        self.allowed.contains(target) || (self.held.is_none() && self.recent.contains(target))
    }
}
