//! Delivery: one manifest on one target.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use k8s_openapi::ByteString;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Blocker,
    condition::{Condition, HasConditions},
    counted,
    helm::ReleaseStatus,
    output::OutputRef,
    patterns::NAME_PATTERN,
    removal::HeldRemoval,
    resource::Key,
    rollout::TakenRevision,
};

/// The ManagedManifest and the ClusterTarget that this Delivery belongs to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "whenready.dev",
    version = "v1alpha1",
    kind = "Delivery",
    plural = "deliveries",
    namespaced,
    category = "whenready",
    status = "DeliveryStatus",
    doc = "The state of one ManagedManifest on one ClusterTarget. The operator creates and updates Deliveries. Deleting one removes nothing from the target, because the Delivery that replaces it inherits its list of applied objects.",
    selectable = ".spec.manifestName",
    selectable = ".spec.targetName",
    printcolumn(name = "Manifest", type_ = "string", json_path = ".spec.manifestName"),
    printcolumn(name = "Target", type_ = "string", json_path = ".spec.targetName"),
    printcolumn(name = "Revision", type_ = "integer", json_path = ".status.rollout.revision"),
    printcolumn(name = "Chart", type_ = "string", json_path = ".status.delivered[-1:].chartVersion")
)]
#[x_kube(validation = Rule::new("self == oldSelf").message("a Delivery's manifest and target cannot change"))]
#[serde(rename_all = "camelCase")]
pub struct DeliverySpec {
    /// The name of the ManagedManifest in this namespace.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub manifest_name: String,
    /// The name of the ClusterTarget in this namespace.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub target_name: String,
}

impl Delivery {
    pub fn manifest_key(&self) -> Key {
        Key::of(self).sibling(&self.spec.manifest_name)
    }

    pub fn target_key(&self) -> Key {
        Key::of(self).sibling(&self.spec.target_name)
    }

    pub fn release(&self) -> Option<&ReleaseStatus> {
        self.status.as_ref()?.helm.as_ref()
    }

    pub fn held_removal(&self) -> Option<&HeldRemoval> {
        self.status.as_ref()?.held_removal.as_ref()
    }

    /// What is wrong on the target. A safeguard that has stopped a change is no fault of the target's.
    pub fn fault(&self) -> Option<Blocker> {
        let ready = self.ready().filter(|ready| !ready.holds())?;
        let reason = ready.reason().filter(|reason| reason.is_fault() && !reason.awaits_decision())?;
        Some(Blocker::new(reason, &ready.message))
    }

    pub fn taken_revision(&self) -> Option<&TakenRevision> {
        self.status.as_ref()?.rollout.as_ref()
    }

    /// Whether there is anything to remove from the target, or a delete hook may still have to run.
    pub fn has_objects(&self) -> bool {
        !self.inventory().is_empty() || self.release().is_some()
    }

    pub fn inventory(&self) -> &[String] {
        self.status.as_ref().map_or(&[], |status| &status.inventory)
    }
}

/// The keys of each `targetConfigMapRef` that a manifest uses.
pub type TargetVariables = Vec<BTreeMap<String, ByteString>>;

/// The state of the manifest on this target, and the list of objects that were applied there.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeliveryStatus {
    /// The same conditions as on a ManagedManifest, but for this target only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The `metadata.generation` that this status refers to. It is -1 until the operator first reconciles the
    /// resource.
    #[serde(default)]
    pub observed_generation: i64,
    /// The revision that the conditions refer to. It is a digest of the manifest, its sources and the values
    /// that it reads from the target.
    pub revision: Option<String>,
    /// The `status.revision` of the manifest, if `revision` is this target's variant of that. Overrides, optional sources
    /// and placeholders in names lead to variants.
    pub variant_of: Option<String>,
    /// The revision of the manifest's `rollout` that this target is on.
    pub rollout: Option<TakenRevision>,
    /// Whether it waits for the rollout of a manifest in `dependsOn`. That time does not count towards
    /// `rollout.timeout`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_rollout: bool,
    /// The last revision that was allowed onto this cluster because its `dependsOn` and `waitFor` were
    /// satisfied.
    pub admitted_revision: Option<String>,
    /// The target's labels and variables that `admittedRevision` uses. This is only set if the manifest has
    /// `dependsOn` or `waitFor`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub admitted_values: BTreeMap<String, String>,
    /// The variables of each `targetConfigMapRef` that `admittedRevision` uses, in base64. This is only set if the
    /// target has `windows` or `frozenUntil`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<BTreeMap<String, String>>")]
    pub admitted_variables: TargetVariables,
    /// The number that the manifest's `rollout` has for `admittedRevision`.
    pub admitted_number: Option<u32>,
    /// The lowest such number that this cluster has had. A rollback to an earlier one must not take away the target's own
    /// optional sources.
    pub first_number: Option<u32>,
    /// What the objects on the target were made from, oldest first. They are repaired from this while an edit
    /// cannot be delivered, and while their removal is held.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub delivered: Vec<DeliveredContent>,
    /// The first twenty objects that are not ready or are waiting to be removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_ready: Vec<NotReadyObject>,
    /// The objects whose health no rule can tell. They do not block `Ready`.
    pub unknown_health: Option<UnknownHealth>,
    /// The deletions on this target that are waiting for approval because they exceed `removalLimit.objects`.
    pub held_removal: Option<HeldRemoval>,
    /// The ConfigMap or Secret that the manifest's `outputs` were last written to.
    pub output: Option<OutputRef>,
    /// The ID of the cluster that `inventory` refers to.
    #[serde(default, rename = "clusterID")]
    pub cluster_id: Option<String>,
    /// A digest of the `whenready.dev/reconcile` annotations that the operator last handled.
    pub last_reconcile_request: Option<String>,
    /// The state of the Helm release on this target, if the manifest has a chart.
    pub helm: Option<ReleaseStatus>,
    /// One entry for each object that whenready has applied, or is about to apply, to the target.
    // Strings, because the API server writes them five times faster than objects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inventory: Vec<String>,
}

impl DeliveryStatus {
    /// Whether the conditions refer to the content that this `status.revision` of the manifest has for the target.
    pub fn refers_to(&self, revision: &str) -> bool {
        self.revision.iter().chain(&self.variant_of).any(|own| own.starts_with(revision))
    }

    pub fn chart_version(&self) -> Option<&str> {
        self.delivered.last()?.chart_version.as_deref()
    }

    pub fn without_inventory(&self) -> Self {
        Self {
            conditions: self.conditions.clone(),
            observed_generation: self.observed_generation,
            revision: self.revision.clone(),
            variant_of: self.variant_of.clone(),
            rollout: self.rollout.clone(),
            awaits_rollout: self.awaits_rollout,
            admitted_revision: self.admitted_revision.clone(),
            admitted_values: self.admitted_values.clone(),
            admitted_variables: self.admitted_variables.clone(),
            admitted_number: self.admitted_number,
            first_number: self.first_number,
            delivered: self.delivered.clone(),
            not_ready: self.not_ready.clone(),
            unknown_health: self.unknown_health.clone(),
            held_removal: self.held_removal.clone(),
            output: self.output.clone(),
            cluster_id: self.cluster_id.clone(),
            last_reconcile_request: self.last_reconcile_request.clone(),
            helm: self.helm.clone(),
            inventory: Vec::new(),
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeliveredContent {
    /// The revision, which is stored in the operator's namespace.
    pub revision: String,
    /// The target's labels and variables that it uses.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<String, String>,
    /// The namespace and the name of its Helm release.
    pub release: Option<String>,
    /// The version of its chart.
    #[serde(default, rename = "chartVersion")]
    pub chart_version: Option<String>,
    /// The ID of its rendered chart.
    pub render: Option<String>,
    /// The last state of that release, if the manifest no longer has it. Undoing that edit brings it back.
    pub ended_release: Option<Box<ReleaseStatus>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NotReadyObject {
    /// The object's kind, namespace and name.
    pub object: String,
    /// Why the object is not ready, as a machine-readable word.
    pub reason: String,
    /// Why the object is not ready, as a human-readable message.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UnknownHealth {
    /// How many objects there are.
    pub objects: u32,
    /// The first ten of their kinds, each with its group.
    pub kinds: Vec<String>,
}

impl UnknownHealth {
    const LISTED_KINDS: usize = 10;

    /// Returns `None` if there are no objects.
    pub fn of(objects: u32, kinds: impl IntoIterator<Item = String>) -> Option<Self> {
        let kinds: BTreeSet<_> = kinds.into_iter().collect();
        (objects > 0).then(|| Self { objects, kinds: kinds.into_iter().take(Self::LISTED_KINDS).collect() })
    }

    pub fn may_include(&self, group: &str, kind: &str) -> bool {
        let name = format!("{kind}.{group}");
        let may_be_unlisted =
            group.contains('.') && self.kinds.get(Self::LISTED_KINDS - 1).is_some_and(|last| *last < name);
        may_be_unlisted || self.kinds.contains(&name)
    }
}

impl fmt::Display for UnknownHealth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let objects = counted(self.objects as usize, "object");
        write!(f, "the health of {objects} is unknown ({})", self.kinds.join(", "))
    }
}

impl HasConditions for Delivery {
    fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}
