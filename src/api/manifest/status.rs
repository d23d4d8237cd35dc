//! The status of a ManagedManifest.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SourceKind, SourceVersion};
use crate::api::{
    condition::Condition,
    removal::{Departures, RemovalLimit},
    rollout::RolloutStatus,
};

/// A summary of the manifest's Deliveries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManagedManifestStatus {
    /// `Applied`: all objects of this generation are on the target. `Ready`: they are healthy too.
    /// `Reconciling`: work or waiting goes on. `Stalled`: only an edit can help.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The `metadata.generation` that this status refers to. -1 until the operator has looked.
    #[serde(default)]
    pub observed_generation: i64,
    /// A digest of the manifest and its sources. A Delivery whose `status.revision` starts with it is up to date.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The versions of the chart and the other sources that this status refers to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<SourceStatus>,
    /// How far the targets are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub targets: Option<TargetCounts>,
    /// The first ten targets that are not ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_ready: Vec<TargetState>,
    /// The state of `spec.rollout`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutStatus>,
    /// The targets that count against `removalLimit.targets`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub departures: Option<Departures>,
    /// The operator's default for `spec.removalLimit`, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_removal_limit: Option<RemovalLimit>,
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
}

impl From<SourceKind> for SourceType {
    fn from(kind: SourceKind) -> Self {
        match kind {
            SourceKind::ConfigMap => Self::ConfigMap,
            SourceKind::Secret => Self::Secret,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SourceStatus {
    /// The source's kind.
    pub kind: SourceType,
    /// Its name or its address.
    pub name: String,
    /// For a ConfigMap or a Secret: its `metadata.resourceVersion` when it was read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource_version: Option<String>,
    /// For a chart: its version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// For a download: the SHA-256 of its bytes, as `sha256:…`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

impl From<&SourceVersion> for SourceStatus {
    fn from(source: &SourceVersion) -> Self {
        Self {
            kind: source.kind.into(),
            name: source.name.clone(),
            resource_version: Some(source.resource_version.clone()),
            version: None,
            digest: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TargetCounts {
    /// Targets of this manifest.
    pub total: u32,
    /// Targets that hold all objects.
    pub applied: u32,
    /// Targets on which all objects are healthy too.
    pub ready: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TargetState {
    /// The ClusterTarget's name.
    pub name: String,
    /// The cause, as one word for programs.
    pub reason: String,
    /// The cause, for people.
    pub message: String,
}
