//! The places that a ManagedManifest reads its objects and variables from.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::NameRef;
use crate::api::{DATA_KEY_PATTERN, NAME_PATTERN, NAMESPACE_PATTERN, SHA256_PATTERN, selector::Selector};

#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("[has(self.configMapRef), has(self.secretRef), has(self.url), has(self.oci)].exists_one(x, x)")
    .message("set exactly one of configMapRef, secretRef, url and oci"))]
#[x_kube(validation = Rule::new("!has(self.url) || has(self.sha256)").message("url needs sha256"))]
#[x_kube(validation = Rule::new("!has(self.credentialsRef) || has(self.url) || has(self.oci)")
    .message("credentialsRef is only for url and oci"))]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// A ConfigMap. Both `data` and `binaryData` are read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map_ref: Option<KeyRef>,
    /// A Secret. Errors about its objects are reduced to reason and field path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<KeyRef>,
    /// A file at an `https://` address. It needs `sha256`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048), pattern("^https://[^ ]+$"))]
    pub url: Option<String>,
    /// An artifact in an OCI registry, as `flux push artifact` writes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oci: Option<OciSource>,
    /// For `url` and `oci`: a Secret in this namespace, with the same keys as `helm.secretRef`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_ref: Option<NameRef>,
    /// Wait until the stored bytes have this SHA-256, which makes a change across several sources
    /// atomic. Without `key`, it covers all values, joined in key order. For `oci`, it covers the layer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(SHA256_PATTERN))]
    pub sha256: Option<String>,
}

impl Source {
    pub fn reference(&self) -> Option<(SourceKind, &KeyRef)> {
        let config_map = self.config_map_ref.as_ref().map(|reference| (SourceKind::ConfigMap, reference));
        config_map.or_else(|| Some((SourceKind::Secret, self.secret_ref.as_ref()?)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OciSource {
    /// `oci://HOST/NAME:TAG` or `oci://HOST/NAME@sha256:…`. A tag is resolved again every 10 minutes.
    #[serde(rename = "ref")]
    #[schemars(length(max = 2048), pattern("^oci://[^ ]+$"))]
    pub reference: String,
    /// A file in the artifact, or a folder whose `.yaml`, `.yml` and `.json` files are read at any depth.
    /// Default: all of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub path: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("[has(self.configMapRef), has(self.secretRef), has(self.targetConfigMapRef)].exists_one(x, x)")
    .message("set exactly one of configMapRef, secretRef and targetConfigMapRef"))]
#[serde(rename_all = "camelCase")]
pub struct VariableSource {
    /// A ConfigMap in this namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map_ref: Option<NameRef>,
    /// A Secret in this namespace. Its values cannot be part of a name or a key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<NameRef>,
    /// A ConfigMap on each target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_config_map_ref: Option<TargetConfigMapRef>,
    /// Keep its content out of the revisions of a `rollout`. A change, such as a rotated token, then reaches
    /// all targets at once, and a rollback never brings back an old value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub immediate: Option<bool>,
}

impl VariableSource {
    /// Unless it is on the target.
    pub fn reference(&self) -> Option<(SourceKind, &String)> {
        let config_map =
            self.config_map_ref.as_ref().map(|reference| (SourceKind::ConfigMap, &reference.name));
        config_map.or_else(|| Some((SourceKind::Secret, &self.secret_ref.as_ref()?.name)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.configMapRef) != has(self.secretRef)")
    .message("set exactly one of configMapRef and secretRef"))]
#[serde(rename_all = "camelCase")]
pub struct CopySpec {
    /// The ConfigMap to copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map_ref: Option<NameRef>,
    /// The Secret to copy, with its type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<NameRef>,
    /// The name of the copies. Default: that of the source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: Option<String>,
    /// The namespaces on the target that get a copy. Default: `defaultNamespace`, unless there is a selector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), inner(length(max = 63), pattern(NAMESPACE_PATTERN)))]
    pub namespaces: Option<Vec<String>>,
    /// Namespaces on the target whose labels match get a copy too, also those that are created later. `{}` matches all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<Selector>,
    /// Keep the source's content out of the revisions of a `rollout`, as in `variablesFrom`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub immediate: Option<bool>,
}

impl CopySpec {
    pub fn reference(&self) -> Option<(SourceKind, &String)> {
        let config_map =
            self.config_map_ref.as_ref().map(|reference| (SourceKind::ConfigMap, &reference.name));
        config_map.or_else(|| Some((SourceKind::Secret, &self.secret_ref.as_ref()?.name)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TargetConfigMapRef {
    /// Its namespace.
    #[schemars(length(max = 63), pattern(NAMESPACE_PATTERN))]
    pub namespace: String,
    /// Its name.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct KeyRef {
    /// Its name.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: String,
    /// The key to read. Default: `values.yaml` for values, and otherwise all keys, sorted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DATA_KEY_PATTERN))]
    pub key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum SourceKind {
    ConfigMap,
    Secret,
}

impl std::fmt::Display for SourceKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A ConfigMap or a Secret, as it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceVersion {
    pub kind: SourceKind,
    pub name: String,
    pub resource_version: String,
}
