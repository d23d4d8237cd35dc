//! The status of a ManagedManifest.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::source::{SourceKind, SourceVersion};
use crate::api::{
    condition::Condition,
    delivery::UnknownHealth,
    notify::NotificationStatus,
    removal::{Departures, RemovalLimit},
    rollout::{Requirement, RolloutStatus},
};

/// The state of the manifest on all of its targets, summarized from its Deliveries.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManagedManifestStatus {
    /// `Applied` is true when all objects of this generation have been applied to the targets. `Ready` is
    /// true when they are also healthy. `Reconciling` is true while the operator is working or waiting.
    /// `Stalled` is true when the problem can only be fixed by an edit. `Degraded` is there while any target has a fault,
    /// whatever `Ready` says.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The `metadata.generation` that this status refers to. It is -1 until the operator first reconciles the
    /// resource.
    #[serde(default)]
    pub observed_generation: i64,
    /// A digest of the annotations that this status refers to, as far as they change what is delivered.
    pub observed_annotations: Option<String>,
    /// A digest of the manifest and its sources. A Delivery is up to date if its `status.revision` starts
    /// with this value, or if its `status.variantOf` is this value.
    pub revision: Option<String>,
    /// The versions of the chart and the other sources that this status refers to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<SourceStatus>,
    /// How many targets the manifest has, and on how many it is applied and ready.
    pub targets: Option<TargetCounts>,
    /// The first ten targets that are not ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_ready: Vec<TargetState>,
    /// The objects on all targets whose health no rule can tell. They do not block `Ready`.
    pub unknown_health: Option<UnknownHealth>,
    /// The progress and history of the rollout that `spec.rollout` configures.
    pub rollout: Option<RolloutStatus>,
    /// Which revisions of the manifests in `dependsOn` this manifest's revisions need, if those have a rollout.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependencies: Vec<Requirement>,
    /// The targets that the manifest recently stopped selecting. They count against `removalLimit.targets`.
    pub departures: Option<Departures>,
    /// The operator's default for `spec.removalLimit`, if it has one.
    pub default_removal_limit: Option<RemovalLimit>,
    /// What the receivers in `spec.notify` have been told, and what is still to be sent.
    pub notifications: Option<NotificationStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SourceType {
    ConfigMap,
    Secret,
    HelmChart,
    #[serde(rename = "URL")]
    Url,
    #[serde(rename = "OCI")]
    Oci,
    Git,
}

impl From<SourceKind> for SourceType {
    fn from(kind: SourceKind) -> Self {
        match kind {
            SourceKind::ConfigMap => Self::ConfigMap,
            SourceKind::Secret => Self::Secret,
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SourceStatus {
    /// The source's kind.
    pub kind: SourceType,
    /// The source's name or URL.
    pub name: String,
    /// The `metadata.resourceVersion` of the ConfigMap or Secret when it was read.
    pub resource_version: Option<String>,
    /// The chart's version, or the Git branch or tag.
    pub version: Option<String>,
    /// The SHA-256 checksum of a downloaded source, as `sha256:…`.
    pub digest: Option<String>,
    /// The Git commit that was read.
    pub commit: Option<String>,
    /// Why the last try to download the source has failed. The content that it had before is still used.
    pub error: Option<String>,
}

impl SourceStatus {
    pub fn new(kind: SourceType, name: String) -> Self {
        Self { kind, name, resource_version: None, version: None, digest: None, commit: None, error: None }
    }
}

impl From<&SourceVersion> for SourceStatus {
    fn from(source: &SourceVersion) -> Self {
        let resource_version = Some(source.resource_version.clone());
        Self { resource_version, ..Self::new(source.kind.into(), source.name.clone()) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TargetCounts {
    /// The number of targets that this manifest selects.
    pub total: u32,
    /// The number of targets to which all objects have been applied.
    pub applied: u32,
    /// The number of targets on which all objects are applied and healthy.
    pub ready: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TargetState {
    /// The ClusterTarget's name.
    pub name: String,
    /// Why the target is not ready, as a machine-readable word.
    pub reason: String,
    /// Why the target is not ready, as a human-readable message.
    pub message: String,
}
