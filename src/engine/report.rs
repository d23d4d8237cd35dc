//! From the states of many objects, or of many targets, to one status.

use crate::{
    api::{
        Blocker, HeldRemoval, Nature, NotReadyObject, Rank, Readiness, Reason, UnknownHealth, counted,
        printable,
    },
    object::ObjectId,
};

pub const LISTED_OBJECTS: usize = 20;

/// What one reconcile found out about the objects of a Delivery.
#[derive(Default)]
pub struct Findings {
    /// How many objects are wanted.
    pub wanted: usize,
    /// How many of those do not have the manifest's content on the target.
    pub unapplied: usize,
    /// How many are not ready, and rank too low to be in `blockers`.
    pub unlisted: usize,
    pub unknown_health: Option<UnknownHealth>,
    /// Some removals were not tried, because the goal has changed.
    pub is_superseded: bool,
    /// What stands in the way beside the objects: a hook, or a render that is due.
    pub obstacle: Option<Blocker>,
    /// Deletions that `removalLimit` holds, with what to say about them. Only a fault is more important.
    pub held_removal: Option<(HeldRemoval, Blocker)>,
    blockers: Vec<(ObjectId, Blocker)>,
    /// These are listed, but are no obstacle to `Ready`.
    notes: Vec<(ObjectId, Blocker)>,
}

impl Findings {
    /// An object that is not ready, or that should be gone and is not.
    pub fn not_ready(&mut self, id: &ObjectId, blocker: Blocker) {
        self.blockers.push((id.clone(), blocker));
    }

    pub fn is_ready(&self) -> bool {
        self.blockers.is_empty() && self.obstacle.is_none()
    }

    pub fn note(&mut self, id: &ObjectId, note: Blocker) {
        self.notes.push((id.clone(), note));
    }

    /// For a Delivery that wants nothing and still has objects, which is never ready.
    pub fn into_teardown_report(mut self) -> Report {
        self.blockers.append(&mut self.notes);
        let mut report = self.into_report();
        report.readiness = report
            .readiness
            .ready
            .err()
            .unwrap_or_else(|| Blocker::new(Reason::Deleting, "cleaning up"))
            .into();
        report
    }

    pub fn into_report(mut self) -> Report {
        // A transient failure must not hide a refusal.
        let urgency = |blocker: &Blocker| (blocker.rank(), blocker.nature == Nature::Transient);
        self.blockers.sort_by(|(a, x), (b, y)| (urgency(x), a.stage(), a).cmp(&(urgency(y), b.stage(), b)));
        let ready = match self.blockers.split_first() {
            None => Ok(match &self.unknown_health {
                None => format!("{} applied and healthy", counted(self.wanted, "object")),
                Some(unknown) => format!("{} applied; {unknown}", counted(self.wanted, "object")),
            }),
            Some(((id, first), rest)) => {
                Err(and_more(first.clone().within(id), rest.len() + self.unlisted, "object"))
            }
        };
        let is_foremost =
            |obstacle: &Blocker| ready.as_ref().err().is_none_or(|first| urgency(obstacle) <= urgency(first));
        let ready = self.obstacle.filter(is_foremost).map_or(ready, Err);
        let is_faulty = ready.as_ref().is_err_and(|blocker| blocker.rank() <= Rank::Fault);
        let held = self.held_removal.as_ref().filter(|_| !is_faulty);
        let ready = held.map_or(ready, |(_, blocker)| Err(blocker.clone()));
        let listed = self.blockers.iter().chain(&self.notes).take(LISTED_OBJECTS).map(|(id, blocker)| {
            NotReadyObject {
                object: printable(&id.to_string()),
                reason: blocker.reason.to_string(),
                message: printable(&blocker.message),
            }
        });
        Report {
            readiness: Readiness { applied: self.unapplied == 0, ready },
            not_ready: listed.collect(),
            unknown_health: self.unknown_health,
            held_removal: self.held_removal.map(|(held, _)| held),
        }
    }
}

/// What a Delivery's status says, beside its inventory.
#[derive(Clone)]
pub struct Report {
    pub readiness: Readiness,
    pub not_ready: Vec<NotReadyObject>,
    pub unknown_health: Option<UnknownHealth>,
    pub held_removal: Option<HeldRemoval>,
}

impl Report {
    pub fn is_progressing(&self) -> bool {
        self.readiness.ready.as_ref().is_err_and(|blocker| blocker.reason == Reason::Progressing)
    }
}

impl From<Blocker> for Report {
    fn from(blocker: Blocker) -> Self {
        Readiness::from(blocker).into()
    }
}

impl From<Readiness> for Report {
    fn from(readiness: Readiness) -> Self {
        Self { readiness, not_ready: Vec::new(), unknown_health: None, held_removal: None }
    }
}

pub fn and_more(mut blocker: Blocker, others: usize, noun: &str) -> Blocker {
    if others > 0 {
        blocker.message =
            format!("{} (and {} not ready)", blocker.message, counted(others, &format!("more {noun}")));
    }
    blocker
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_shown_before_a_wait_and_a_wait_before_its_effects() {
        let mut findings = Findings { wanted: 3, unapplied: 2, ..Findings::default() };
        for (name, reason) in
            [("a", Reason::Progressing), ("b", Reason::WaitingForKind), ("c", Reason::ApplyFailed)]
        {
            findings.not_ready(&ObjectId::new("", "Pod", "ns", name), Blocker::new(reason, "why"));
        }
        let report = findings.into_report();
        let order: Vec<_> = report.not_ready.iter().map(|state| state.object.as_str()).collect();
        assert_eq!(order, ["Pod ns/c", "Pod ns/b", "Pod ns/a"]);
        let blocker = Blocker::new(Reason::ApplyFailed, "Pod ns/c: why (and 2 more objects not ready)");
        assert_eq!(report.readiness, blocker.into());
    }
}
