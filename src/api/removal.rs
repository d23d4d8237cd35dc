//! `spec.removalLimit` of a ManagedManifest, and the removals that it holds.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::amount::Amount;

/// The IDs of the held removals that are approved, separated by commas.
pub const APPROVE_REMOVAL_ANNOTATION: &str = "whenready.dev/approve-removal";

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RemovalLimit {
    /// The maximum number of objects that one change may delete on a target, as a count or as a percentage of
    /// the objects that the manifest had there. If this is set and `targets` is not, this limit also applies when
    /// the manifest stops selecting a target. Default: half of the objects or ten, whichever is more.
    pub objects: Option<Amount>,
    /// The maximum number of targets from which one change may remove the manifest, as a count or as a
    /// percentage of the targets that had objects. Targets that stop being selected within ten minutes of
    /// each other count as one change. Default: 0, unless `objects` is set.
    pub targets: Option<Amount>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HeldRemoval {
    /// The ID of this exact removal, which `whenready rollout approve` uses to approve it.
    pub id: String,
    /// A description of what would be removed.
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
    /// The targets that stopped being selected within ten minutes of each other.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub recent: BTreeSet<String>,
    /// The largest number of targets that `recent` has listed. This number is compared with the limit, so
    /// that undoing part of a change does not allow the rest of it.
    pub peak: u32,
    /// The number of targets that had objects when the first target in `recent` stopped being selected.
    pub out_of: u32,
    /// The time when the last target in `recent` stopped being selected.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_time: MicroTime,
    /// The removal that is waiting for approval. While this is set, no objects are removed from the targets
    /// in `recent`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<HeldRemoval>,
    /// Targets whose removal was allowed earlier, and whose objects have not been removed yet.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub allowed: BTreeSet<String>,
}

impl Departures {
    pub fn allows(&self, target: &str) -> bool {
        self.allowed.contains(target) || (self.held.is_none() && self.recent.contains(target))
    }
}
