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
pub mod patterns;
pub mod reference;
pub mod remote;
mod removal;
mod resource;
pub mod rollout;
pub mod selector;
mod target;

use kube::Resource;

pub use self::{
    amount::Amount,
    auth::{Auth, ServiceAccount},
    condition::{
        APPLIED, Blocker, Condition, DEGRADED, HasConditions, Nature, READY, Rank, Readiness, Reason, STALLED,
    },
    delivery::{DeliveredContent, Delivery, DeliverySpec, DeliveryStatus, NotReadyObject},
    generator::{
        FIELD_MANAGER, GENERATOR_LABEL, TargetGenerator, TargetGeneratorStatus, TargetTemplate,
        VARIABLE_PREFIX,
    },
    helm::{
        CrdPolicy, DEFAULT_INTERVAL, DEFAULT_VALUES_KEY, DataRef, HelmSpec, HookEvent, HookPolicy,
        HookProgress, RENDER_ANNOTATION, ReleaseStatus, ResolvedRange,
    },
    manifest::{
        AdoptionPolicy, ConflictPolicy, DeletionPolicy, DriftPolicy, HealthCheck, ManagedManifest,
        ManagedManifestSpec, PatchTarget,
        source::{KeyRef, ObjectRef, Source, SourceVersion, VariableSource},
        status::{ManagedManifestStatus, SourceStatus, SourceType, TargetCounts, TargetState},
    },
    output::{OUTPUT_ANNOTATION, OutputRef, OutputSpec},
    remote::{Address, Remote},
    removal::{APPROVE_REMOVAL_ANNOTATION, Departures, HeldRemoval, RemovalLimit},
    resource::{Key, Lifecycle},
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

impl<K: Resource> Lifecycle for K {}
