//! From the states of many objects, or of many targets, to one verdict.

use crate::{
    api::{
        Blocker, Readiness, Reason,
        condition::{counted, printable},
        delivery::ObjectState,
        manifest::{TargetCounts, TargetState},
    },
    object::ObjectId,
};

const LISTED_OBJECTS: usize = 20;
const LISTED_TARGETS: usize = 10;

/// The findings of one pass over a Delivery.
#[derive(Default)]
pub struct Findings {
    objects: usize,
    unapplied: usize,
    blockers: Vec<(ObjectId, Blocker)>,
    /// Listed, but no obstacle to `Ready`.
    notes: Vec<(ObjectId, Blocker)>,
}

impl Findings {
    pub fn wanted(&mut self, id: &ObjectId, applied: bool, state: Result<(), Blocker>) {
        self.objects += 1;
        self.unapplied += usize::from(!applied);
        self.blockers.extend(state.err().map(|blocker| (id.clone(), blocker)));
    }

    /// An object that should be gone, and is not.
    pub fn lingering(&mut self, id: &ObjectId, blocker: Blocker) {
        self.blockers.push((id.clone(), blocker));
    }

    pub fn note(&mut self, id: &ObjectId, note: Blocker) {
        self.notes.push((id.clone(), note));
    }

    /// For a Delivery that wants nothing and still has objects, which is never ready.
    pub fn into_teardown_report(mut self) -> Report {
        self.blockers.append(&mut self.notes);
        let mut report = self.into_report();
        report.verdict = report
            .verdict
            .ready
            .err()
            .unwrap_or_else(|| Blocker::new(Reason::Deleting, "cleaning up"))
            .into();
        report
    }

    pub fn into_report(mut self) -> Report {
        self.blockers.sort_by(|(a, x), (b, y)| (x.rank(), a.stage(), a).cmp(&(y.rank(), b.stage(), b)));
        let ready = match self.blockers.split_first() {
            None => Ok(format!("{} applied and healthy", counted(self.objects, "object"))),
            Some(((id, first), rest)) => Err(and_more(first.clone().within(id), rest.len(), "object")),
        };
        let listed =
            self.blockers.iter().chain(&self.notes).take(LISTED_OBJECTS).map(|(id, blocker)| ObjectState {
                object: printable(&id.to_string()),
                reason: blocker.reason.to_string(),
                message: printable(&blocker.message),
            });
        Report { verdict: Readiness { applied: self.unapplied == 0, ready }, not_ready: listed.collect() }
    }
}

/// What a Delivery's status says, beside its inventory.
pub struct Report {
    pub verdict: Readiness,
    pub not_ready: Vec<ObjectState>,
}

impl From<Blocker> for Report {
    fn from(blocker: Blocker) -> Self {
        Self { verdict: blocker.into(), not_ready: Vec::new() }
    }
}

/// What a ManagedManifest's status says.
pub struct Summary {
    pub verdict: Readiness,
    pub counts: TargetCounts,
    pub not_ready: Vec<TargetState>,
}

/// Each target comes with its Delivery's verdict, if that speaks of the current revision.
pub fn summarise<'a>(targets: impl IntoIterator<Item = (&'a str, Option<Readiness>)>) -> Summary {
    let (mut counts, mut blocked, mut healthy) = (TargetCounts::default(), Vec::new(), String::new());
    for (name, verdict) in targets {
        let verdict = verdict.unwrap_or_else(|| Blocker::new(Reason::Progressing, "applying").into());
        counts.total += 1;
        counts.applied += u32::from(verdict.applied);
        counts.ready += u32::from(verdict.ready.is_ok());
        match verdict.ready {
            Ok(message) => healthy = format!("target {name}: {message}"),
            Err(blocker) => blocked.push((name, blocker)),
        }
    }
    blocked.sort_by_key(|(name, blocker)| (blocker.rank(), *name));
    let ready = match blocked.split_first() {
        None if counts.total == 0 => Err(no_targets()),
        None if counts.total == 1 => Ok(healthy),
        None => Ok(format!("{} ready", counted(counts.total as usize, "target"))),
        Some(((name, first), rest)) => Err(and_more(on_target(first.clone(), name), rest.len(), "target")),
    };
    let listed = blocked.into_iter().take(LISTED_TARGETS).map(|(name, blocker)| TargetState {
        name: name.to_owned(),
        reason: blocker.reason.to_string(),
        message: printable(&blocker.message),
    });
    Summary {
        verdict: Readiness { applied: counts.applied == counts.total.max(1), ready },
        counts,
        not_ready: listed.collect(),
    }
}

pub fn no_targets() -> Blocker {
    Blocker::new(Reason::NoTargets, "no ClusterTarget matches spec.targetSelector")
}

/// Names the target, unless the message already starts with it.
pub fn on_target(blocker: Blocker, name: &str) -> Blocker {
    let subject = format!("target {name}");
    if blocker.message.starts_with(&format!("{subject}:")) { blocker } else { blocker.within(subject) }
}

fn and_more(mut blocker: Blocker, others: usize, noun: &str) -> Blocker {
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
        let mut findings = Findings::default();
        for (name, reason) in
            [("a", Reason::Progressing), ("b", Reason::WaitingForKind), ("c", Reason::ApplyFailed)]
        {
            findings.wanted(
                &ObjectId::new("", "Pod", "ns", name),
                name == "a",
                Err(Blocker::new(reason, "why")),
            );
        }
        let report = findings.into_report();
        let order: Vec<_> = report.not_ready.iter().map(|state| state.object.as_str()).collect();
        assert_eq!(order, ["Pod ns/c", "Pod ns/b", "Pod ns/a"]);
        let blocker = Blocker::new(Reason::ApplyFailed, "Pod ns/c: why (and 2 more objects not ready)");
        assert_eq!(report.verdict, blocker.into());
    }

    #[test]
    fn a_target_that_has_not_reported_on_this_revision_is_not_ready() {
        let summary =
            summarise([("a", Some(Readiness { applied: true, ready: Ok(String::new()) })), ("b", None)]);
        assert_eq!(summary.counts, TargetCounts { total: 2, applied: 1, ready: 1 });
        assert_eq!(summary.verdict, Blocker::new(Reason::Progressing, "target b: applying").into());
    }
}
