//! Counts the targets that a manifest leaves against `removalLimit.targets`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};

use crate::{
    api::{
        Amount, DeletionPolicy, Departures, HeldRemoval, ManagedManifestSpec, counted, printable, some_of,
    },
    object::Digest,
};

/// Targets that leave within this time of each other count together.
const WINDOW: Duration = Duration::from_mins(10);
/// The targets of one manifest.
pub struct Membership<'a> {
    pub selected: BTreeSet<&'a str>,
    /// Those that have objects to delete, and are no longer selected.
    pub leaving: BTreeSet<&'a str>,
    /// How many have objects, selected or not.
    pub with_objects: usize,
}

impl<'a> Membership<'a> {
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
    fleet: &Membership<'_>,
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

    /// Four targets that may leave, of which one may be cleaned at a time.
    #[derive(Default)]
    struct Counter(Option<Departures>);

    impl Counter {
        /// Each letter is a target. Returns those that may be cleaned.
        fn at(&mut self, minute: i64, selected: &str, leaving: &str, approval: Option<&str>) -> String {
            fn names(text: &str) -> BTreeSet<&str> {
                text.split("").filter(|name| !name.is_empty()).collect()
            }
            let fleet = Membership {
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
