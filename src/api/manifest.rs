//! ManagedManifest: objects, and the cluster that they belong on.

mod source;
mod status;

use std::{collections::BTreeMap, time::Duration};

use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use self::{
    source::{CopySpec, KeyRef, Source, SourceKind, SourceVersion, TargetConfigMapRef, VariableSource},
    status::{ManagedManifestStatus, SourceStatus, SourceType, TargetCounts, TargetState},
};
use super::{
    DURATION_PATTERN, NAME_PATTERN, NAMESPACE_PATTERN, duration_or,
    helm::HelmSpec,
    output::OutputSpec,
    removal::{Departures, RemovalLimit},
    rollout::{RolloutSpec, RolloutStatus},
    selector::Selector,
};

const DEFAULT_DELETION_TIMEOUT: Duration = Duration::from_mins(2);

/// The objects, their cluster, and how to look after them.
// No field has a default in the schema: what is stored is what the user wrote, so that no GitOps
// tool sees a difference.
#[derive(Clone, Debug, Default, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "whenready.dev",
    version = "v1alpha1",
    kind = "ManagedManifest",
    namespaced,
    category = "whenready",
    status = "ManagedManifestStatus",
    doc = "Objects to apply to a cluster as soon as it can take them, and to keep there.",
    printcolumn(name = "Target", type_ = "string", json_path = ".spec.targetRef.name"),
    printcolumn(name = "Targets", type_ = "integer", json_path = ".status.targets.total"),
    printcolumn(
        name = "Chart",
        type_ = "string",
        json_path = ".status.sources[?(@.kind==\"HelmChart\")].name"
    ),
    printcolumn(
        name = "Version",
        type_ = "string",
        json_path = ".status.sources[?(@.kind==\"HelmChart\")].version"
    )
)]
#[x_kube(validation = Rule::new("has(self.manifests) || has(self.yaml) || has(self.manifestsFrom) || has(self.helm) || has(self.copy)")
    .message("set helm, manifests, yaml, manifestsFrom or copy; to deliver nothing, set manifests: []"))]
#[x_kube(validation = Rule::new("has(self.targetRef) != has(self.targetSelector)")
    .message("set exactly one of targetRef and targetSelector"))]
#[serde(rename_all = "camelCase")]
pub struct ManagedManifestSpec {
    /// The ClusterTarget, in this namespace, to deliver to. It need not exist yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_ref: Option<NameRef>,
    /// Instead of `targetRef`: all ClusterTargets in this namespace whose labels match. `{}` matches all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_selector: Option<Selector>,
    /// A Helm chart. Its objects are delivered together with those of the other fields.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub helm: Option<Box<HelmSpec>>,
    /// Objects, written inline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifests: Option<Vec<InlineObject>>,
    /// Objects as multi-document YAML or JSON text, read as `kubectl apply -f` reads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub yaml: Option<String>,
    /// ConfigMaps and Secrets in this namespace, URLs and OCI artifacts that hold such text, plain or
    /// gzipped. While one is missing or empty, nothing changes on the target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub manifests_from: Vec<Source>,
    /// Secrets and ConfigMaps in this namespace to copy to the target. The copies follow their source. While one
    /// is missing or empty, nothing changes on the target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub copy: Vec<CopySpec>,
    /// Edits of any of the manifest's objects, made in order before they are applied. A patch that
    /// matches no object is an error.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub patches: Vec<Patch>,
    /// The namespace for namespaced objects that name none. Default: `default`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(NAMESPACE_PATTERN))]
    pub default_namespace: Option<String>,
    /// ManagedManifests, in this namespace, that must be Ready on the same target before this one
    /// is applied or changed. When they are deleted together, this one is removed first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub depends_on: Vec<NameRef>,
    /// Somebody else's objects on the target that must exist and be healthy before this manifest is
    /// applied or changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub wait_for: Vec<ObjectRef>,
    /// Strings for `<< var.NAME >>`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
    /// More variables, one for each key. Later ones win, and a target's own `variables` win over all.
    /// While one is missing or empty, nothing changes on the target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub variables_from: Vec<VariableSource>,
    /// Delete objects that leave the manifest. Default: true. With false they stay, unmanaged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prune: Option<bool>,
    /// What happens to the objects when this manifest is deleted or leaves a target: `Delete`
    /// (default) or `Orphan`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletion_policy: Option<DeletionPolicy>,
    /// How long deleting this manifest tries to clean up before it records what is left and ends,
    /// such as `30s` or `1h30m`. Default: `2m`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), pattern(DURATION_PATTERN))]
    pub deletion_timeout: Option<String>,
    /// What to do when somebody changes or deletes a delivered object: `Repair` (default) it,
    /// `Report` it as `Drifted`, or `Ignore` it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drift_policy: Option<DriftPolicy>,
    /// What to do when a field manager that is not whenready's set a field to another value:
    /// `Force` (default) the value, or `Fail` with `Conflict`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conflict_policy: Option<ConflictPolicy>,
    /// For objects that existed before. `Merge` (default) sets only the listed fields and never
    /// deletes the object. `TakeOver` inherits the fields of kubectl, Helm and Terraform, and
    /// treats the object as created by whenready, so it can be deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adoption_policy: Option<AdoptionPolicy>,
    /// Fields that are set when an object is created and then left to others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub ignore_fields: Vec<IgnoreRule>,
    /// CEL rules that replace the built-in health rule for a kind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub health_checks: Vec<HealthCheck>,
    /// Values to read on each target, such as a load balancer's address, and to write to a ConfigMap or a
    /// Secret in this namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outputs: Option<Box<OutputSpec>>,
    /// Changes go to the targets in stages, and stop at the first that fails. Without it, a change goes to
    /// all targets at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Box<RolloutSpec>>,
    /// If one change would delete more than this, nothing is deleted until it is undone or approved.
    /// Deleting the manifest is never held. Default: the operator's flags, which are off unless set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removal_limit: Option<RemovalLimit>,
    /// Change nothing on the target. Deleting the manifest meanwhile leaves its objects there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspend: Option<bool>,
}

impl ManagedManifest {
    pub fn departures(&self) -> Option<&Departures> {
        self.status.as_ref()?.departures.as_ref()
    }

    pub fn rollout(&self) -> Option<&RolloutStatus> {
        self.status.as_ref()?.rollout.as_ref()
    }
}

impl ManagedManifestSpec {
    /// Replaces the settings that always apply at once, and so are no part of a revision.
    pub fn with_settings_of(&self, other: &Self) -> Self {
        Self {
            suspend: other.suspend,
            prune: other.prune,
            deletion_policy: other.deletion_policy,
            deletion_timeout: other.deletion_timeout.clone(),
            rollout: other.rollout.clone(),
            removal_limit: other.removal_limit,
            ..self.clone()
        }
    }

    pub fn default_namespace(&self) -> &str {
        self.default_namespace.as_deref().unwrap_or("default")
    }

    /// `labels` is `None` for a target that does not exist, which only a name can select.
    pub fn selects(&self, target: &str, labels: Option<&BTreeMap<String, String>>) -> bool {
        match (&self.target_ref, &self.target_selector) {
            (Some(reference), _) => reference.name == target,
            (None, selector) => {
                selector.as_ref().zip(labels).is_some_and(|(selector, labels)| selector.matches(labels))
            }
        }
    }

    /// The ConfigMaps and Secrets in its own namespace that make up its content.
    pub fn sources(&self) -> Vec<(SourceKind, &String)> {
        let variables = self.variables_from.iter().filter_map(VariableSource::reference);
        self.keyed_sources()
            .chain(variables)
            .chain(self.copy.iter().filter_map(CopySpec::reference))
            .collect()
    }

    /// The sources of objects, of a chart and of its values.
    pub fn keyed_sources(&self) -> impl Iterator<Item = (SourceKind, &String)> {
        let manifests = self.manifests_from.iter().filter_map(Source::reference);
        let keyed = manifests.chain(self.helm.iter().flat_map(|helm| helm.references()));
        keyed.map(|(kind, source)| (kind, &source.name))
    }

    /// The sources that a rollout does not hold back.
    pub fn immediate_sources(&self) -> impl Iterator<Item = (SourceKind, &String)> {
        let immediate = self.variables_from.iter().filter(|source| source.immediate == Some(true));
        let copies = self.copy.iter().filter(|copy| copy.immediate == Some(true));
        immediate.filter_map(VariableSource::reference).chain(copies.filter_map(CopySpec::reference))
    }

    pub fn target_config_maps(&self) -> impl Iterator<Item = &TargetConfigMapRef> {
        self.variables_from.iter().filter_map(|source| source.target_config_map_ref.as_ref())
    }

    pub fn suspended(&self) -> bool {
        self.suspend == Some(true)
    }

    pub fn deletion_timeout(&self) -> Duration {
        duration_or(self.deletion_timeout.as_deref(), DEFAULT_DELETION_TIMEOUT)
    }
}

/// Kept as text, so that an object too deep to parse spoils only its own manifest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct InlineObject(pub Box<RawValue>);

impl JsonSchema for InlineObject {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "InlineObject".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct NameRef {
    /// Its name.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Patch {
    /// The objects to edit. `{}` matches all.
    pub target: PatchTarget,
    /// A JSON Patch, which is a list, or a JSON merge patch, which is a map. Either may be given as YAML
    /// text, which keeps a `null` from being dropped by kubectl, Helm or Terraform.
    #[schemars(schema_with = "any_value")]
    pub patch: Box<RawValue>,
}

fn any_value(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PatchTarget {
    /// The API group, with `""` for the core group. Default: any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The kind. Default: any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The object's name. Default: any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The object's namespace. Default: any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    /// Such as `apps/v1`.
    pub api_version: String,
    /// Such as `Deployment`.
    pub kind: String,
    /// The object's name.
    pub name: String,
    /// The object's namespace. Default: `defaultNamespace`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IgnoreRule {
    /// The API group, with `""` for the core group. Default: any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The kind. Default: any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The object's name. Default: any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// JSON Pointers, such as `/spec/replicas`. `*` stands for every item of a list.
    #[schemars(length(min = 1, max = 64), inner(length(max = 512), pattern("^(/([^/~]|~[01])+)+$")))]
    pub paths: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HealthCheck {
    /// The API group. Default: the core group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The kind.
    pub kind: String,
    /// The object's name. Default: any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The object's namespace. Default: any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// CEL over `self`, true when the object is healthy. A field that is not there yet counts as
    /// not healthy.
    #[schemars(length(min = 1, max = 1024))]
    pub ready: String,
    /// CEL over `self`, true when the object has failed. Checked before `ready`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub failed: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Orphan,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DriftPolicy {
    #[default]
    Repair,
    Report,
    Ignore,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConflictPolicy {
    #[default]
    Force,
    Fail,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AdoptionPolicy {
    #[default]
    Merge,
    TakeOver,
}
