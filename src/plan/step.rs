//! What a wanted object needs next.

use super::inventory::{Entry, Outcome};
use crate::{
    api::{Blocker, Reason, manifest::DriftPolicy},
    health::{self, Health},
    object::{Desired, Digest, Live, Manager, ObjectId, Origin, live::items},
};

/// What decisions need of a live object. Holds none of its content.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub uid: String,
    pub resource_version: String,
    pub deleting: bool,
    pub origin: Option<Origin>,
    pub health: Health,
    /// How it ended, if it is a Job. Unlike its health, this outlasts the start of its deletion.
    pub outcome: Option<Outcome>,
    /// For each of whenready's managers: a digest of its name, and its fingerprint.
    fingerprints: Vec<(Digest, Digest)>,
}

impl Sighting {
    pub fn of(group: &str, kind: &str, live: &Live) -> Self {
        let ours = live.owners().filter(|owner| owner.whenready().is_some());
        Self {
            uid: live.uid().to_owned(),
            resource_version: live.resource_version().to_owned(),
            deleting: live.is_deleting(),
            origin: live.origin(),
            health: health::assess(group, kind, live),
            outcome: if (group, kind) == ("batch", "Job") { outcome(live) } else { None },
            fingerprints: ours.map(|owner| (Digest::of([owner.name()]), owner.fingerprint())).collect(),
        }
    }

    pub fn fingerprint(&self, manager: &Manager) -> Option<Digest> {
        let name = Digest::of([manager.as_str()]);
        self.fingerprints.iter().find(|(own, _)| *own == name).map(|(_, fingerprint)| *fingerprint)
    }
}

fn outcome(job: &Live) -> Option<Outcome> {
    let conditions = items(&job.json()["status"]["conditions"]).iter();
    conditions.filter(|condition| condition["status"] == "True").find_map(|condition| match condition["type"]
        .as_str()
    {
        Some("Complete") => Some(Outcome::Complete),
        Some("Failed") => Some(Outcome::Failed),
        _ => None,
    })
}

/// What became of the object that an entry records.
#[derive(Clone, Debug)]
pub enum Seen {
    Present(Sighting),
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
fn expired(outcome: Option<Outcome>) -> Result<(), Blocker> {
    let fate = match outcome {
        Some(Outcome::Complete) => return Ok(()),
        Some(Outcome::Failed) => "failed, and its TTL removed it",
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

    fn step_of_absent_job(ttl: Option<u32>, outcome: Option<Outcome>, witnessed: bool) -> Step {
        let spec = json!({"ttlSecondsAfterFinished": ttl});
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "a"}, "spec": spec});
        let objects = objects(json!({"manifests": [job]}));
        let job = objects.iter().next().unwrap();
        let entry = Entry { digest: Some(job.digest), outcome, ..Entry::default() };
        next(job, &entry, &Seen::Absent { witnessed }, &Manager::new("a", "b", "c"), DriftPolicy::Repair)
    }

    #[test]
    fn a_job_runs_again_only_if_it_is_known_not_to_have_finished() {
        assert_eq!(step_of_absent_job(Some(0), Some(Outcome::Complete), true), Step::Leave(Ok(())));
        assert!(matches!(step_of_absent_job(Some(0), Some(Outcome::Failed), true), Step::Leave(Err(_))));
        assert!(matches!(step_of_absent_job(Some(0), None, false), Step::Leave(Err(_))));
        assert_eq!(step_of_absent_job(Some(0), None, true), Step::Repair);
        assert_eq!(step_of_absent_job(None, None, false), Step::Repair);
    }
}
