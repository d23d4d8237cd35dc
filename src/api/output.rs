//! `spec.outputs` of a ManagedManifest: values that are read back from each target.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    manifest::source::{ObjectRef, SourceKind},
    patterns::DATA_KEY_PATTERN,
};

/// Marks a ConfigMap or a Secret as the output of one manifest on one target, as `MANIFEST/TARGET`.
pub const OUTPUT_ANNOTATION: &str = "whenready.dev/output-of";

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.configMapName) != has(self.secretName)")
    .message("set exactly one of configMapName and secretName"))]
#[serde(rename_all = "camelCase")]
pub struct OutputSpec {
    /// The name of the ConfigMap in this namespace to write the values to. If the manifest has several
    /// targets, include `<< target.name >>` in the name.
    #[schemars(length(min = 1, max = 512))]
    pub config_map_name: Option<String>,
    /// The name of a Secret to write the values to, instead of `configMapName`. This is required for values
    /// that are read from a Secret, or from an object that contains values from a Secret.
    #[schemars(length(min = 1, max = 512))]
    pub secret_name: Option<String>,
    /// The values to read. The manifest is not Ready until all of them are available.
    #[schemars(length(min = 1, max = 32))]
    pub values: Vec<OutputValue>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OutputValue {
    /// The key under which the value is written to the ConfigMap or Secret.
    #[schemars(length(max = 253), pattern(DATA_KEY_PATTERN))]
    pub name: String,
    /// The object on the target to read the value from. It does not have to be one of the manifest's objects.
    pub from: ObjectRef,
    /// A CEL expression that computes the value from the object, `self`. A list or a map is written as JSON.
    /// A missing field, a null or an empty string means that the value is not available yet. For a Secret,
    /// `self.stringData` contains the decoded values.
    #[schemars(length(min = 1, max = 1024))]
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OutputRef {
    /// Whether the output is a ConfigMap or a Secret.
    pub kind: SourceKind,
    /// The name of the ConfigMap or Secret.
    pub name: String,
}

impl std::fmt::Display for OutputRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}
