//! `spec.outputs` of a ManagedManifest: values that are read back from each target.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    DATA_KEY_PATTERN,
    manifest::{ObjectRef, SourceKind},
};

/// Marks a ConfigMap or a Secret as the output of one manifest on one target, as `MANIFEST/TARGET`.
pub const OUTPUT_ANNOTATION: &str = "whenready.dev/output-of";

#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.configMapName) != has(self.secretName)")
    .message("set exactly one of configMapName and secretName"))]
#[serde(rename_all = "camelCase")]
pub struct OutputSpec {
    /// The ConfigMap, in this namespace, to write the values to. With several targets, put `<< target.name >>` in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub config_map_name: Option<String>,
    /// Instead of `configMapName`: a Secret. Values from a Secret or from an object that holds any need this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub secret_name: Option<String>,
    /// The values. The manifest is Ready only when all are there.
    #[schemars(length(min = 1, max = 32))]
    pub values: Vec<OutputValue>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OutputValue {
    /// Its key in the ConfigMap or the Secret.
    #[schemars(length(max = 253), pattern(DATA_KEY_PATTERN))]
    pub name: String,
    /// The object on the target to read. It need not be one of the manifest's.
    pub from: ObjectRef,
    /// CEL over `self`. A list or a map is written as JSON. A missing field, a null and an empty string count as
    /// not there yet. For a Secret, `self.stringData` has the decoded values.
    #[schemars(length(min = 1, max = 1024))]
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OutputRef {
    /// Whether it is a ConfigMap or a Secret.
    pub kind: SourceKind,
    /// Its name.
    pub name: String,
}

impl std::fmt::Display for OutputRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}
