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
mod git;
mod helm;
pub mod manifest;
mod notify;
mod output;
mod overrides;
mod patterns;
mod placeholders;
pub mod reference;
mod remote;
mod removal;
mod resource;
pub mod rollout;
mod selector;
mod share;
mod target;
mod window;

use kube::Resource;

pub use self::{
    amount::Amount,
    auth::{Auth, ServiceAccount},
    condition::{
        APPLIED, Blocker, Condition, DEGRADED, HasConditions, Nature, READY, Rank, Readiness, Reason, SHARED,
        STALLED, counted, printable, root_cause, some_of,
    },
    delivery::{
        DeliveredContent, Delivery, DeliverySpec, DeliveryStatus, NotReadyObject, TargetVariables,
        UnknownHealth,
    },
    generator::{
        FIELD_MANAGER, GENERATOR_LABEL, TargetGenerator, TargetGeneratorStatus, TargetTemplate,
        VARIABLE_PREFIX,
    },
    git::{GitReference, GitSource},
    helm::{
        CrdPolicy, DEFAULT_INTERVAL, DEFAULT_VALUES_KEY, DataRef, HelmSpec, HookEvent, HookPolicy,
        HookProgress, RENDER_ANNOTATION, ReleaseStatus, ResolvedRange,
    },
    manifest::{
        AdoptionPolicy, ConflictPolicy, DeletionPolicy, Dependency, DriftPolicy, HealthCheck,
        ManagedManifest, ManagedManifestSpec, PatchTarget,
        nulls::without_nulls,
        source::{DecryptSpec, KeyRef, ObjectRef, Source, SourceVersion, VariableSource},
        status::{ManagedManifestStatus, SourceStatus, SourceType, TargetCounts, TargetState},
    },
    notify::{Notification, NotificationStatus, NotificationType, Receiver},
    output::{OUTPUT_ANNOTATION, OutputRef, OutputSpec},
    overrides::Override,
    patterns::{is_namespace_name, is_resource_name},
    remote::{Address, Part, PartKind, Remote, without_secrets},
    removal::{APPROVE_REMOVAL_ANNOTATION, Departures, HeldRemoval, RemovalLimit},
    resource::{FINALIZER, Key, LAST_APPLIED_ANNOTATION, Lifecycle, Namespaced, RECONCILE_ANNOTATION},
    rollout::{
        APPROVE_ANNOTATION, FailurePolicy, Outcome, RevisionRecord, RolloutSpec, RolloutStatus, StageState,
        StageStatus, TakenRevision, UNDO_ANNOTATION,
    },
    selector::{Selector, check_labels},
    share::SharedFrom,
    target::{ClusterTarget, ClusterTargetSpec, ClusterTargetStatus, CredentialsRef, LooseKeys, Origin},
    window::Closed,
};

impl<K: Resource> Lifecycle for K {}
