//! Whether an object that is no longer wanted is deleted. `docs/deletion.md` says it in words.

use std::time::Duration;

use super::inventory::Entry;
use crate::{
    api::manifest::{DeletionPolicy, ManagedManifestSpec},
    object::{DELETION_POLICY_ANNOTATION, Live, Manager, ObjectId, Origin, Stage},
};

/// How long an object stays after it stops being wanted, so that another manifest can claim it.
pub const GRACE: Duration = Duration::from_secs(5);

// Why an object is kept.
pub const ORPHAN_POLICY: &str = "spec.deletionPolicy is Orphan";
pub const HELD: &str = "another manifest holds it";

/// The setting that keeps an object which leaves its manifest, if the manifest has one.
pub fn kept_on_prune(spec: &ManagedManifestSpec) -> Option<&'static str> {
    (spec.prune == Some(false)).then_some("spec.prune is false")
}

/// The setting that keeps all objects when the manifest leaves a target, if it has one.
pub fn kept_on_leaving(spec: &ManagedManifestSpec) -> Option<&'static str> {
    (spec.deletion_policy == Some(DeletionPolicy::Orphan)).then_some(ORPHAN_POLICY)
}

/// Another Delivery's interest in an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    None,
    /// That manifest wants it, and has not applied it yet.
    Wanted(String),
    /// Another manifest has applied it, and will remove it in its turn.
    Held,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Removal {
    /// It is not ours, so it is not touched.
    Forget,
    Delete,
    /// Wait for that manifest to apply it, so that it is in some inventory at all times.
    AwaitHeir(String),
    /// Drop the fields that only we set, and leave the object to the other manifests.
    Withdraw,
    /// Drop our ownership, and leave the values.
    Keep {
        why: &'static str,
        /// False while another manifest has an interest: the label describes the object.
        unlabel: bool,
    },
}

pub struct Case<'a> {
    pub id: &'a ObjectId,
    pub entry: &'a Entry,
    pub live: &'a Live,
    pub manager: &'a Manager,
    pub claim: Claim,
    /// The manifest's setting that keeps its objects, if it has one.
    pub kept_by: Option<&'static str>,
    /// Whether there is time to wait for an heir.
    pub patient: bool,
}

pub fn decide(case: Case<'_>) -> Removal {
    let Case { id, entry, live, manager, claim, kept_by, patient } = case;
    let is_ours = match &entry.uid {
        Some(uid) => uid == live.uid(),
        None => live.owner(manager).is_some(),
    };
    if !is_ours {
        return Removal::Forget;
    }
    let why =
        kept_by.or(entry.orphan.then_some(ANNOTATED)).or_else(|| protection(id, live, origin(entry, live)));
    match (why, claim) {
        (None, Claim::None) => Removal::Delete,
        (None, Claim::Held) => Removal::Withdraw,
        (None, Claim::Wanted(heir)) if patient => Removal::AwaitHeir(heir),
        (why, claim) => {
            Removal::Keep { why: why.unwrap_or("another manifest wants it"), unlabel: claim == Claim::None }
        }
    }
}

/// The label decides. If somebody removed it from the very object that we applied, our record does.
pub fn origin(entry: &Entry, live: &Live) -> Origin {
    let recorded = entry.origin.filter(|_| entry.uid.as_deref() == Some(live.uid()));
    live.origin().or(recorded).unwrap_or(Origin::Adopted)
}

pub const ANNOTATED: &str = "it is annotated whenready.dev/deletion-policy: Orphan";

/// Why this object must not be deleted, whatever its manifest says.
pub fn protection(id: &ObjectId, live: &Live, origin: Origin) -> Option<&'static str> {
    match live.annotation(DELETION_POLICY_ANNOTATION) {
        _ if origin == Origin::Adopted => Some("it existed before"),
        Some("Delete") => None,
        Some(_) => Some(ANNOTATED),
        None => id
            .holds_data()
            .then_some("its kind holds data, and it is not annotated whenready.dev/deletion-policy: Delete"),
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
/// It holds the definitions. If workloads are going too, one of them may be its controller, so then
/// it holds all that a controller needs. Any other object that is stuck holds nothing.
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
        let has = |word: &str| words.split(' ').any(|own| own == word);
        let first = |choices: &[&'static str]| choices.iter().copied().find(|word| has(word));
        let manager = Manager::new("a", "b", "c");
        let live = Live::of(json!({"metadata": {
            "uid": if has("replaced") { "2" } else { "1" },
            "labels": {"whenready.dev/managed": first(&["adopted", "unlabelled"]).unwrap_or("created")},
            "annotations": {"whenready.dev/deletion-policy": first(&["Delete", "Orphan", "typo"])},
            "managedFields": [{"manager": if has("foreign") { "x" } else { manager.as_str() }, "operation": "Apply"}],
        }}));
        let uid = (!has("unconfirmed")).then(|| "1".to_owned());
        decide(Case {
            id: &ObjectId::new(
                "",
                first(&["Namespace", "PersistentVolumeClaim"]).unwrap_or("ConfigMap"),
                "",
                "a",
            ),
            entry: &Entry { uid, origin: Some(Origin::Created), orphan: has("noted"), ..Entry::default() },
            live: &live,
            manager: &manager,
            claim: match first(&["held", "wanted"]) {
                Some("held") => Claim::Held,
                Some(_) => Claim::Wanted("b".into()),
                None => Claim::None,
            },
            kept_by: first(&["policy"]),
            patient: !has("hurried"),
        })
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
            assert!(matches!(removal(case), Removal::Keep { unlabel: true, .. }), "{case}");
        }
    }

    #[test]
    fn a_claimed_object_goes_to_its_claimant_with_its_label() {
        assert_eq!(removal("held"), Removal::Withdraw);
        assert_eq!(removal("wanted"), Removal::AwaitHeir("b".into()));
        for case in ["wanted hurried", "held adopted", "wanted policy"] {
            assert!(matches!(removal(case), Removal::Keep { unlabel: false, .. }), "{case}");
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
}
