//! `spec.helm` of a ManagedManifest, and the record of its release in a Delivery.

use std::{fmt, time::Duration};

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    DURATION_PATTERN, SHA256_PATTERN, duration_or,
    manifest::{InlineObject, KeyRef, NameRef, SourceKind},
};

pub const DEFAULT_INTERVAL: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.repo) != has(self.chartFrom)")
    .message("set exactly one of repo and chartFrom"))]
#[x_kube(validation = Rule::new("has(self.repo) || !(has(self.chart) || has(self.version))")
    .message("chart and version are only for repo"))]
#[x_kube(validation = Rule::new("!has(self.repo) || has(self.chart)")
    .message("repo needs chart, which in an oci:// address is the last part"))]
#[x_kube(validation = Rule::new("!has(self.repo) || has(self.version)")
    .message("repo needs version; for the newest, set version: \"*\""))]
#[serde(rename_all = "camelCase")]
pub struct HelmSpec {
    /// A Helm repository, as `https://…`, or a folder of an OCI registry, as `oci://…`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048), pattern("^(https|oci)://[^ ]+$"))]
    pub repo: Option<String>,
    /// The chart's name in `repo`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern("^[A-Za-z0-9][-._A-Za-z0-9]*$"))]
    pub chart: Option<String>,
    /// An exact version, or a range as Helm reads it, such as `1.18.x`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub version: Option<String>,
    /// Instead of `repo`: the chart's `.tgz`, in a ConfigMap or a Secret of this namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart_from: Option<DataRef>,
    /// The SHA-256 that the `.tgz` must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(SHA256_PATTERN))]
    pub sha256: Option<String>,
    /// How often a range or an OCI tag is resolved again, such as `1h`. Default: `10m`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), pattern(DURATION_PATTERN))]
    pub interval: Option<String>,
    /// A Secret in this namespace with `username` and `password`, or `.dockerconfigjson`, for `repo`.
    /// It may also have a `ca.crt`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<NameRef>,
    /// The release's name. Default: the manifest's name. The release's namespace is `defaultNamespace`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 53), pattern(super::NAME_PATTERN))]
    pub release_name: Option<String>,
    /// Create the release's namespace if it is missing. Like any Namespace, it is kept on deletion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub create_namespace: Option<bool>,
    /// Files of values, in ConfigMaps and Secrets of this namespace. `key` defaults to `values.yaml`.
    /// They are merged in order, as Helm merges `-f` files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub values_from: Vec<DataRef>,
    /// Values that are merged over those of `valuesFrom`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub values: Option<InlineObject>,
    /// Whether to `Run` (default) or `Skip` the chart's hooks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hooks: Option<HookPolicy>,
    /// What to do with the chart's `crds/` folder: `Apply` (default) it, also on upgrades, `CreateOnly`,
    /// or `Skip` it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crds: Option<CrdPolicy>,
}

impl HelmSpec {
    pub fn interval(&self) -> Duration {
        duration_or(self.interval.as_deref(), DEFAULT_INTERVAL).max(Duration::from_secs(1))
    }

    /// The ConfigMaps and Secrets that hold the chart and its values.
    pub fn references(&self) -> impl Iterator<Item = (SourceKind, &KeyRef)> {
        self.chart_from.iter().chain(&self.values_from).filter_map(DataRef::reference)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.configMapRef) != has(self.secretRef)")
    .message("set exactly one of configMapRef and secretRef"))]
#[serde(rename_all = "camelCase")]
pub struct DataRef {
    /// A ConfigMap. Both `data` and `binaryData` are read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map_ref: Option<KeyRef>,
    /// A Secret. The details of errors about the chart and its objects are then withheld.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<KeyRef>,
}

impl DataRef {
    pub fn reference(&self) -> Option<(SourceKind, &KeyRef)> {
        let config_map = self.config_map_ref.as_ref().map(|reference| (SourceKind::ConfigMap, reference));
        config_map.or_else(|| Some((SourceKind::Secret, self.secret_ref.as_ref()?)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum HookPolicy {
    Run,
    Skip,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CrdPolicy {
    Apply,
    CreateOnly,
    Skip,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseStatus {
    /// The release's namespace and name.
    pub release: String,
    /// The ID of Helm's output, which is stored in the operator's namespace.
    pub render: String,
    /// Whether an install has completed on this cluster, so that the next render is an upgrade.
    #[serde(default)]
    pub installed: bool,
    /// Whether this Delivery has begun to apply the chart's objects. If not, no delete hook runs.
    #[serde(default)]
    pub applied: bool,
    /// The hooks that are running, or that run next. Absent when none are left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hooks: Option<HookProgress>,
    /// A digest of the UIDs that the chart's webhook configurations and APIServices had when its last
    /// post-hooks started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub webhook_uids: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HookProgress {
    /// Which hooks.
    pub event: HookEvent,
    /// Marks the objects that this run of the hooks creates.
    pub run: String,
    /// How many steps are done. Each hook is a step, and so is each deletion that follows their success.
    #[serde(default)]
    pub step: u32,
}

/// The values of `helm.sh/hook` that whenready acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HookEvent {
    PreInstall,
    PostInstall,
    PreUpgrade,
    PostUpgrade,
    PreDelete,
    PostDelete,
}

impl HookEvent {
    pub fn is_delete(self) -> bool {
        matches!(self, Self::PreDelete | Self::PostDelete)
    }
}

impl fmt::Display for HookEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
