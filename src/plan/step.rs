//! What a wanted object needs next.

use super::inventory::Entry;
use crate::{
    api::{Blocker, Reason, manifest::DriftPolicy},
    object::{Desired, JobOutcome, Manager, ObjectId, Observed},
};

/// What became of the object that an entry records.
#[derive(Clone, Debug)]
pub enum Seen {
    Present(Observed),
    /// Not there, or never applied. Another object may have its name.
    Absent {
        /// A watch saw it go.
        witnessed: bool,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// The manifest has content that the target does not.
    Apply,
    /// Somebody else changed or deleted the object.
    Repair,
    /// Somebody may have changed it: look closer, and report what differs.
    Explain,
    /// It is as we left it, so its health decides.
    Assess,
    /// It is not there, and is to be left so.
    Leave(Result<(), Blocker>),
    /// Its name is taken until a deletion finishes.
    AwaitDeletion,
}

pub fn next(object: &Desired, entry: &Entry, seen: &Seen, manager: &Manager, policy: DriftPolicy) -> Step {
    let applied = entry.digest == Some(object.digest);
    match seen {
        Seen::Present(live) if live.deleting && applied && entry.outcome.is_some() => {
            Step::Leave(expired(entry.outcome))
        }
        Seen::Present(live) if live.deleting => Step::AwaitDeletion,
        _ if !applied => Step::Apply,
        Seen::Present(live) if live.fingerprint(manager) == entry.fingerprint => Step::Assess,
        Seen::Present(_) => match policy {
            DriftPolicy::Repair => Step::Repair,
            DriftPolicy::Report => Step::Explain,
            DriftPolicy::Ignore => Step::Assess,
        },
        Seen::Absent { witnessed } if object.expires && (entry.outcome.is_some() || !witnessed) => {
            Step::Leave(expired(entry.outcome))
        }
        Seen::Absent { .. } => match policy {
            DriftPolicy::Repair => Step::Repair,
            DriftPolicy::Report => Step::Leave(Err(Blocker::new(Reason::Drifted, "was deleted"))),
            DriftPolicy::Ignore => Step::Leave(Ok(())),
        },
    }
}

/// A Job that its TTL removed is never run again on a guess, and never called complete on one.
fn expired(outcome: Option<JobOutcome>) -> Result<(), Blocker> {
    let fate = match outcome {
        Some(JobOutcome::Complete) => return Ok(()),
        Some(JobOutcome::Failed) => "failed, and its TTL removed it",
        None => "went away before whenready saw how it ended",
    };
    Err(Blocker::new(Reason::Unhealthy, format!("{fate}; change whenready.dev/reconcile to run it again")))
}

/// The workload that a webhook configuration or an APIService waits for. Without it, nothing could
/// answer the requests that it intercepts, ours included.
pub fn missing_backend<'a>(
    interceptor: &Desired,
    entries: impl IntoIterator<Item = (&'a ObjectId, &'a Entry)>,
) -> Option<&'a ObjectId> {
    if interceptor.backends.is_empty() {
        return None;
    }
    let pending = entries.into_iter().filter(|(_, entry)| entry.digest.is_none() && !entry.is_removed());
    pending.map(|(id, _)| id).find(|id| id.is_workload() && interceptor.backends.contains(&id.namespace))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::render::tests::objects;

    fn step_of_absent_job(ttl: Option<u32>, outcome: Option<JobOutcome>, witnessed: bool) -> Step {
        let spec = json!({"ttlSecondsAfterFinished": ttl});
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "a"}, "spec": spec});
        let objects = objects(json!({"manifests": [job]}));
        let job = objects.iter().next().unwrap();
        let entry = Entry { digest: Some(job.digest), outcome, ..Entry::default() };
        next(job, &entry, &Seen::Absent { witnessed }, &Manager::new("a", "b", "c"), DriftPolicy::Repair)
    }

    #[test]
    fn a_job_runs_again_only_if_it_is_known_not_to_have_finished() {
        assert_eq!(step_of_absent_job(Some(0), Some(JobOutcome::Complete), true), Step::Leave(Ok(())));
        assert!(matches!(step_of_absent_job(Some(0), Some(JobOutcome::Failed), true), Step::Leave(Err(_))));
        assert!(matches!(step_of_absent_job(Some(0), None, false), Step::Leave(Err(_))));
        assert_eq!(step_of_absent_job(Some(0), None, true), Step::Repair);
        assert_eq!(step_of_absent_job(None, None, false), Step::Repair);
    }
}
