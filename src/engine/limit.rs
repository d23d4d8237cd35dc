//! `removalLimit`: whether a change would delete too many objects on a target, or clean too many targets.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};

use super::inventory::{Counted, Inventory};
use crate::{
    api::{
        Amount, Blocker, DeletionPolicy, Departures, HeldRemoval, Key, ManagedManifestSpec, Reason,
        RemovalLimit,
        condition::{counted, printable, some_of},
    },
    object::{Digest, ObjectId},
};

/// Targets that leave within this time of each other count together.
const WINDOW: Duration = Duration::from_mins(10);

/// By default, an edit may always delete this many objects.
const FEW_OBJECTS: usize = 10;

/// The limits that are in effect for a manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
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

impl Limits {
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

fn held(Key { namespace, name }: &Key, objection: &str, setting: &str) -> Blocker {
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

/// The targets of one manifest.
pub struct Fleet<'a> {
    pub selected: BTreeSet<&'a str>,
    /// Those that have objects to delete, and are no longer selected.
    pub leaving: BTreeSet<&'a str>,
    /// How many have objects, selected or not.
    pub with_objects: usize,
}

impl<'a> Fleet<'a> {
    /// Each target that has a Delivery comes with its labels, unless its ClusterTarget is deleted, and with whether
    /// it has objects. Deleting a ClusterTarget leaves them where they are, as `deletionPolicy: Orphan` does.
    pub fn of<'l>(
        spec: &ManagedManifestSpec,
        targets: impl Iterator<Item = (&'a str, Option<&'l BTreeMap<String, String>>, bool)>,
    ) -> Self {
        let mut fleet = Self { selected: BTreeSet::new(), leaving: BTreeSet::new(), with_objects: 0 };
        for (name, labels, has_objects) in targets {
            fleet.with_objects += usize::from(has_objects);
            if spec.selects(name, labels) {
                fleet.selected.insert(name);
            } else if has_objects && labels.is_some() && spec.deletion_policy != Some(DeletionPolicy::Orphan)
            {
                fleet.leaving.insert(name);
            }
        }
        fleet
    }
}

/// Counts the targets that leave, and decides whether they may be cleaned. `None` if there is nothing to remember.
pub fn count_departures(
    last: Option<&Departures>,
    limit: Amount,
    fleet: &Fleet<'_>,
    approval: Option<&str>,
    now: Timestamp,
) -> Option<Departures> {
    let number = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
    let is_leaving = |name: &String| fleet.leaving.contains(name.as_str());
    let mut state = last.cloned().unwrap_or(Departures {
        recent: BTreeSet::new(),
        peak: 0,
        out_of: 0,
        last_time: MicroTime(now),
        held: None,
        allowed: BTreeSet::new(),
    });
    let let_through = |state: &mut Departures| {
        state.allowed.extend(std::mem::take(&mut state.recent).into_iter().filter(is_leaving));
        (state.peak, state.held) = (0, None);
    };
    state.allowed.retain(is_leaving);
    state.recent.retain(|name| !fleet.selected.contains(name.as_str()));
    if !state.recent.iter().any(is_leaving) {
        (state.peak, state.held) = (number(state.recent.len()), None);
    }
    if expiry(&state).is_some_and(|expiry| now >= expiry) {
        let_through(&mut state);
    }

    if state.recent.is_empty() {
        state.out_of = number(fleet.with_objects);
    }
    for name in fleet.leaving.iter().filter(|name| !state.allowed.contains(**name)) {
        if state.recent.insert((*name).to_owned()) {
            state.last_time = MicroTime(now);
        }
    }
    state.peak = state.peak.max(number(state.recent.len()));

    let pending: Vec<_> = state.recent.iter().filter(|name| is_leaving(name)).collect();
    state.held = (!pending.is_empty() && state.peak as usize > limit.of(state.out_of as usize)).then(|| {
        let others = match state.peak as usize - pending.len() {
            0 => String::new(),
            others => format!(" (deselected together with {others} more)"),
        };
        let message = format!(
            "would remove the objects from {}{others}, and removalLimit.targets is {limit}: {}",
            counted(pending.len(), "target"),
            some_of(&pending)
        );
        let id = Digest::of(pending.into_iter().chain([&state.last_time.0.to_string()]));
        HeldRemoval { id: id.to_string(), message: printable(&message) }
    });
    if state.held.as_ref().is_some_and(|held| held.is_approved_by(approval)) {
        let_through(&mut state);
    }
    (!state.recent.is_empty() || !state.allowed.is_empty()).then_some(state)
}

/// When the recent departures stop counting. A hold does not run out.
pub fn expiry(state: &Departures) -> Option<Timestamp> {
    let is_counting = state.held.is_none() && !state.recent.is_empty();
    state.last_time.0.checked_add(WINDOW).ok().filter(|_| is_counting)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_default_no_target_may_be_left_and_half_of_the_objects_or_ten_may_go() {
        let limits = |own: &str, flags: &str| {
            let parse = |json: &str| serde_json::from_str(json).unwrap();
            let Limits { objects, targets } = Limits::new(Some(parse(own)), parse(flags));
            ([10, 21, 40].map(|total| objects.of(total)), targets.map(|limit| limit.of(4)))
        };
        assert_eq!(limits("{}", "{}"), ([10, 10, 20], Some(0)));
        assert_eq!(limits(r#"{"targets": 1}"#, "{}"), ([10, 10, 20], Some(1)));
        assert_eq!(limits(r#"{"objects": "100%"}"#, "{}"), ([10, 21, 40], None));
        assert_eq!(limits("{}", r#"{"objects": 2}"#), ([2, 2, 2], None));
        assert_eq!(limits(r#"{"objects": 1}"#, r#"{"objects": 2, "targets": "50%"}"#), ([1, 1, 1], Some(2)));
    }

    /// Four targets that may leave, of which one may be cleaned at a time.
    #[derive(Default)]
    struct Counter(Option<Departures>);

    impl Counter {
        /// Each letter is a target. Returns those that may be cleaned.
        fn at(&mut self, minute: i64, selected: &str, leaving: &str, approval: Option<&str>) -> String {
            fn names(text: &str) -> BTreeSet<&str> {
                text.split("").filter(|name| !name.is_empty()).collect()
            }
            let fleet = Fleet {
                selected: names(selected),
                leaving: names(leaving),
                with_objects: selected.len() + leaving.len(),
            };
            let now = Timestamp::from_second(minute * 60).unwrap();
            self.0 = count_departures(self.0.as_ref(), Amount::Percent(25), &fleet, approval, now);
            fleet.leaving.into_iter().filter(|name| self.0.as_ref().unwrap().allows(name)).collect()
        }

        fn held(&self) -> HeldRemoval {
            self.0.as_ref().unwrap().held.clone().unwrap()
        }
    }

    #[test]
    fn targets_that_leave_within_ten_minutes_count_together_and_a_hold_does_not_run_out() {
        let mut counter = Counter::default();
        assert_eq!(counter.at(0, "bcd", "a", None), "a");
        assert_eq!(counter.at(1, "bcde", "", None), "");
        assert_eq!(counter.at(10, "cde", "b", None), "b");
        assert_eq!(counter.at(19, "de", "c", None), "");
        assert_eq!(
            counter.held().message,
            "would remove the objects from 1 target (deselected together with 1 more), and removalLimit.targets is 25%: c"
        );
        assert_eq!(counter.at(99, "de", "c", None), "");
    }

    #[test]
    fn the_first_to_leave_is_held_too_and_undoing_a_part_releases_nothing() {
        let mut counter = Counter::default();
        assert_eq!(counter.at(0, "bcd", "a", None), "a");
        assert_eq!(counter.at(0, "cd", "ab", None), "");
        assert_eq!(counter.at(0, "acd", "b", None), "");
        counter.at(0, "abcd", "", None);
        assert_eq!(counter.0, None);
    }

    #[test]
    fn an_approval_lets_exactly_that_removal_through() {
        let mut counter = Counter::default();
        counter.at(0, "cd", "ab", None);
        let outdated = counter.held().id;
        assert_eq!(counter.at(1, "d", "abc", Some(&outdated)), "");
        let id = counter.held().id;
        assert_eq!(counter.at(2, "d", "abc", Some(&id)), "abc");
        assert_eq!(counter.at(3, "", "cd", Some(&id)), "c");
        counter.at(4, "abcd", "", Some(&id));
        assert_eq!(counter.at(5, "d", "abc", Some(&id)), "");
    }
}
