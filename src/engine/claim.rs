//! Other manifests on the same cluster: whether one holds or wants an object, and whether it disputes a field.

use std::{fmt, sync::Arc};

use serde_json::Value;

use super::{apply::ignore, inventory::Inventory};
use crate::{
    api::{AdoptionPolicy, Key},
    manifest::{Objects, Revision},
    object::{Desired, Live, Manager, Mode, ObjectId, fields},
};

/// What a manifest wants on one target.
#[derive(Clone)]
pub enum DesiredState {
    /// It is being deleted, or does not select the target.
    Nothing,
    Objects(Arc<Objects>),
    /// Its variables cannot be substituted just now. It wants what it has, and what its template may name.
    Unsubstituted(Arc<Revision>),
    /// It cannot be read just now, so it goes on wanting what it has.
    Unreadable,
    /// It takes over the Helm release of the manifest that asks, and cannot be rendered just now.
    WholeRelease,
    /// Its chart is waiting for Helm. It wants what it has and what its template names, and may want anything else.
    Unrendered(Arc<Revision>),
    /// The operator has not got to it yet. That does not last.
    Unknown,
}

/// Another manifest on the same cluster, as far as one object is concerned.
pub struct Peer {
    pub manifest: Key,
    pub desired: DesiredState,
    /// The revision that a rollout has yet to give it. What that names is wanted too.
    pub upcoming: Option<Arc<Revision>>,
    /// Its inventory lists the object, so it will remove the object in its turn.
    pub has_in_inventory: bool,
    /// What its inventory says that it does with the object.
    pub mode: Mode,
    /// Its inventory does not rule out that it has put a Secret's value into the object.
    pub may_be_sensitive: bool,
}

/// Who is behind one of whenready's field managers.
pub enum ManagerState {
    /// It belongs to a namespace that this operator does not serve, so it has to be taken as active.
    UnservedNamespace,
    /// Its manifest no longer exists, or has left the target.
    Gone,
    Active(Peer),
}

/// The interest of other manifests in an object that this one no longer wants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    None,
    /// That manifest wants it, and has not applied it yet.
    Wanted(Key),
    /// That manifest may turn out to want it.
    Undecided(Key),
    /// That manifest's chart may turn out to have it, but nothing suggests so, and its render may take long.
    Unrendered(Key),
    /// Another manifest has applied it.
    Held,
}

impl Claim {
    /// A teardown does not wait until its deadline for a chart that only may have the object.
    #[must_use]
    pub fn given_time(self, has_time: bool) -> Self {
        if matches!(self, Self::Unrendered(_)) && !has_time { Self::None } else { self }
    }
}

/// `managers` are the other whenready field managers of the live object. The live object has the last
/// word on who holds it, so of two manifests that let go at once, the second sees that it is the last.
/// A manifest that only patches the object does not keep it from being pruned.
pub fn claim(
    id: &ObjectId,
    managers: impl IntoIterator<Item = ManagerState>,
    peers: impl IntoIterator<Item = Peer>,
) -> Claim {
    claim_by(Mode::creates, id, managers, peers)
}

/// The interest of other manifests in an object that this one wants to be absent. A patch counts here.
pub fn claim_against_absence(
    id: &ObjectId,
    managers: impl IntoIterator<Item = ManagerState>,
    peers: impl IntoIterator<Item = Peer>,
) -> Claim {
    let counts = |mode| mode != Mode::Absent;
    // The peers are asked first, because their answer has a name.
    match claim_by(counts, id, [], peers) {
        Claim::None => claim_by(counts, id, managers, []),
        claim => claim,
    }
}

/// An object whose deletion deletes others.
pub enum Container<'a> {
    Namespace(&'a str),
    Definition { group: &'a str, kind: &'a str },
}

impl<'a> Container<'a> {
    pub fn of(id: &'a ObjectId, live: &'a Live) -> Option<Self> {
        let spec = &live.json()["spec"];
        match id.group_kind() {
            ("", "Namespace") => Some(Self::Namespace(&id.name)),
            ("apiextensions.k8s.io", "CustomResourceDefinition") => Some(Self::Definition {
                group: spec["group"].as_str()?,
                kind: spec["names"]["kind"].as_str()?,
            }),
            _ => None,
        }
    }

    /// Whether a manifest has or wants an object in it.
    pub fn is_used_by(&self, desired: &DesiredState, inventory: &Inventory) -> bool {
        let counts = |id: &ObjectId, mode| mode != Mode::Absent && self.contains(id);
        let wants = |objects: &Objects| {
            objects.iter().any(|object| counts(&inventory.last_identity(object), object.mode))
        };
        inventory.iter().any(|(id, entry)| counts(id, entry.mode))
            || matches!(desired, DesiredState::Objects(objects) if wants(objects))
    }

    /// Whether a manifest has written an object in it.
    pub fn has_objects_of(&self, inventory: &Inventory) -> bool {
        inventory.iter().any(|(id, entry)| entry.fingerprint.is_some() && self.contains(id))
    }

    fn contains(&self, id: &ObjectId) -> bool {
        match *self {
            Self::Namespace(name) => id.namespace == name,
            Self::Definition { group, kind } => id.group_kind() == (group, kind),
        }
    }
}

fn claim_by(
    counts: impl Fn(Mode) -> bool,
    id: &ObjectId,
    managers: impl IntoIterator<Item = ManagerState>,
    peers: impl IntoIterator<Item = Peer>,
) -> Claim {
    let has = |peer: &Peer| peer.has_in_inventory && counts(peer.mode);
    let holds = |manager| match manager {
        ManagerState::UnservedNamespace => true,
        ManagerState::Gone => false,
        ManagerState::Active(peer) => has(&peer),
    };
    if managers.into_iter().any(holds) {
        return Claim::Held;
    }
    let (unknown, known): (Vec<_>, Vec<_>) =
        peers.into_iter().partition(|peer| matches!(peer.desired, DesiredState::Unknown));
    let unrendered = known.iter().find(|peer| matches!(peer.desired, DesiredState::Unrendered(_)));
    let unrendered = unrendered.map(|peer| Claim::Unrendered(peer.manifest.clone()));
    let wants = |peer: &Peer| match &peer.desired {
        DesiredState::Nothing | DesiredState::Unknown => false,
        DesiredState::Objects(objects) => objects.get(id).is_some_and(|object| counts(object.mode)),
        DesiredState::Unsubstituted(revision) | DesiredState::Unrendered(revision) => {
            has(peer) || revision.template.names(id)
        }
        DesiredState::Unreadable => has(peer),
        DesiredState::WholeRelease => true,
    };
    let will_want = |peer: &Peer| peer.upcoming.as_ref().is_some_and(|revision| revision.names(id));
    let wanted = known
        .into_iter()
        .find(|peer| wants(peer) || will_want(peer))
        .map(|peer| Claim::Wanted(peer.manifest));
    let undecided = unknown.into_iter().next().map(|peer| Claim::Undecided(peer.manifest));
    wanted.or(undecided).or(unrendered).unwrap_or(Claim::None)
}

/// Whether a live object with these whenready field managers may hold a Secret's value. A manifest that is
/// gone or out of sight cannot be asked, and its values are still there.
pub fn is_sensitive(managers: impl IntoIterator<Item = ManagerState>) -> bool {
    managers.into_iter().any(|manager| match manager {
        ManagerState::UnservedNamespace | ManagerState::Gone => true,
        ManagerState::Active(peer) => peer.may_be_sensitive,
    })
}

/// Whether a manifest on another ClusterTarget for the same cluster can hold back a prune by wanting the
/// object. Anybody can write an address into a Secret, so a target in another namespace must have signed in.
pub fn may_want(is_same_namespace: bool, has_signed_in: bool) -> bool {
    is_same_namespace || has_signed_in
}

/// Somebody whose value for a field must not be overwritten.
#[derive(Debug, PartialEq, Eq)]
pub enum Rival {
    Manifest(Key),
    UnservedNamespace(Manager),
    /// A field manager that is not whenready's, under `conflictPolicy: Fail` or at a first adoption.
    Foreign(String),
}

impl fmt::Display for Rival {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manifest(key) => write!(f, "ManagedManifest {key}"),
            Self::UnservedNamespace(manager) if manager.is_standalone() => {
                write!(f, "{manager}, of `whenready apply`,")
            }
            Self::UnservedNamespace(manager) => {
                write!(f, "{manager}, of a manifest that cannot be seen from here,")
            }
            Self::Foreign(name) => write!(f, "the field manager {name}"),
        }
    }
}

/// Whether the manifest behind `manager`, which owns a field in conflict, still wants another value than
/// `object` has. If it does not, the field may be forced, so that both manifests can change together.
pub fn rival(
    id: &ObjectId,
    object: &Desired,
    live: &Live,
    manager: &Manager,
    state: ManagerState,
    adoption: AdoptionPolicy,
) -> Option<Rival> {
    let peer = match state {
        ManagerState::UnservedNamespace if adoption == AdoptionPolicy::Merge => {
            return Some(Rival::UnservedNamespace(manager.clone()));
        }
        ManagerState::UnservedNamespace | ManagerState::Gone => return None,
        ManagerState::Active(peer) => peer,
    };
    let disagrees = match peer.desired {
        DesiredState::Nothing => false,
        DesiredState::Unsubstituted(_)
        | DesiredState::Unrendered(_)
        | DesiredState::Unreadable
        | DesiredState::WholeRelease
        | DesiredState::Unknown => true,
        DesiredState::Objects(objects) => {
            let theirs = objects.get(id).filter(|theirs| matches!(theirs.mode, Mode::Apply | Mode::Patch))?;
            let mut their_content = theirs.content();
            let ignored: Vec<_> =
                theirs.ignored.iter().flat_map(|path| ignore::expand(path, &their_content)).collect();
            for path in &ignored {
                their_content.pointer_mut(path).map(Value::take);
            }
            !fields::disagreements(live.owner(manager)?.fields(), &object.content(), &their_content)
                .is_empty()
        }
    };
    disagrees.then_some(Rival::Manifest(peer.manifest))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manifest::{revision::tests::revision, tests::objects};

    fn spec(name: &str, value: &str) -> Value {
        let metadata = json!({"name": name});
        json!({"manifests": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"k": value}}]})
    }

    fn wanting(spec: Value) -> DesiredState {
        DesiredState::Objects(Arc::new(objects(spec)))
    }

    fn other() -> Key {
        Key { namespace: "ns".to_owned(), name: "other".to_owned() }
    }

    fn peer(desired: DesiredState, has_in_inventory: bool) -> Peer {
        Peer {
            may_be_sensitive: false,
            manifest: other(),
            desired,
            upcoming: None,
            mode: Mode::Apply,
            has_in_inventory,
        }
    }

    #[test]
    fn an_object_is_claimed_by_who_applied_it_or_may_still_want_it() {
        let id = ObjectId::new("", "ConfigMap", "default", "a-1");
        let templated = |name| DesiredState::Unsubstituted(Arc::new(revision(&spec(name, ""))));
        let active =
            |has_in_inventory| Some(ManagerState::Active(peer(DesiredState::Nothing, has_in_inventory)));
        let wanted = || Claim::Wanted(other());
        let rows = [
            (None, None, Claim::None),
            (Some(ManagerState::Gone), None, Claim::None),
            (Some(ManagerState::UnservedNamespace), None, Claim::Held),
            (active(true), Some(peer(DesiredState::Unknown, false)), Claim::Held),
            (active(false), None, Claim::None),
            (None, Some(peer(DesiredState::Nothing, true)), Claim::None),
            (None, Some(peer(wanting(spec("a-1", "")), false)), wanted()),
            (None, Some(peer(wanting(spec("b", "")), true)), Claim::None),
            (None, Some(peer(templated("a-<< var.n >>"), false)), wanted()),
            (None, Some(peer(templated("b-<< var.n >>"), false)), Claim::None),
            (None, Some(peer(templated("b-<< var.n >>"), true)), wanted()),
            (None, Some(peer(DesiredState::Unreadable, true)), wanted()),
            (None, Some(peer(DesiredState::Unreadable, false)), Claim::None),
            (None, Some(peer(DesiredState::WholeRelease, false)), wanted()),
            (None, Some(peer(DesiredState::Unknown, false)), Claim::Undecided(other())),
        ];
        for (row, (manager, peer, expected)) in rows.into_iter().enumerate() {
            assert_eq!(claim(&id, manager, peer), expected, "row {row}");
        }
    }

    #[test]
    fn a_field_is_disputed_only_while_its_owner_wants_another_value() {
        let ours = objects(spec("a", "ours"));
        let object = ours.iter().next().unwrap();
        let manager = Manager::new("ns", "other", "prod");
        let owner =
            json!({"manager": manager.as_str(), "operation": "Apply", "fieldsV1": {"f:data": {"f:k": {}}}});
        let live = Live::of(json!({"metadata": {"managedFields": [owner]}}));
        let active = |desired| ManagerState::Active(peer(desired, true));
        let mut ignoring = spec("a", "theirs");
        ignoring["ignoreFields"] = json!([{"paths": ["/data/k"]}]);
        let rows = [
            (active(wanting(spec("a", "theirs"))), AdoptionPolicy::TakeOver, Some(Rival::Manifest(other()))),
            (active(wanting(spec("a", "ours"))), AdoptionPolicy::Merge, None),
            (active(wanting(spec("b", "theirs"))), AdoptionPolicy::Merge, None),
            (active(wanting(ignoring)), AdoptionPolicy::Merge, None),
            (active(DesiredState::Nothing), AdoptionPolicy::Merge, None),
            (active(DesiredState::Unreadable), AdoptionPolicy::Merge, Some(Rival::Manifest(other()))),
            (ManagerState::Gone, AdoptionPolicy::Merge, None),
            (
                ManagerState::UnservedNamespace,
                AdoptionPolicy::Merge,
                Some(Rival::UnservedNamespace(manager.clone())),
            ),
            (ManagerState::UnservedNamespace, AdoptionPolicy::TakeOver, None),
        ];
        for (row, (state, adoption, expected)) in rows.into_iter().enumerate() {
            assert_eq!(rival(&object.id, object, &live, &manager, state, adoption), expected, "row {row}");
        }
    }
}
