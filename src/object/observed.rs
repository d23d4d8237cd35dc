//! What decisions need to know of a live object.

use super::{Digest, Live, Manager, Origin, live::items};
use crate::health::{self, Health};

/// How a Job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobOutcome {
    Complete,
    Failed,
}

/// A summary of a live object. It holds none of the object's content, so watches can keep many.
#[derive(Clone, Debug)]
pub struct Observed {
    pub uid: String,
    pub resource_version: String,
    pub deleting: bool,
    pub origin: Option<Origin>,
    pub health: Health,
    /// How it ended, if it is a Job. Unlike its health, this outlasts the start of its deletion.
    pub outcome: Option<JobOutcome>,
    /// For each of whenready's managers: a digest of its name, and its fingerprint.
    fingerprints: Vec<(Digest, Digest)>,
}

impl Observed {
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

    pub fn heap_bytes(&self) -> usize {
        self.uid.len()
            + self.resource_version.len()
            + self.health.heap_bytes()
            + size_of_val(&*self.fingerprints)
    }

    pub fn has_other_manifest(&self, manager: &Manager) -> bool {
        self.fingerprints.len() > usize::from(self.fingerprint(manager).is_some())
    }

    pub fn fingerprint(&self, manager: &Manager) -> Option<Digest> {
        let name = Digest::of([manager.as_str()]);
        self.fingerprints
            .iter()
            .find(|(candidate, _)| *candidate == name)
            .map(|(_, fingerprint)| *fingerprint)
    }
}

fn outcome(job: &Live) -> Option<JobOutcome> {
    let conditions = items(&job.json()["status"]["conditions"]).iter();
    conditions.filter(|condition| condition["status"] == "True").find_map(|condition| match condition["type"]
        .as_str()
    {
        Some("Complete") => Some(JobOutcome::Complete),
        Some("Failed") => Some(JobOutcome::Failed),
        _ => None,
    })
}
