//! Pruning: whether an object that is no longer wanted is deleted or kept, and in which order.
//!
//! `docs/deletion.md` gives the same rules in words.

use std::{fmt, time::Duration};

use super::{apply::adoption::origin, claim::Claim, inventory::entry::Entry};
use crate::{
    api::{DeletionPolicy, Key, ManagedManifestSpec},
    object::{
        DELETION_POLICY_ANNOTATION, Live, Manager, Mode, ObjectId, Origin, Owner, Stage, has_keep_policy,
        items,
    },
};

/// See [`may_come_back`].
const RECHECK_AFTER: Duration = Duration::from_secs(5);
/// How long a teardown waits for another manifest to take an object over.
const SUCCESSOR_TIMEOUT: Duration = Duration::from_secs(15);

/// Why an object that is no longer wanted stays on the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeepReason {
    PruneDisabled,
    OrphanPolicy,
    OrphanAnnotation,
    HelmAnnotation,
    Adopted,
    Patched,
    HoldsData,
    HeldByAnother,
    WantedByAnother,
}

impl fmt::Display for KeepReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PruneDisabled => "spec.prune is false",
            Self::OrphanPolicy => "spec.deletionPolicy is Orphan",
            Self::OrphanAnnotation => "it is annotated whenready.dev/deletion-policy: Orphan",
            Self::HelmAnnotation => "it is annotated helm.sh/resource-policy: keep",
            Self::Patched => "it was only patched",
            Self::Adopted => "it existed before",
            Self::HoldsData => {
                "its kind holds data, and it is not annotated whenready.dev/deletion-policy: Delete"
            }
            Self::HeldByAnother => "another manifest also manages it",
            Self::WantedByAnother => "another manifest includes it",
        })
    }
}

/// How the unwanted objects of one manifest are removed from one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemovalPolicy {
    /// The manifest's setting that keeps all of them, if it has one.
    pub keep_all: Option<KeepReason>,
    pub grace: Duration,
    /// When an object that [may come back](may_come_back) is looked at again after its deletion.
    pub recheck_after: Duration,
    /// Whether there is time to wait until a manifest that wants an object has applied it.
    pub awaits_successor: bool,
    /// Whether there is time to wait for the render of a chart that may turn out to have an object.
    pub awaits_renders: bool,
    /// Whether the deletion timeout is running, in which case no retry waits for long.
    pub has_deadline: bool,
}

impl RemovalPolicy {
    /// For objects that were taken out of the manifest.
    pub fn for_prune(spec: &ManagedManifestSpec, grace: Duration) -> Self {
        let keep_all = (spec.prune == Some(false)).then_some(KeepReason::PruneDisabled);
        Self {
            keep_all,
            grace,
            recheck_after: RECHECK_AFTER,
            awaits_successor: true,
            awaits_renders: true,
            has_deadline: false,
        }
    }

    /// For all objects, when the manifest no longer selects the target.
    pub fn for_leaving(spec: &ManagedManifestSpec, grace: Duration) -> Self {
        let orphans = spec.deletion_policy == Some(DeletionPolicy::Orphan);
        Self { keep_all: orphans.then_some(KeepReason::OrphanPolicy), ..Self::for_prune(spec, grace) }
    }

    /// For all objects, when the manifest is deleted. No wait takes more than half of the deletion timeout, so that there is
    /// time left to delete. `has_passed` tells whether the teardown has been running for some time.
    pub fn for_deletion(
        spec: &ManagedManifestSpec,
        grace: Duration,
        has_passed: impl Fn(Duration) -> bool,
    ) -> Self {
        let Self { keep_all, recheck_after, .. } = Self::for_leaving(spec, grace);
        let half = spec.deletion_timeout() / 2;
        Self {
            keep_all,
            grace: if keep_all.is_some() { Duration::ZERO } else { grace.min(half) },
            recheck_after: recheck_after.min(half / 2),
            awaits_successor: !has_passed(SUCCESSOR_TIMEOUT.min(half)),
            awaits_renders: !has_passed(half),
            has_deadline: true,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Removal {
    /// It is not ours, so it is not touched.
    Forget,
    Delete,
    /// Wait until that manifest has applied it, so that it is in some inventory at all times.
    AwaitSuccessor(Key),
    /// Drop the fields that only we set, and leave the object to the other manifests.
    Withdraw,
    /// Drop our ownership, and leave the values.
    Keep {
        reason: KeepReason,
        /// False while another manifest has a claim, because the label describes the object and not us.
        remove_label: bool,
    },
}

pub fn decide(
    id: &ObjectId,
    entry: &Entry,
    live: &Live,
    manager: &Manager,
    claim: Claim,
    policy: RemovalPolicy,
) -> Removal {
    let claim = claim.given_time(policy.awaits_renders);
    let is_ours = match &entry.uid {
        Some(uid) => uid == live.uid(),
        None => live.owner(manager).is_some(),
    };
    if !is_ours {
        let was_deletable =
            policy.keep_all.is_none() && !entry.orphan && entry.origin == Some(Origin::Created);
        let is_leftover = was_deletable && claim == Claim::None && is_recreated_by_aggregation(id, live);
        return if is_leftover { Removal::Delete } else { Removal::Forget };
    }
    match (policy.keep_all.or_else(|| protection(id, entry, live)), claim) {
        (None, Claim::None) => Removal::Delete,
        (None, Claim::Held) => Removal::Withdraw,
        (None, Claim::Wanted(successor)) if policy.awaits_successor => Removal::AwaitSuccessor(successor),
        (None, Claim::Undecided(other) | Claim::Unrendered(other)) => Removal::AwaitSuccessor(other),
        (reason, claim) => Removal::Keep {
            reason: reason.unwrap_or(KeepReason::WantedByAnother),
            remove_label: claim == Claim::None,
        },
    }
}

/// Whether the object may come back right after its deletion. The aggregation controller writes the rules
/// of a ClusterRole with an apply, which creates an empty role if it lands after the deletion.
pub fn may_come_back(id: &ObjectId, live: &Live) -> bool {
    is_cluster_role(id) && live.json()["aggregationRule"].is_object()
}

/// That controller never sets `aggregationRule`, so a role that nobody else has written is such an accident.
/// If no part was left, it has neither rules nor a field manager.
fn is_recreated_by_aggregation(id: &ObjectId, live: &Live) -> bool {
    let managers: Vec<_> = live.owners().map(Owner::name).collect();
    let is_blank = managers.is_empty() && items(&live.json()["rules"]).is_empty();
    is_cluster_role(id)
        && live.json()["aggregationRule"].is_null()
        && (is_blank || managers == ["clusterrole-aggregation-controller"])
}

/// Drops what [`decide`] does not need, because the content of an object may be large.
pub fn relevant_parts(id: &ObjectId, live: Live) -> Live {
    if is_cluster_role(id) { live } else { live.into_metadata() }
}

fn is_cluster_role(id: &ObjectId) -> bool {
    id.group_kind() == ("rbac.authorization.k8s.io", "ClusterRole")
}

/// Why this object must not be deleted, whether to prune it or to recreate it.
pub fn protection(id: &ObjectId, entry: &Entry, live: &Live) -> Option<KeepReason> {
    if has_keep_policy(live.json()) {
        return Some(KeepReason::HelmAnnotation);
    }
    if entry.mode == Mode::Patch {
        return Some(KeepReason::Patched);
    }
    if entry.orphan {
        let is_for_its_data = entry.mode == Mode::CreateOnly && id.holds_data();
        return Some(if is_for_its_data { KeepReason::HoldsData } else { KeepReason::OrphanAnnotation });
    }
    if origin(entry, live) == Origin::Adopted {
        return Some(KeepReason::Adopted);
    }
    match live.annotation(DELETION_POLICY_ANNOTATION) {
        Some("Delete") => None,
        Some(_) => Some(KeepReason::OrphanAnnotation),
        None => id.holds_data().then_some(KeepReason::HoldsData),
    }
}

/// Objects are removed in waves, lowest first: the stages in reverse, with custom resources ahead
/// of the workloads that finalize them.
pub fn wave(id: &ObjectId) -> u8 {
    match id.stage() {
        Stage::Interceptors => 0,
        Stage::Rest | Stage::Configuration if id.is_custom() => 1,
        Stage::Rest => 2,
        Stage::Configuration => 3,
        Stage::Definitions => 4,
    }
}

/// The custom resource that must be seen gone before `id` goes, out of those still to be removed.
///
/// A remaining custom resource blocks the deletion of CRDs and namespaces. If workloads are to be removed
/// too, one of them may be its controller, so it then blocks all later waves. No other object blocks any.
pub fn must_go_first<'a>(id: &ObjectId, remaining: &[&'a ObjectId]) -> Option<&'a ObjectId> {
    if wave(id) <= 1 {
        return None;
    }
    let custom = remaining.iter().find(|other| wave(other) == 1)?;
    (id.stage() == Stage::Definitions || remaining.iter().any(|other| other.is_workload())).then_some(*custom)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The words describe how the case differs from a ConfigMap that we created and nobody else wants.
    fn removal(words: &str) -> Removal {
        let has = |word: &str| words.split(' ').any(|given| given == word);
        let first = |choices: &[&'static str]| choices.iter().copied().find(|word| has(word));
        let manager = Manager::new("a", "b", "c");
        let live = Live::of(json!({"metadata": {
            "uid": if has("replaced") { "2" } else { "1" },
            "labels": {"whenready.dev/managed": first(&["adopted", "unlabelled"]).unwrap_or("created")},
            "annotations": {"whenready.dev/deletion-policy": first(&["Delete", "Orphan", "typo"])},
            "managedFields": [{"manager": if has("foreign") { "x" } else { manager.as_str() }, "operation": "Apply"}],
        }}));
        let uid = (!has("unconfirmed")).then(|| "1".to_owned());
        let kind = first(&["Namespace", "PersistentVolumeClaim"]).unwrap_or("ConfigMap");
        let entry = Entry { uid, origin: Some(Origin::Created), orphan: has("noted"), ..Entry::default() };
        let claim = match first(&["held", "wanted", "undecided"]) {
            Some("undecided") => Claim::Undecided(successor()),
            Some("held") => Claim::Held,
            Some(_) => Claim::Wanted(successor()),
            None => Claim::None,
        };
        let policy = RemovalPolicy {
            keep_all: has("policy").then_some(KeepReason::PruneDisabled),
            awaits_successor: !has("hurried"),
            ..RemovalPolicy::for_prune(&ManagedManifestSpec::default(), Duration::ZERO)
        };
        decide(&ObjectId::new("", kind, "", "a"), &entry, &live, &manager, claim, policy)
    }

    fn successor() -> Key {
        Key { namespace: "a".to_owned(), name: "b".to_owned() }
    }

    #[test]
    fn only_what_we_created_and_nobody_protects_is_deleted() {
        for case in ["", "unconfirmed", "unlabelled", "foreign", "Namespace Delete"] {
            assert_eq!(removal(case), Removal::Delete, "{case}");
        }
        for case in ["replaced", "unconfirmed foreign"] {
            assert_eq!(removal(case), Removal::Forget, "{case}");
        }
        let kept =
            ["adopted", "adopted Delete", "Orphan", "typo", "noted", "Namespace", "PersistentVolumeClaim"];
        for case in kept.into_iter().chain(["policy Delete", "unconfirmed unlabelled"]) {
            assert!(matches!(removal(case), Removal::Keep { remove_label: true, .. }), "{case}");
        }
    }

    #[test]
    fn a_role_with_another_uid_is_deleted_only_if_the_aggregation_controller_alone_made_it() {
        let removal = |kind, managers: &[&str], origin| {
            let owners: Vec<_> = managers.iter().map(|name| json!({"manager": name})).collect();
            let live = Live::of(json!({"metadata": {"uid": "2", "managedFields": owners}, "rules": [{}]}));
            let entry = Entry { uid: Some("1".to_owned()), origin: Some(origin), ..Entry::default() };
            let id = ObjectId::new("rbac.authorization.k8s.io", kind, "", "a");
            let policy = RemovalPolicy::for_prune(&ManagedManifestSpec::default(), Duration::ZERO);
            decide(&id, &entry, &live, &Manager::new("a", "b", "c"), Claim::None, policy)
        };
        let controller = "clusterrole-aggregation-controller";
        assert_eq!(removal("ClusterRole", &[controller], Origin::Created), Removal::Delete);
        assert_eq!(removal("ClusterRole", &[controller], Origin::Adopted), Removal::Forget);
        assert_eq!(removal("ClusterRole", &[controller, "kubectl"], Origin::Created), Removal::Forget);
        assert_eq!(removal("ClusterRole", &[], Origin::Created), Removal::Forget);
        assert_eq!(removal("Role", &[controller], Origin::Created), Removal::Forget);
    }

    #[test]
    fn a_claimed_object_goes_to_its_claimant_with_its_label() {
        assert_eq!(removal("held"), Removal::Withdraw);
        for case in ["wanted", "undecided", "undecided hurried"] {
            assert_eq!(removal(case), Removal::AwaitSuccessor(successor()), "{case}");
        }
        for case in ["wanted hurried", "held adopted", "wanted policy"] {
            assert!(matches!(removal(case), Removal::Keep { remove_label: false, .. }), "{case}");
        }
    }

    #[test]
    fn a_custom_resource_holds_only_what_may_be_needed_to_finalize_it() {
        let id = |group, kind| ObjectId::new(group, kind, "", "a");
        let (custom, workload, config) =
            (id("a.io", "Widget"), id("apps", "Deployment"), id("", "ConfigMap"));
        assert_eq!(must_go_first(&config, &[&custom, &workload, &config]), Some(&custom));
        assert_eq!(must_go_first(&config, &[&custom, &config]), None);
        assert_eq!(must_go_first(&id("", "Namespace"), &[&custom]), Some(&custom));
        assert_eq!(must_go_first(&config, &[&workload, &config]), None);
    }

    #[test]
    fn the_waits_of_a_teardown_fit_into_half_of_its_timeout() {
        for (fields, grace, successor, render) in [
            (json!({}), 5, 15, 60),
            (json!({"deletionTimeout": "4s"}), 2, 2, 2),
            (json!({"deletionPolicy": "Orphan"}), 0, 15, 60),
        ] {
            let spec = serde_json::from_value(fields).unwrap();
            let after = |seconds| {
                RemovalPolicy::for_deletion(&spec, Duration::from_secs(5), |time| {
                    Duration::from_secs(seconds) >= time
                })
            };
            let end_of = |waits: fn(RemovalPolicy) -> bool| (0..200).find(|seconds| !waits(after(*seconds)));
            assert_eq!(after(0).grace.as_secs(), grace);
            assert_eq!(end_of(|policy| policy.awaits_successor), Some(successor));
            assert_eq!(end_of(|policy| policy.awaits_renders), Some(render));
        }
    }
}
