//! How one object is applied: whether it is created or adopted, and what follows a refusal.
//!
//! Every apply states what it takes the live object to be, and the API server refuses it if that is
//! wrong. So an object that somebody else created is never mistaken for one of ours.

use serde_json::Value;

use super::yielding;
use crate::{
    api::{AdoptionPolicy, ConflictPolicy, DriftPolicy, ManagedManifestSpec},
    engine::inventory::entry::Entry,
    object::{Desired, KEPT_BY_ANNOTATION, Live, Manager, Mode, Origin},
    target::{Observed, Refusal},
};

/// The settings of a manifest that decide how its objects are applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ApplyPolicy {
    pub drift: DriftPolicy,
    pub conflict: ConflictPolicy,
    pub adoption: AdoptionPolicy,
    /// Whether even a first adoption may change a value that somebody else set. The manifest has to ask for that.
    pub adopts_by_force: bool,
}

impl ApplyPolicy {
    pub fn of(spec: &ManagedManifestSpec) -> Self {
        Self {
            drift: spec.drift_policy.unwrap_or_default(),
            conflict: spec.conflict_policy.unwrap_or_default(),
            adoption: spec.adoption_policy.unwrap_or_default(),
            adopts_by_force: spec.conflict_policy == Some(ConflictPolicy::Force)
                || spec.adoption_policy == Some(AdoptionPolicy::TakeOver),
        }
    }

    #[must_use]
    pub fn for_object(self, object: &Desired) -> Self {
        Self {
            adoption: if object.may_be_taken_over { self.adoption } else { AdoptionPolicy::Merge },
            adopts_by_force: self.adopts_by_force || object.mode == Mode::Patch,
            ..self
        }
    }

    /// Whether the values that others have set must stay, because an apply would adopt `live` only now.
    pub fn protects_adopted_values(self, entry: &Entry, live: &Live, manager: &Manager) -> bool {
        !self.adopts_by_force
            && origin(entry, live) == Origin::Adopted
            && entry.uid.as_deref() != Some(live.uid())
            && live.owner(manager).is_none()
            && !was_kept_by(live, manager)
    }

    /// Whether an object of this origin becomes ours, with the fields of the tool that created it.
    pub fn takes_over(self, origin: Origin) -> bool {
        origin == Origin::Adopted && self.adoption == AdoptionPolicy::TakeOver
    }
}

/// Like Helm, a manifest takes back an object that it has kept, unless somebody else has begun to manage that. A Secret
/// stays protected, because it may have been kept for its generated password.
fn was_kept_by(live: &Live, manager: &Manager) -> bool {
    live.annotation(KEPT_BY_ANNOTATION) == Some(manager.as_str())
        && live.owners().next().is_none()
        && live.json()["kind"] != "Secret"
}

/// Whether whenready created a live object or adopts it.
///
/// The label decides. If somebody removed it from the very object that we applied, our record does.
/// Any other object existed before us.
pub fn origin(entry: &Entry, live: &Live) -> Origin {
    let recorded = recorded_origin(entry).filter(|_| entry.uid.as_deref() == Some(live.uid()));
    live.origin().or(recorded).unwrap_or(Origin::Adopted)
}

/// A patch never restores the label `created`, because the manifest that removed it meant the object to stay.
fn recorded_origin(entry: &Entry) -> Option<Origin> {
    entry.origin.filter(|_| entry.mode != Mode::Patch)
}

/// What the next apply takes the live object to be.
pub enum Assumption {
    /// There is none, though nobody has looked. This makes a first delivery one request.
    New,
    /// It is the object that a watch last showed.
    Watched { uid: String, origin: Origin },
    /// It has not changed since a watch showed it, and no other manifest had fields in it then.
    Unshared { uid: String, resource_version: String, origin: Origin },
    /// A read found none.
    NotFound,
    /// A read found none, and the server does not accept the precondition that says so.
    NotFoundUnguarded,
    /// It is what a read returned.
    Read(Live),
    /// It was read, and the fields that made the apply invalid are now ours to drop.
    BlockingFieldsClaimed(Live),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// Read the live object, and apply again without force.
    Read,
    Force,
    /// Apply by force, unless the conflict policy or another manifest forbids it.
    ForceIfUncontested,
    /// Apply again, without the resource version and without force.
    DropPrecondition,
    /// Claim the live fields that may have made the object invalid. If there are none, go on to `Recreate`.
    ClaimBlockingFields,
    /// Delete and create the object, if it asks for that and only an immutable field is in the way.
    Recreate,
    GiveUp,
}

impl Assumption {
    /// The assumption for a first try. `None` if the object has to be read first.
    ///
    /// A repair takes fields back from whoever changed them, so without force it would only be refused. It
    /// starts with force if the watch shows that no other manifest can lose a field by that.
    pub fn initial(
        object: &Desired,
        entry: &Entry,
        observed: Option<&Observed>,
        manager: &Manager,
        policy: ApplyPolicy,
        is_repair: bool,
    ) -> Option<Self> {
        let Some(observed) = observed else { return object.mode.creates().then_some(Self::New) };
        let origin = observed.origin.or(recorded_origin(entry))?;
        let needs_content =
            object.leaves_fields_to_others() || policy.takes_over(origin) || observed.deleting;
        let may_be_first_adoption = origin == Origin::Adopted && entry.uid.as_ref() != Some(&observed.uid);
        if needs_content || may_be_first_adoption || object.mode == Mode::CreateOnly {
            return None;
        }
        let uid = observed.uid.clone();
        let may_force = policy.conflict == ConflictPolicy::Force && !observed.has_other_manifest(manager);
        Some(if is_repair && may_force && !observed.resource_version.is_empty() {
            Self::Unshared { uid, resource_version: observed.resource_version.to_string(), origin }
        } else {
            Self::Watched { uid, origin }
        })
    }

    /// Whether it rules out a conflict that force must not settle.
    pub fn allows_force(&self) -> bool {
        matches!(self, Self::Unshared { .. })
    }

    /// What is left of it after [`Remedy::DropPrecondition`].
    #[must_use]
    pub fn without_precondition(self) -> Self {
        match self {
            Self::Unshared { uid, origin, .. } => Self::Watched { uid, origin },
            Self::NotFound => Self::NotFoundUnguarded,
            other => other,
        }
    }

    pub fn live(&self) -> Option<&Live> {
        match self {
            Self::Read(live) | Self::BlockingFieldsClaimed(live) => Some(live),
            _ => None,
        }
    }

    /// What to send. Its label records whether the object was created or adopted.
    pub fn body(&self, object: &Desired, entry: &Entry, manager: &Manager, policy: ApplyPolicy) -> Value {
        match self {
            Self::New | Self::NotFound | Self::NotFoundUnguarded => object.body(Origin::Created),
            Self::Watched { origin, .. } | Self::Unshared { origin, .. } => object.body(*origin),
            Self::Read(live) | Self::BlockingFieldsClaimed(live) => {
                let found = origin(entry, live);
                let mut body = object.body(if policy.takes_over(found) { Origin::Created } else { found });
                yielding::leave_to_others(&mut body, object, live, manager);
                body
            }
        }
    }

    pub fn remedy(&self, refusal: Refusal, policy: ApplyPolicy) -> Remedy {
        use Refusal::{ConflictWithManifest, ConflictWithOthers, Invalid, Other, Outdated, ResourceVersion};
        match (self, refusal) {
            (_, Other) => Remedy::GiveUp,
            (Self::Watched { .. }, ConflictWithOthers) if policy.conflict == ConflictPolicy::Force => {
                Remedy::Force
            }
            (Self::Unshared { .. }, Outdated)
            | (Self::NotFound, ResourceVersion | Invalid { mentions_resource_version: true }) => {
                Remedy::DropPrecondition
            }
            (_, Outdated) | (Self::New | Self::Watched { .. } | Self::Unshared { .. }, _) => Remedy::Read,
            (Self::Read(_) | Self::BlockingFieldsClaimed(_), ConflictWithOthers | ConflictWithManifest) => {
                Remedy::ForceIfUncontested
            }
            (Self::Read(_), Invalid { .. }) => Remedy::ClaimBlockingFields,
            (Self::BlockingFieldsClaimed(_), Invalid { .. }) => Remedy::Recreate,
            _ => Remedy::GiveUp,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manifest::tests::objects;

    fn live(label: Option<&str>) -> Live {
        Live::of(json!({"metadata": {"uid": "1", "labels": {"whenready.dev/managed": label}}}))
    }

    #[test]
    fn an_object_that_existed_is_adopted_unless_it_is_ours_or_is_taken_over() {
        let objects = objects(json!({"yaml": "{apiVersion: v1, kind: A, metadata: {name: a}}"}));
        let object = objects.iter().next().unwrap();
        for (assumption, recorded_uid, adoption, expected) in [
            (Assumption::New, None, AdoptionPolicy::Merge, "created"),
            (Assumption::NotFound, None, AdoptionPolicy::Merge, "created"),
            (Assumption::Read(live(None)), None, AdoptionPolicy::Merge, "adopted"),
            (Assumption::Read(live(None)), None, AdoptionPolicy::TakeOver, "created"),
            (Assumption::Read(live(Some("created"))), None, AdoptionPolicy::Merge, "created"),
            (Assumption::Read(live(Some("adopted"))), Some("1"), AdoptionPolicy::Merge, "adopted"),
            (Assumption::Read(live(None)), Some("1"), AdoptionPolicy::Merge, "created"),
            (Assumption::Read(live(None)), Some("2"), AdoptionPolicy::Merge, "adopted"),
        ] {
            let entry = Entry {
                uid: recorded_uid.map(str::to_owned),
                origin: Some(Origin::Created),
                ..Entry::default()
            };
            let policy = ApplyPolicy { adoption, ..ApplyPolicy::default() };
            let body = assumption.body(object, &entry, &Manager::new("a", "b", "c"), policy);
            assert_eq!(
                body["metadata"]["labels"]["whenready.dev/managed"], expected,
                "{recorded_uid:?} {adoption:?}"
            );
        }
    }

    #[test]
    fn only_a_first_adoption_protects_the_values_of_others() {
        let ours = Manager::new("a", "b", "c");
        for (spec, label, recorded_uid, manager, expected) in [
            (json!({}), None, None, "eks", true),
            (json!({}), None, Some("replaced"), "eks", true),
            (json!({}), Some("adopted"), None, "whenready/another", true),
            (json!({}), Some("adopted"), None, ours.as_str(), false),
            (json!({}), Some("created"), None, "whenready/another", false),
            (json!({}), None, Some("1"), "eks", false),
            (json!({"conflictPolicy": "Force"}), None, None, "eks", false),
            (json!({"adoptionPolicy": "TakeOver"}), None, None, "eks", false),
        ] {
            let policy = ApplyPolicy::of(&serde_json::from_value(spec.clone()).unwrap());
            let entry = Entry { uid: recorded_uid.map(str::to_owned), ..Entry::default() };
            let owners = json!([{"manager": manager, "operation": "Apply"}]);
            let live = live(label).patched(&json!({"metadata": {"managedFields": owners}}));
            let protects = policy.protects_adopted_values(&entry, &live, &ours);
            assert_eq!(protects, expected, "{spec} {label:?} {recorded_uid:?} {manager}");
        }
    }

    #[test]
    fn only_a_repair_of_an_object_without_another_manifest_starts_with_force() {
        let objects = objects(json!({"yaml": "{apiVersion: v1, kind: A, metadata: {name: a}}"}));
        let [ours, other] = ["ours", "other"].map(|name| Manager::new("a", name, "c"));
        for (managers, conflict, is_repair, expected) in [
            (vec![ours.as_str(), "kubectl"], ConflictPolicy::Force, true, true),
            (vec!["kubectl"], ConflictPolicy::Force, true, true),
            (vec![ours.as_str(), "kubectl"], ConflictPolicy::Force, false, false),
            (vec![ours.as_str(), "kubectl"], ConflictPolicy::Fail, true, false),
            (vec![ours.as_str(), other.as_str()], ConflictPolicy::Force, true, false),
            (vec![other.as_str()], ConflictPolicy::Force, true, false),
        ] {
            let owners = managers.iter().map(|name| json!({"manager": name, "operation": "Apply"}));
            let live = Live::of(json!({"metadata": {
                "uid": "1",
                "resourceVersion": "7",
                "labels": {"whenready.dev/managed": "created"},
                "managedFields": owners.collect::<Value>(),
            }}));
            let (object, observed) = (objects.iter().next().unwrap(), Observed::of("", "A", &live));
            let policy = ApplyPolicy { conflict, ..ApplyPolicy::default() };
            let first =
                Assumption::initial(object, &Entry::default(), Some(&observed), &ours, policy, is_repair)
                    .unwrap();
            assert_eq!(first.allows_force(), expected, "{managers:?} {conflict:?} {is_repair}");
        }
    }

    #[test]
    fn force_ends_when_the_object_has_changed_since_the_watch_showed_it() {
        let first = Assumption::Unshared {
            uid: "1".to_owned(),
            resource_version: "7".to_owned(),
            origin: Origin::Created,
        };
        assert_eq!(first.remedy(Refusal::Outdated, ApplyPolicy::default()), Remedy::DropPrecondition);
        assert!(matches!(first.without_precondition(), Assumption::Watched { .. }));
    }

    #[test]
    fn each_refusal_has_one_remedy_for_each_assumption() {
        use Remedy::{
            ClaimBlockingFields, DropPrecondition, Force, ForceIfUncontested, GiveUp, Read, Recreate,
        };
        let assumptions = [
            Assumption::New,
            Assumption::Watched { uid: "1".to_owned(), origin: Origin::Created },
            Assumption::NotFound,
            Assumption::NotFoundUnguarded,
            Assumption::Read(live(None)),
            Assumption::BlockingFieldsClaimed(live(None)),
        ];
        let invalid = |mentions_resource_version| Refusal::Invalid { mentions_resource_version };
        let uncontested = ForceIfUncontested;
        for (refusal, conflict, expected) in [
            (Refusal::Outdated, ConflictPolicy::Force, [Read; 6]),
            (Refusal::Other, ConflictPolicy::Force, [GiveUp; 6]),
            (
                Refusal::ConflictWithOthers,
                ConflictPolicy::Force,
                [Read, Force, GiveUp, GiveUp, uncontested, uncontested],
            ),
            (
                Refusal::ConflictWithOthers,
                ConflictPolicy::Fail,
                [Read, Read, GiveUp, GiveUp, uncontested, uncontested],
            ),
            (
                Refusal::ConflictWithManifest,
                ConflictPolicy::Force,
                [Read, Read, GiveUp, GiveUp, uncontested, uncontested],
            ),
            (
                Refusal::ResourceVersion,
                ConflictPolicy::Force,
                [Read, Read, DropPrecondition, GiveUp, GiveUp, GiveUp],
            ),
            (
                invalid(false),
                ConflictPolicy::Force,
                [Read, Read, GiveUp, GiveUp, ClaimBlockingFields, Recreate],
            ),
            (
                invalid(true),
                ConflictPolicy::Force,
                [Read, Read, DropPrecondition, GiveUp, ClaimBlockingFields, Recreate],
            ),
        ] {
            let policy = ApplyPolicy { conflict, ..ApplyPolicy::default() };
            assert_eq!(
                assumptions.each_ref().map(|assumption| assumption.remedy(refusal, policy)),
                expected,
                "{refusal:?}"
            );
        }
    }
}
