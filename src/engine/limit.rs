//! `removalLimit`: whether a change would delete too many objects on a target, or clean too many targets.

use super::inventory::{Inventory, entry::Counted};
use crate::{
    api::{Amount, Blocker, HeldRemoval, Key, Reason, RemovalLimit, counted, printable, some_of},
    object::{Digest, ObjectId},
};

/// By default, an edit may always delete this many objects.
const FEW_OBJECTS: usize = 10;

/// The limits that are in effect for a manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemovalLimits {
    pub objects: ObjectLimit,
    /// `None` if the objects of a target that the manifest leaves count against `objects` instead.
    pub targets: Option<Amount>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectLimit {
    Default,
    Set(Amount),
}

impl ObjectLimit {
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Default => (total / 2).max(FEW_OBJECTS),
            Self::Set(amount) => amount.of(total),
        }
    }
}

impl RemovalLimits {
    /// Each field of the manifest takes precedence over the operator's flag for it.
    pub fn new(own: Option<RemovalLimit>, flags: RemovalLimit) -> Self {
        let own = own.unwrap_or_default();
        let objects = own.objects.or(flags.objects);
        Self {
            objects: objects.map_or(ObjectLimit::Default, ObjectLimit::Set),
            targets: own.targets.or(flags.targets).or(objects.is_none().then_some(Amount::Count(0))),
        }
    }

    /// What a status says about deletions on a target that are held. Setting `objects` alone would lift the default
    /// limit on targets too, so the advice spells that out.
    pub fn explain_objects(self, manifest: &Key, objection: &str) -> Blocker {
        let targets = self.targets.map(|limit| format!(", targets: {limit}")).unwrap_or_default();
        held(manifest, objection, &format!("spec.removalLimit to {{objects: 100%{targets}}}"))
    }
}

/// What a status says about departures that are held.
pub fn explain_targets(manifest: &Key, objection: &str) -> Blocker {
    held(manifest, objection, "spec.removalLimit.targets to 100%")
}

pub fn held(Key { namespace, name }: &Key, objection: &str, setting: &str) -> Blocker {
    let advice = format!(
        "to allow this, run `whenready rollout approve {name} -n {namespace}`; to lift the limit, set {setting}"
    );
    Blocker::new(Reason::RemovalHeld, format!("{objection}; {advice}"))
}

/// What a percentage of objects refers to. What was added since the first of them was removed does not count.
pub fn objects_before(inventory: &Inventory) -> usize {
    let counts = inventory.unapproved_removals().filter_map(|(_, entry)| match entry.counted? {
        Counted::Among(count) => Some(count),
        Counted::Approved => None,
    });
    counts.min().unwrap_or_else(|| inventory.sent_count())
}

/// Why these deletions may not happen, if they may not.
pub fn objection(limit: ObjectLimit, doomed: &[ObjectId], before: usize) -> Option<String> {
    (doomed.len() > limit.of(before)).then(|| {
        let (count, all) = (doomed.len(), counted(before, "object"));
        let limit = match limit {
            ObjectLimit::Default => format!("by default removalLimit allows {}", limit.of(before)),
            ObjectLimit::Set(amount) => format!("removalLimit.objects is {amount}"),
        };
        printable(&format!("would delete {count} of {all}, and {limit}: {}", some_of(doomed)))
    })
}

/// `change` tells the manifest's versions apart. With the UIDs, an approval fits no other removal.
pub fn hold_objects(
    limit: ObjectLimit,
    doomed: &[ObjectId],
    inventory: &Inventory,
    change: &str,
) -> Option<HeldRemoval> {
    let message = objection(limit, doomed, objects_before(inventory))?;
    let objects = doomed.iter().map(|id| {
        let uid = inventory.get(id).and_then(|entry| entry.uid.as_deref());
        format!("{id} {}", uid.unwrap_or_default())
    });
    Some(HeldRemoval { id: Digest::of(objects.chain([change.to_owned()])).to_string(), message })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_default_no_target_may_be_left_and_half_of_the_objects_or_ten_may_go() {
        let limits = |own: &str, flags: &str| {
            let parse = |json: &str| serde_json::from_str(json).unwrap();
            let RemovalLimits { objects, targets } = RemovalLimits::new(Some(parse(own)), parse(flags));
            ([10, 21, 40].map(|total| objects.of(total)), targets.map(|limit| limit.of(4)))
        };
        assert_eq!(limits("{}", "{}"), ([10, 10, 20], Some(0)));
        assert_eq!(limits(r#"{"targets": 1}"#, "{}"), ([10, 10, 20], Some(1)));
        assert_eq!(limits(r#"{"objects": "100%"}"#, "{}"), ([10, 21, 40], None));
        assert_eq!(limits("{}", r#"{"objects": 2}"#), ([2, 2, 2], None));
        assert_eq!(limits(r#"{"objects": 1}"#, r#"{"objects": 2, "targets": "50%"}"#), ([1, 1, 1], Some(2)));
    }
}
