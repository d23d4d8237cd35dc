//! The four kinds of `whenready.dev/v1alpha1`.
//!
//! Doc comments on their fields become `kubectl explain` and `docs/api.md`, so they speak to users.

#![expect(clippy::duplicated_attributes, reason = "printer columns repeat their type")]
#![allow(clippy::struct_field_names, reason = "they are the names in the API")]

mod amount;
pub mod auth;
pub mod condition;
pub mod crd;
mod delivery;
pub mod generator;
mod helm;
pub mod manifest;
mod output;
pub mod reference;
pub mod remote;
mod removal;
pub mod rollout;
pub mod selector;
mod target;

use std::{fmt, sync::LazyLock, time::Duration};

use kube::{Resource, ResourceExt};
use regex::Regex;

pub use self::{
    amount::Amount,
    auth::{Auth, ServiceAccount},
    condition::{APPLIED, Blocker, Condition, DEGRADED, Nature, READY, Rank, Readiness, Reason, STALLED},
    delivery::{DeliveredContent, Delivery, DeliverySpec, DeliveryStatus, NotReadyObject},
    generator::{
        FIELD_MANAGER, GENERATOR_LABEL, TargetGenerator, TargetGeneratorStatus, TargetTemplate,
        VARIABLE_PREFIX,
    },
    helm::{
        CrdPolicy, DEFAULT_INTERVAL, DataRef, HelmSpec, HookEvent, HookPolicy, HookProgress,
        RENDER_ANNOTATION, ReleaseStatus, ResolvedRange,
    },
    manifest::{
        AdoptionPolicy, ConflictPolicy, DeletionPolicy, DriftPolicy, HealthCheck, ManagedManifest,
        ManagedManifestSpec, ObjectRef, PatchTarget,
        source::{Source, SourceVersion, VariableSource},
        status::{ManagedManifestStatus, SourceStatus, SourceType, TargetCounts, TargetState},
    },
    output::{OUTPUT_ANNOTATION, OutputRef, OutputSpec},
    remote::{Address, Remote},
    removal::{APPROVE_REMOVAL_ANNOTATION, Departures, HeldRemoval, RemovalLimit},
    rollout::{
        APPROVE_ANNOTATION, FailurePolicy, Outcome, RevisionRecord, RolloutSpec, RolloutStatus, StageState,
        StageStatus, TakenRevision, UNDO_ANNOTATION,
    },
    selector::Selector,
    target::{ClusterTarget, ClusterTargetSpec, ClusterTargetStatus, CredentialsRef, LooseKeys, Origin},
};

/// Holds a ClusterTarget, a ManagedManifest or a Delivery until the operator has finished with it.
pub const FINALIZER: &str = "whenready.dev/finalizer";

/// Changing this annotation on a manifest or a target forces a full pass.
pub const RECONCILE_ANNOTATION: &str = "whenready.dev/reconcile";

/// Where `kubectl apply` keeps the file that it has applied.
pub const LAST_APPLIED_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Names a resource of the management cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn of(resource: &impl Resource) -> Self {
        Self { namespace: resource.namespace().unwrap_or_default(), name: resource.name_any() }
    }

    /// Follows a reference within its namespace.
    pub fn sibling(&self, name: &str) -> Self {
        Self { namespace: self.namespace.clone(), name: name.to_owned() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Questions that the controllers ask of any resource's metadata.
pub trait Lifecycle: Resource + Sized {
    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers().iter().any(|finalizer| finalizer == name)
    }

    fn generation(&self) -> i64 {
        self.meta().generation.unwrap_or_default()
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations().get(name).map(String::as_str)
    }

    fn reconcile_request(&self) -> &str {
        self.annotation(RECONCILE_ANNOTATION).unwrap_or_default()
    }
}

impl<K: Resource> Lifecycle for K {}

/// Whether it is a DNS subdomain, as the name of most resources must be.
pub fn is_resource_name(text: &str) -> bool {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(NAME_PATTERN).ok());
    text.len() <= 253 && PATTERN.as_ref().is_some_and(|pattern| pattern.is_match(text))
}

/// A name of another resource: a DNS subdomain, so that it is safe in a URL.
const NAME_PATTERN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
const NAMESPACE_PATTERN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const DURATION_PATTERN: &str = r"^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$";
const SHA256_PATTERN: &str = "^[0-9a-fA-F]{64}$";
const DATA_KEY_PATTERN: &str = r"^[-._a-zA-Z0-9]+$";

fn duration_or(text: Option<&str>, default: Duration) -> Duration {
    text.and_then(|text| text.parse::<kube::core::Duration>().ok()).map_or(default, Duration::from)
}
