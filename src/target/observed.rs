//! What decisions need to know of a live object.

use std::collections::BTreeSet;

use compact_str::CompactString;
use serde_json::Value;

use crate::{
    health::{self, Health},
    object::{Digest, DigestKey, Live, Manager, Origin, Owner, fields, items},
};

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
    pub resource_version: CompactString,
    pub deleting: bool,
    pub suspended: bool,
    pub origin: Option<Origin>,
    pub health: Health,
    /// How it ended, if it is a Job. Unlike its health, this outlasts the start of its deletion.
    pub outcome: Option<JobOutcome>,
    /// One for each of whenready's managers.
    fingerprints: Box<[Fingerprint]>,
    /// The other field managers, each with the number of its fields.
    others: Box<[(Box<str>, usize)]>,
}

#[derive(Clone, Debug)]
struct Fingerprint {
    /// A digest of the manager's name.
    manager: Digest,
    fields: Digest,
    /// A digest of the values of those fields. It has no key, so it must not be stored or shown.
    values: Digest,
}

/// Each manager's values may be as large as the object, so those of any further managers are not looked at.
const MAX_MANAGERS_WITH_VALUES: usize = 8;

impl Observed {
    pub fn of(group: &str, kind: &str, live: &Live) -> Self {
        let ours = live.owners().filter(|owner| owner.whenready().is_some());
        let fingerprint = |(index, owner): (usize, Owner<'_>)| {
            let mut values = Vec::new();
            if index < MAX_MANAGERS_WITH_VALUES {
                fields::for_each_owned(live.json(), owner.fields(), &mut |value| {
                    values.push(value.to_string());
                });
            }
            Fingerprint {
                manager: Digest::of([owner.name()]),
                fields: owner.fingerprint(),
                values: Digest::of(values),
            }
        };
        Self {
            uid: live.uid().to_owned(),
            resource_version: live.resource_version().into(),
            deleting: live.is_deleting(),
            suspended: live.is_suspended(),
            origin: live.origin(),
            health: health::assess(group, kind, live).health,
            outcome: if (group, kind) == ("batch", "Job") { outcome(live) } else { None },
            fingerprints: ours.enumerate().map(fingerprint).collect(),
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
        Some(self.fingerprint_of(manager)?.fields)
    }

    /// A digest of the values of the manager's fields. The fingerprint has the time only in whole seconds, so this is
    /// what tells two applies within one second apart.
    pub fn values(&self, manager: &Manager, key: &DigestKey) -> Option<Digest> {
        Some(key.digest([self.fingerprint_of(manager)?.values.to_string()]))
    }

    fn fingerprint_of(&self, manager: &Manager) -> Option<&Fingerprint> {
        let name = Digest::of([manager.as_str()]);
        self.fingerprints.iter().find(|fingerprint| fingerprint.manager == name)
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
