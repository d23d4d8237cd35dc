//! What happens when a Delivery is deleted. Its objects are removed only if its manifest is going too.

use std::fmt;

use crate::{
    api::{Blocker, DeletionPolicy, Key, ManagedManifestSpec, Reason},
    engine::KeepReason,
};

/// Why objects are left on a target without being touched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LeaveReason {
    CrdsDeleted,
    ManifestGone,
    CascadeOrphan,
    ManifestSuspended,
    TargetSuspended,
    OrphanPolicy,
    NotConfirmed,
    /// The ClusterTarget was deleted while a selector still matched it, which unregisters the cluster.
    TargetUnregistered,
    /// The objects were to be removed, but the ClusterTarget is gone.
    TargetGone,
    /// The management cluster gave this error until the deletion timeout ran out.
    CauseUnknown(String),
    /// This was in the way when the deletion timeout ran out.
    TimedOut(String),
}

impl LeaveReason {
    /// Whether the objects should have been removed, so that somebody has to be warned.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::TargetGone | Self::CauseUnknown(_) | Self::TimedOut(_))
    }
}

impl fmt::Display for LeaveReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CrdsDeleted => f.write_str("whenready's CRDs are being deleted"),
            Self::ManifestGone => f.write_str("its ManagedManifest is gone"),
            Self::CascadeOrphan => f.write_str("the ManagedManifest was deleted with --cascade=orphan"),
            Self::ManifestSuspended => f.write_str("the ManagedManifest is suspended"),
            Self::TargetSuspended => f.write_str("the ClusterTarget is suspended"),
            Self::OrphanPolicy => KeepReason::OrphanPolicy.fmt(f),
            Self::NotConfirmed => f.write_str("spec.deletionPolicy is Confirm, and nobody approved the deletion within spec.deletionTimeout"),
Self::TargetUnregistered | Self::TargetGone => f.write_str("its ClusterTarget is gone"),
            Self::CauseUnknown(error) => write!(f, "it is unclear why its Delivery was deleted: {error}"),
            Self::TimedOut(obstacle) => write!(f, "spec.deletionTimeout expired: {obstacle}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ManifestState {
    Gone,
    /// Neither it nor its namespace is being deleted.
    Staying,
    Deleting,
    /// It is being deleted, and the garbage collector was told to leave what it owns.
    DeletingWithoutCascade,
}

/// Why a Delivery is being deleted.
#[derive(Debug, PartialEq, Eq)]
pub enum DeletionCause {
    /// Its manifest or its namespace is being deleted, so the deletion policy applies.
    ManifestDeleted,
    /// It alone was deleted, so a new Delivery inherits its inventory.
    DeliveryDeleted,
    /// Nothing says that the objects should go.
    Leave(LeaveReason),
}

/// Deleting whenready's CRDs deletes every manifest, and must not clean every cluster.
pub fn deletion_cause(manifest: ManifestState, crds_are_deleting: bool) -> DeletionCause {
    if crds_are_deleting {
        return DeletionCause::Leave(LeaveReason::CrdsDeleted);
    }
    match manifest {
        ManifestState::Gone => DeletionCause::Leave(LeaveReason::ManifestGone),
        ManifestState::Staying => DeletionCause::DeliveryDeleted,
        ManifestState::Deleting => DeletionCause::ManifestDeleted,
        ManifestState::DeletingWithoutCascade => DeletionCause::Leave(LeaveReason::CascadeOrphan),
    }
}

/// `C` is a connection to the cluster.
#[derive(Clone, Debug)]
pub enum TargetAccess<C> {
    Gone,
    Suspended,
    /// The first attempt to connect is under way.
    Connecting,
    Connected(C),
    /// `fallback` is an earlier connection, which may still work for cleaning up.
    Disconnected {
        blocker: Blocker,
        fallback: Option<C>,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub enum TeardownStep<C> {
    Leave(LeaveReason),
    /// Wait for the cluster, and report this if there is something to report.
    Wait(Option<Blocker>),
    Remove(C),
}

/// The next step for a Delivery whose manifest is being deleted.
pub fn next_step<C>(spec: &ManagedManifestSpec, target: TargetAccess<C>) -> TeardownStep<C> {
    if spec.suspended() {
        return TeardownStep::Leave(LeaveReason::ManifestSuspended);
    }
    let orphans = spec.deletion_policy == Some(DeletionPolicy::Orphan);
    match target {
        TargetAccess::Suspended => TeardownStep::Leave(LeaveReason::TargetSuspended),
        TargetAccess::Connecting => TeardownStep::Wait(None),
        TargetAccess::Connected(cluster) => TeardownStep::Remove(cluster),
        // After a mismatch, the earlier connection's address leads to another cluster too.
        TargetAccess::Disconnected { blocker, fallback: Some(cluster) }
            if blocker.reason != Reason::ClusterMismatch =>
        {
            TeardownStep::Remove(cluster)
        }
        TargetAccess::Gone | TargetAccess::Disconnected { .. } if orphans => {
            TeardownStep::Leave(LeaveReason::OrphanPolicy)
        }
        TargetAccess::Gone => TeardownStep::Leave(LeaveReason::TargetGone),
        TargetAccess::Disconnected { blocker, .. } => {
            let message = format!("waiting for the cluster: {}", blocker.message);
            TeardownStep::Wait(Some(Blocker::new(Reason::Deleting, message)))
        }
    }
}

pub fn awaiting_confirmation(manifest: &Key) -> Blocker {
    let Key { namespace, name } = manifest;
    let message = format!(
        "spec.deletionPolicy is Confirm; to remove the objects, run `whenready rollout approve {name} -n {namespace}`, \
         or they are left in place when spec.deletionTimeout ends"
    );
    Blocker::new(Reason::RemovalHeld, message)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{LeaveReason::*, TeardownStep::*, *};

    fn spec(fields: &Value) -> ManagedManifestSpec {
        serde_json::from_value(fields.clone()).unwrap()
    }

    #[test]
    fn only_a_manifest_that_is_deleted_on_purpose_takes_its_objects_with_it() {
        for (manifest, expected) in [
            (ManifestState::Deleting, DeletionCause::ManifestDeleted),
            (ManifestState::Staying, DeletionCause::DeliveryDeleted),
            (ManifestState::Gone, DeletionCause::Leave(ManifestGone)),
            (ManifestState::DeletingWithoutCascade, DeletionCause::Leave(CascadeOrphan)),
        ] {
            assert_eq!(deletion_cause(manifest, false), expected);
            assert_eq!(deletion_cause(manifest, true), DeletionCause::Leave(CrdsDeleted));
        }
    }

    #[test]
    fn each_state_of_the_target_has_its_step_under_each_policy() {
        let down =
            |reason, fallback| TargetAccess::Disconnected { blocker: Blocker::new(reason, "why"), fallback };
        let waits = || Wait(Some(Blocker::new(Reason::Deleting, "waiting for the cluster: why")));
        for (target, under_delete, under_orphan) in [
            (TargetAccess::Connected("present"), Remove("present"), Remove("present")),
            (TargetAccess::Connecting, Wait(None), Wait(None)),
            (TargetAccess::Suspended, Leave(TargetSuspended), Leave(TargetSuspended)),
            (TargetAccess::Gone, Leave(TargetGone), Leave(OrphanPolicy)),
            (down(Reason::Unreachable, None), waits(), Leave(OrphanPolicy)),
            (down(Reason::SecretNotFound, Some("earlier")), Remove("earlier"), Remove("earlier")),
            (down(Reason::ClusterMismatch, Some("earlier")), waits(), Leave(OrphanPolicy)),
        ] {
            let step = |fields| next_step(&spec(&fields), target.clone());
            assert_eq!(step(json!({})), under_delete, "{target:?}");
            assert_eq!(step(json!({"deletionPolicy": "Orphan"})), under_orphan, "{target:?}");
            assert_eq!(step(json!({"suspend": true})), Leave(ManifestSuspended), "{target:?}");
        }
    }
}
