//! TargetGenerator: makes a ClusterTarget for each Secret or Cluster API `Cluster` that matches.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{condition::Condition, selector::Selector, target::ClusterTargetSpec};

/// On a generated ClusterTarget, the name of its generator.
pub const GENERATOR_LABEL: &str = "whenready.dev/generator";
/// The field manager with which generators apply their targets.
pub const FIELD_MANAGER: &str = "whenready-generator";
/// An annotation on a source with this prefix becomes a variable of its target.
pub const VARIABLE_PREFIX: &str = "variables.whenready.dev/";

const ONE_SOURCE: &str = "set exactly one of secrets and clusterAPI";
const LONG_NAME: &str = "the name must have at most 63 characters, because it becomes a label";

/// Which objects become targets, and what those targets have in common.
#[derive(Clone, Debug, Default, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "whenready.dev",
    version = "v1alpha1",
    kind = "TargetGenerator",
    namespaced,
    category = "whenready",
    status = "TargetGeneratorStatus",
    doc = "Creates a ClusterTarget in its own namespace for each Secret or Cluster API `Cluster` that matches, and deletes it when that goes. No delivered object is removed then.",
    validation = Rule::new("self.metadata.name.size() <= 63").message(LONG_NAME),
    printcolumn(name = "Targets", type_ = "integer", json_path = ".status.targets")
)]
#[x_kube(validation = Rule::new("has(self.secrets) != has(self.clusterAPI)").message(ONE_SOURCE))]
#[serde(rename_all = "camelCase")]
pub struct TargetGeneratorSpec {
    /// Makes a target for each matching Secret, with the Secret's name. Set either this or `clusterAPI`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secrets: Option<SourceSelection>,
    /// Makes a target for each matching Cluster API `Cluster`, with its name and the Secret `NAME-kubeconfig`.
    /// Cluster API need not be installed yet.
    #[serde(default, rename = "clusterAPI", skip_serializing_if = "Option::is_none")]
    pub cluster_api: Option<SourceSelection>,
    /// Looks in the namespaces with these labels instead of this one, and names the targets `NAMESPACE.NAME`.
    /// The operator's `--fleet-namespaces` must list this namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<Selector>,
    /// What every generated target gets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<TargetTemplate>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SourceSelection {
    /// The labels that a source must have. `{}` selects all.
    pub selector: Selector,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TargetTemplate {
    /// Labels for the targets. They win over the source's own labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Any field of a ClusterTarget's spec except `local`, `secretRef.name` and `secretRef.namespace`. A source's
    /// annotations `variables.whenready.dev/NAME` win over `variables`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec: Option<ClusterTargetSpec>,
}

/// What the operator last did for the generator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetGeneratorStatus {
    /// `Ready` is true while every source has its target. It says nothing about the clusters themselves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The `metadata.generation` that this status refers to. -1 until the operator has looked.
    #[serde(default)]
    pub observed_generation: i64,
    /// How many ClusterTargets it has generated.
    #[serde(default)]
    pub targets: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceKind {
    Secret,
    Cluster,
}

impl TargetGenerator {
    /// Repeats the CRD's rules, for files that no API server has checked.
    pub fn source(&self) -> Result<(SourceKind, &Selector), &'static str> {
        match (&self.spec.secrets, &self.spec.cluster_api) {
            _ if self.metadata.name.as_ref().is_some_and(|name| name.len() > 63) => Err(LONG_NAME),
            (Some(secrets), None) => Ok((SourceKind::Secret, &secrets.selector)),
            (None, Some(clusters)) => Ok((SourceKind::Cluster, &clusters.selector)),
            _ => Err(ONE_SOURCE),
        }
    }
}
