//! What decisions need to know of a live object.

use std::collections::BTreeSet;

use serde_json::Value;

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
    /// The other field managers, each with the number of its fields.
    others: Box<[(Box<str>, usize)]>,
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
            others: other_managers(live),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.uid.len()
            + self.resource_version.len()
            + self.health.heap_bytes()
            + size_of_val(&*self.fingerprints)
            + self.others.iter().map(|other| size_of_val(other) + other.0.len()).sum::<usize>()
    }

    /// The other field managers that have lost a field since. After a repair, they are those who caused the drift.
    pub fn managers_overruled_in(&self, later: &Self) -> Vec<String> {
        let fields = |observed: &Self, name: &str| -> usize {
            observed.others.iter().filter(|other| *other.0 == *name).map(|other| other.1).sum()
        };
        let names = self.others.iter().map(|other| &*other.0);
        let overruled: BTreeSet<_> = names.filter(|name| fields(later, name) < fields(self, name)).collect();
        overruled.into_iter().map(str::to_owned).collect()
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

fn other_managers(live: &Live) -> Box<[(Box<str>, usize)]> {
    fn count(fields: &Value) -> usize {
        fields.as_object().map_or(0, |children| children.len() + children.values().map(count).sum::<usize>())
    }
    let others = live.owners().filter(|owner| {
        owner.whenready().is_none() && owner.0["subresource"] != "status" && owner.name().len() <= 128
    });
    others.map(|owner| (owner.name().into(), count(owner.fields()))).collect()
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
