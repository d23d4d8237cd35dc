//! What the engine did to each object, or in a dry run would do.

use std::fmt;

use super::removal::KeepReason;
use crate::{
    api::{Blocker, Key, some_of},
    object::{Live, ObjectId},
    target::Observed,
};

/// In the order in which they happened. Objects that needed nothing are not in it.
pub type ChangeSet = Vec<Change>;

pub struct Change {
    pub id: ObjectId,
    pub kind: ChangeKind,
    /// The object is a Secret or holds a value from one, so its content must not be shown.
    pub sensitive: bool,
}

pub enum ChangeKind {
    /// The manifest's content was applied. Only a dry run has a preview.
    Applied(Option<Box<Preview>>),
    /// It was applied again, because somebody else had changed or deleted it.
    Repaired(Option<Box<Preview>>),
    /// The repair that follows has undone this.
    Drifted(Drift),
    /// The apply that follows changed values that an adopted object had before.
    Overwrote(Vec<OverwrittenField>),
    /// The API server has this warning about the apply that follows.
    Warned(String),
    /// It was deleted because an immutable field has to change. An apply follows.
    DeletedToRecreate,
    Pruned,
    /// It is no longer wanted, and stays on the cluster without our ownership.
    Released(KeepReason),
    /// It is no longer wanted, and stays in the inventory until that manifest has applied it.
    AwaitsSuccessor(Key),
    /// It needs a write that cannot be made now.
    Blocked(Blocker),
}

pub enum Drift {
    Deleted,
    /// By these field managers. Whoever only removes a field leaves no name behind.
    Changed(Vec<String>),
}

impl Drift {
    /// What a repair has undone. `None` if it turned out to change nothing.
    pub fn undone(before: Option<&Observed>, after: &Observed) -> Option<Self> {
        match before {
            None => Some(Self::Deleted),
            Some(before) if before.resource_version == after.resource_version => None,
            Some(before) => Some(Self::Changed(before.managers_overruled_in(after))),
        }
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deleted => f.write_str("deleted"),
            Self::Changed(managers) if managers.is_empty() => f.write_str("a field was removed"),
            Self::Changed(managers) => write!(f, "changed by {}", some_of(managers)),
        }
    }
}

/// An object before and after an apply.
#[derive(Clone)]
pub struct Preview {
    pub before: Option<Live>,
    pub after: Live,
}

pub struct OverwrittenField {
    pub path: String,
    pub manager: String,
}

impl fmt::Display for OverwrittenField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (set by {})", self.path, self.manager)
    }
}
