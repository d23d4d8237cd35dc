//! The places that a ManagedManifest reads its objects and variables from.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::api::{
    git::GitSource,
    patterns::{DATA_KEY_PATTERN, NAME_PATTERN, NAMESPACE_PATTERN, SHA256_PATTERN},
    selector::Selector,
};

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("[has(self.configMapRef), has(self.secretRef), has(self.url), has(self.oci), has(self.git)].exists_one(x, x)")
    .message("set exactly one of configMapRef, secretRef, url, oci and git"))]
#[x_kube(validation = Rule::new("!has(self.url) || has(self.sha256)").message("url needs sha256"))]
#[x_kube(validation = Rule::new("!has(self.credentialsRef) || has(self.url) || has(self.oci) || has(self.git)")
    .message("credentialsRef is only for url, oci and git"))]
#[x_kube(validation = Rule::new("!has(self.verify) || has(self.oci) || has(self.git)")
    .message("verify is only for oci and git"))]
#[x_kube(validation = Rule::new("!has(self.git) || !has(self.sha256)")
    .message("sha256 is not for git; to pin its content, set git.commit"))]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// A ConfigMap in this namespace that contains the objects. Both `data` and `binaryData` are read.
    pub config_map_ref: Option<KeyRef>,
    /// A Secret in this namespace that contains the objects. Errors about these objects show only the reason
    /// and the field path.
    pub secret_ref: Option<KeyRef>,
    /// The `https://` URL of a file that contains the objects. You must also set `sha256`.
    #[schemars(length(max = 2048), pattern("^https://[^ ]+$"))]
    pub url: Option<String>,
    /// An artifact in an OCI registry, in the format that `flux push artifact` writes.
    pub oci: Option<OciSource>,
    /// A file or a directory in a Git repository. A directory with a kustomization is built by Kustomize. Of any
    /// other, all `.yaml`, `.yml` and `.json` files are read, including those in subdirectories.
    pub git: Option<GitSource>,
    /// A Secret in this namespace with the credentials for `url`, `oci` or `git`. It uses the same keys as
    /// `helm.secretRef`.
    pub credentials_ref: Option<NameRef>,
    /// The SHA-256 checksum that the source's stored bytes must have. The manifest waits until they match,
    /// which makes a change across several sources atomic. If `key` is not set, the checksum is that of all
    /// values, concatenated in key order. For `oci`, it is that of the layer.
    #[schemars(pattern(SHA256_PATTERN))]
    pub sha256: Option<String>,
    /// Decrypts the source's files that are encrypted with SOPS. Its other files are read as they are.
    pub decrypt: Option<DecryptSpec>,
    /// Accepts only an OCI artifact, a commit or a tag that one of these keys has signed.
    pub verify: Option<VerifySpec>,
    /// Whether placeholders in the objects are filled in. Default: true for a ConfigMap or a Secret, and false for
    /// `url`, `oci` and `git`.
    pub substitute: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VerifySpec {
    /// A Secret in this namespace with public keys, in entries whose names end in `.pub` or `.sshpub`: cosign keys
    /// for a registry, and SSH keys for Git.
    pub secret_ref: NameRef,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DecryptSpec {
    /// A Secret in this namespace with age private keys, in entries whose names end in `.agekey`.
    pub secret_ref: NameRef,
}

impl DecryptSpec {
    pub fn secret(&self) -> &String {
        &self.secret_ref.name
    }
}

impl Source {
    pub fn reference(&self) -> Option<(SourceKind, &KeyRef)> {
        let config_map = self.config_map_ref.as_ref().map(|reference| (SourceKind::ConfigMap, reference));
        config_map.or_else(|| Some((SourceKind::Secret, self.secret_ref.as_ref()?)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OciSource {
    /// The artifact's reference, as `oci://HOST/NAME:TAG` or `oci://HOST/NAME@sha256:…`. A tag is resolved
    /// again every 10 minutes.
    #[serde(rename = "ref")]
    #[schemars(length(max = 2048), pattern("^oci://[^ ]+$"))]
    pub reference: String,
    /// The file or directory to read in the artifact. A directory with a kustomization is built by Kustomize. Of any
    /// other, all `.yaml`, `.yml` and `.json` files are read, including those in subdirectories. Default: the whole
    /// artifact.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub path: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("[has(self.configMapRef), has(self.secretRef), has(self.targetConfigMapRef)].exists_one(x, x)")
    .message("set exactly one of configMapRef, secretRef and targetConfigMapRef"))]
#[serde(rename_all = "camelCase")]
pub struct VariableSource {
    /// A ConfigMap in this namespace to read variables from.
    pub config_map_ref: Option<NameRef>,
    /// A Secret in this namespace to read variables from. Its values cannot be used in a name or a key.
    pub secret_ref: Option<NameRef>,
    /// A ConfigMap on each target cluster to read variables from.
    pub target_config_map_ref: Option<TargetConfigMapRef>,
    /// If true, this source's content is not stored in the revisions of a `rollout`. A change to it, such as
    /// a rotated token, then reaches all targets at once, and a rollback never restores an old value.
    /// Default: false.
    pub immediate: Option<bool>,
    /// If true, this entry is left out while the ConfigMap or Secret does not exist. Default: false.
    pub optional: Option<bool>,
}

impl VariableSource {
    pub fn name(&self) -> Option<&String> {
        self.reference().map(|(_, name)| name).or(self.target_config_map_ref.as_ref().map(|map| &map.name))
    }

    pub fn name_mut(&mut self) -> Option<&mut String> {
        let local = self.config_map_ref.as_mut().or(self.secret_ref.as_mut());
        local.map(|source| &mut source.name).or(self.target_config_map_ref.as_mut().map(|map| &mut map.name))
    }

    /// Unless it is on the target.
    pub fn reference(&self) -> Option<(SourceKind, &String)> {
        let config_map =
            self.config_map_ref.as_ref().map(|reference| (SourceKind::ConfigMap, &reference.name));
        config_map.or_else(|| Some((SourceKind::Secret, &self.secret_ref.as_ref()?.name)))
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.configMapRef) != has(self.secretRef)")
    .message("set exactly one of configMapRef and secretRef"))]
#[serde(rename_all = "camelCase")]
pub struct CopySpec {
    /// The ConfigMap to copy.
    pub config_map_ref: Option<NameRef>,
    /// The Secret to copy. The copies have the same type.
    pub secret_ref: Option<NameRef>,
    /// The name of the copies. Default: the name of the source.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: Option<String>,
    /// The namespaces on the target to create a copy in. Default: `defaultNamespace`, unless
    /// `namespaceSelector` is set.
    #[schemars(length(max = 256), inner(length(max = 63), pattern(NAMESPACE_PATTERN)))]
    pub namespaces: Option<Vec<String>>,
    /// Also creates a copy in each namespace on the target whose labels match, including namespaces that are
    /// created later. `{}` selects all namespaces.
    pub namespace_selector: Option<Selector>,
    /// If true, the source's content is not stored in the revisions of a `rollout`, so a change to it reaches
    /// all targets at once and is never rolled back. Default: false.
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
    /// The ConfigMap's namespace on the target.
    #[schemars(length(max = 63), pattern(NAMESPACE_PATTERN))]
    pub namespace: String,
    /// The ConfigMap's name.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct KeyRef {
    /// The name of the ConfigMap or Secret.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: String,
    /// The key to read. Default: `values.yaml` in `helm.valuesFrom`, and otherwise all keys in sorted order.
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NameRef {
    /// The name of the referenced object.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    /// The object's API version, such as `apps/v1`.
    pub api_version: String,
    /// The object's kind, such as `Deployment`.
    pub kind: String,
    /// The object's name.
    pub name: String,
    /// The object's namespace. Default: `defaultNamespace`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}
