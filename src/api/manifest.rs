//! ManagedManifest: objects, and the cluster that they belong on.

pub mod nulls;
pub mod source;
pub mod status;

use std::{collections::BTreeMap, time::Duration};

use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_with::skip_serializing_none;

use self::{
    source::{CopySpec, NameRef, ObjectRef, Source, SourceKind, TargetConfigMapRef, VariableSource},
    status::ManagedManifestStatus,
};
use super::{
    condition::{Condition, HasConditions},
    helm::{DataRef, HelmSpec},
    notify::Receiver,
    output::OutputSpec,
    overrides::Override,
    patterns::{DURATION_PATTERN, NAME_PATTERN, NAMESPACE_PATTERN, any_value, duration_or},
    removal::{APPROVE_REMOVAL_ANNOTATION, Departures, HeldRemoval, RemovalLimit},
    resource::Lifecycle,
    rollout::{Requirement, RolloutSpec, RolloutStatus},
    selector::Selector,
};

const DEFAULT_DELETION_TIMEOUT: Duration = Duration::from_mins(2);

/// The objects to apply, the clusters to apply them to, and how they are managed.
// No field has a default in the schema: what is stored is what the user wrote, so that no GitOps
// tool sees a difference.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "whenready.dev",
    version = "v1alpha1",
    kind = "ManagedManifest",
    namespaced,
    category = "whenready",
    status = "ManagedManifestStatus",
    doc = "A set of Kubernetes objects that the operator applies to target clusters as soon as they can accept them, and then keeps in sync.",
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
    /// The ClusterTarget in this namespace to apply the objects to. It does not have to exist yet.
    pub target_ref: Option<NameRef>,
    /// Selects ClusterTargets in this namespace by their labels. `{}` selects all of them. Set either this or
    /// `targetRef`.
    pub target_selector: Option<Selector>,
    /// A Helm chart to render. Its objects are applied together with the objects from the other fields.
    pub helm: Option<Box<HelmSpec>>,
    /// A list of Kubernetes objects to apply, written inline.
    pub manifests: Option<Vec<InlineObject>>,
    /// Objects to apply, as multi-document YAML or JSON text. The text is read in the same way as by
    /// `kubectl apply -f`.
    pub yaml: Option<String>,
    /// Sources of objects to apply: ConfigMaps and Secrets in this namespace, URLs and OCI artifacts. Each
    /// contains YAML or JSON text, which may be gzipped. While any source is missing or empty, nothing is
    /// changed on the target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub manifests_from: Vec<Source>,
    /// Secrets and ConfigMaps in this namespace to copy to the target. The copies are updated when their
    /// source changes. While any source is missing or empty, nothing is changed on the target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub copy: Vec<CopySpec>,
    /// Patches that modify the manifest's objects, in the order listed, before the objects are applied. A
    /// patch that matches no object is an error.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub patches: Vec<Patch>,
    /// Changes for some of the targets, such as another chart version. Every entry that matches a target applies,
    /// in the order listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub overrides: Vec<Override>,
    /// The namespace for namespaced objects that do not set `metadata.namespace`. It can have placeholders.
    /// Default: `default`.
    #[schemars(length(max = 63), pattern(NAMESPACE_PATTERN))]
    pub default_namespace: Option<String>,
    /// Other ManagedManifests that must be Ready on the same target before this one is
    /// applied or changed. If they are deleted together with this one, this one's objects are removed first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub depends_on: Vec<Dependency>,
    /// Objects on the target, not managed by this manifest, that must exist and be healthy before this
    /// manifest is applied or changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub wait_for: Vec<ObjectRef>,
    /// Values for the `<< var.NAME >>` placeholders in this manifest, by variable name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
    /// ConfigMaps and Secrets in which each key defines a variable. Later entries override earlier ones, and
    /// a ClusterTarget's own `variables` override all of them. While any source is empty, or is missing and not
    /// `optional`, nothing is changed on the target. Their names can have placeholders.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub variables_from: Vec<VariableSource>,
    /// Whether to delete objects from the target when they are removed from the manifest. If false, they stay
    /// on the target and are no longer managed. Default: true.
    pub prune: Option<bool>,
    /// What happens to the objects on a target when this manifest is deleted or no longer selects that
    /// target. `Delete` (default) deletes them, and `Orphan` leaves them in place. `Confirm` is like `Delete`,
    /// but when the manifest is deleted, it leaves them in place unless you run `whenready rollout approve`
    /// within `deletionTimeout`.
    pub deletion_policy: Option<DeletionPolicy>,
    /// How long the operator tries to remove the objects when this manifest is deleted, such as `30s` or
    /// `1h30m`. After that, it records which objects are left and lets the deletion finish. Default: `2m`.
    #[schemars(length(max = 32), pattern(DURATION_PATTERN))]
    pub deletion_timeout: Option<String>,
    /// What to do when an applied object is changed or deleted on the target. `Repair` (default) applies it
    /// again, `Report` only reports the reason `Drifted`, and `Ignore` does nothing.
    pub drift_policy: Option<DriftPolicy>,
    /// What to do when a field manager other than whenready has set a field to a different value. `Force`
    /// overwrites the value, and `Fail` reports the reason `Conflict` instead. Default: `Fail` when an existing
    /// object is first adopted without `TakeOver` or the mode `Patch`, and otherwise `Force`.
    pub conflict_policy: Option<ConflictPolicy>,
    /// How to treat objects that already exist on the target. `Merge` (default) sets only the fields in the
    /// manifest and never deletes the object. `TakeOver` also takes ownership of the fields that kubectl,
    /// Helm, Terraform and Flux set, and treats the object as if whenready had created it, so it can be deleted.
    pub adoption_policy: Option<AdoptionPolicy>,
    /// Fields that are set when an object is created, but not managed after that, so that others can change
    /// them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub ignore_fields: Vec<IgnoreRule>,
    /// Custom health checks, written in CEL. Each replaces the built-in health check for the objects that it
    /// matches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub health_checks: Vec<HealthCheck>,
    /// Values to read from each target, such as a load balancer's address, and write to a ConfigMap or a
    /// Secret in this namespace.
    pub outputs: Option<Box<OutputSpec>>,
    /// Rolls out each change to the targets in stages, and stops at the first stage that fails. If this is
    /// not set, a change is applied to all targets at once.
    pub rollout: Option<Box<RolloutSpec>>,
    /// Limits how much a single change may delete. If a change exceeds the limit, nothing is deleted until
    /// the change is undone or approved. The limit does not apply when the manifest itself is deleted.
    /// The operator's flags can replace the default of each field.
    pub removal_limit: Option<RemovalLimit>,
    /// Who is told of faults, approvals and the ends of rollouts. An empty list means nobody. Default: the operator's
    /// receivers.
    #[schemars(length(max = 8))]
    pub notify: Option<Vec<Receiver>>,
    /// If true, nothing is changed on the targets. If the manifest is deleted while it is suspended, its
    /// objects stay on the targets. Default: false.
    pub suspend: Option<bool>,
}

impl ManagedManifest {
    pub fn departures(&self) -> Option<&Departures> {
        self.status.as_ref()?.departures.as_ref()
    }

    /// What `deletionPolicy: Confirm` asks to have approved. No approval can be written before the deletion has begun.
    pub fn held_deletion(&self) -> Option<HeldRemoval> {
        let since = self.metadata.deletion_timestamp.as_ref()?.0.as_second();
        let held = HeldRemoval {
            id: format!("{}-{since}", self.metadata.uid.as_ref()?),
            message: "would remove the objects of the deleted manifest from all targets".to_owned(),
        };
        (self.spec.deletion_policy == Some(DeletionPolicy::Confirm)).then_some(held)
    }

    /// Whether its objects must stay for now, even if it is being deleted.
    pub fn lacks_confirmation(&self) -> bool {
        self.spec.deletion_policy == Some(DeletionPolicy::Confirm)
            && !self
                .held_deletion()
                .is_some_and(|held| held.is_approved_by(self.annotation(APPROVE_REMOVAL_ANNOTATION)))
    }

    /// The names in `dependsOn` that are in its own namespace.
    pub fn local_dependencies(&self) -> impl Iterator<Item = &String> {
        let is_local =
            |one: &&Dependency| one.namespace.is_none() || one.namespace == self.metadata.namespace;
        self.spec.depends_on.iter().filter(is_local).map(|dependency| &dependency.name)
    }

    pub fn requirements(&self) -> &[Requirement] {
        self.status.as_ref().map_or(&[], |status| &status.dependencies)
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
            notify: other.notify.clone(),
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

    /// The ConfigMaps and Secrets in its own namespace that make up its content, except those that are named for each
    /// target.
    pub fn sources(&self) -> Vec<(SourceKind, &String)> {
        self.source_patterns().filter(|(_, name)| !name.contains("<<")).collect()
    }

    /// The names of all its sources as they are written, with their placeholders.
    pub fn source_patterns(&self) -> impl Iterator<Item = (SourceKind, &String)> {
        let variables = self.variables_from.iter().filter_map(VariableSource::reference);
        let copies = self.copy.iter().filter_map(CopySpec::reference);
        self.keyed_sources().chain(variables).chain(copies).chain(self.decryption_keys())
    }

    /// The Secrets that `decrypt` names.
    pub fn decryption_keys(&self) -> impl Iterator<Item = (SourceKind, &String)> {
        let manifests = self.manifests_from.iter().map(|source| &source.decrypt);
        let all = manifests.chain(self.values_sources().map(|source| &source.decrypt));
        all.flatten().map(|decrypt| (SourceKind::Secret, &decrypt.secret_ref.name))
    }

    /// The sources of objects, of a chart and of its values.
    pub fn keyed_sources(&self) -> impl Iterator<Item = (SourceKind, &String)> {
        let manifests = self.manifests_from.iter().filter_map(Source::reference);
        let chart = self.helm.iter().flat_map(|helm| &helm.chart_from);
        let keyed = manifests.chain(chart.chain(self.values_sources()).filter_map(DataRef::reference));
        keyed.map(|(kind, source)| (kind, &source.name))
    }

    /// The entries of `valuesFrom`, with those of all overrides.
    pub fn values_sources(&self) -> impl Iterator<Item = &DataRef> {
        self.helm
            .iter()
            .flat_map(|helm| &helm.values_from)
            .chain(self.overrides.iter().flat_map(Override::values_from))
    }

    pub fn optional_sources(&self) -> impl Iterator<Item = (SourceKind, &String)> {
        let values = self
            .values_sources()
            .filter(|source| source.optional == Some(true))
            .filter_map(DataRef::reference);
        let variables = self.variables_from.iter().filter(|source| source.optional == Some(true));
        values
            .map(|(kind, source)| (kind, &source.name))
            .chain(variables.filter_map(VariableSource::reference))
    }

    /// The sources that a rollout neither holds back nor stores.
    pub fn immediate_sources(&self) -> impl Iterator<Item = (SourceKind, &String)> {
        let immediate = self.variables_from.iter().filter(|source| source.immediate == Some(true));
        let copies = self.copy.iter().filter(|copy| copy.immediate == Some(true));
        immediate
            .filter_map(VariableSource::reference)
            .chain(copies.filter_map(CopySpec::reference))
            .chain(self.decryption_keys())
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

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Dependency {
    /// The name of the ManagedManifest.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: String,
    /// Its namespace, which must be the one that has shared the target. Such a dependency does not order deletions.
    /// Default: this namespace.
    #[schemars(length(max = 63), pattern(NAMESPACE_PATTERN))]
    pub namespace: Option<String>,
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

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Patch {
    /// Selects the objects to patch. `{}` selects all of them.
    pub target: PatchTarget,
    /// A JSON Patch (a list of operations), or a strategic merge patch (a map) as in Kustomize. You can also
    /// write either as a YAML string, which prevents Helm and Terraform from dropping `null` values.
    #[schemars(schema_with = "any_value")]
    pub patch: Box<RawValue>,
    /// Where it is written, if it comes from an override.
    #[serde(skip)]
    pub field: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PatchTarget {
    /// The API group to match. Use `""` for the core group. Default: any group.
    pub group: Option<String>,
    /// The kind to match. Default: any kind.
    pub kind: Option<String>,
    /// The object name to match. Default: any name.
    pub name: Option<String>,
    /// The namespace to match. Default: any namespace.
    pub namespace: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IgnoreRule {
    /// The API group to match. Use `""` for the core group. Default: any group.
    pub group: Option<String>,
    /// The kind to match. Default: any kind.
    pub kind: Option<String>,
    /// The object name to match. Default: any name.
    pub name: Option<String>,
    /// The fields to ignore, as JSON Pointers such as `/spec/replicas`. `*` matches every item of a list.
    #[schemars(length(min = 1, max = 64), inner(length(max = 512), pattern("^(/([^/~]|~[01])+)+$")))]
    pub paths: Vec<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HealthCheck {
    /// The API group of the objects to check. Default: the core group.
    pub group: Option<String>,
    /// The kind of the objects to check.
    pub kind: String,
    /// The object name to match. Default: any name.
    pub name: Option<String>,
    /// The namespace to match. Default: any namespace.
    pub namespace: Option<String>,
    /// A CEL expression that is true when the object, `self`, is healthy. If the expression reads a field
    /// that does not exist yet, the object is not healthy.
    #[schemars(length(min = 1, max = 1024))]
    pub ready: String,
    /// A CEL expression that is true when the object, `self`, has failed. It is evaluated before `ready`.
    #[schemars(length(min = 1, max = 1024))]
    pub failed: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Orphan,
    Confirm,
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

impl HasConditions for ManagedManifest {
    fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}
