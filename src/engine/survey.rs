//! Finds out which of the unwanted objects a prune would delete, and touches none.

use std::collections::HashMap;

use futures::StreamExt;

use super::{Applier, Session};
use crate::{
    cluster::KindState,
    object::{Live, ObjectId},
    plan::{
        claim::Claim,
        inventory::{Entry, Inventory},
        removal::{self, Removal, RemovalPolicy},
    },
    task::concurrently,
};

/// The unwanted objects as they were read, or `None` for those that are gone. Each is read once, however long
/// its removal is held.
#[derive(Default)]
pub struct Survey(HashMap<ObjectId, Option<Live>>);

impl Survey {
    /// When in doubt, an object counts: if it cannot be read, or if another manifest may yet turn out to want it.
    pub async fn deletions(
        &mut self,
        applier: &Applier,
        session: &Session,
        policy: RemovalPolicy,
        inventory: &Inventory,
    ) -> Vec<ObjectId> {
        self.0.retain(|id, _| inventory.get(id).is_some_and(Entry::is_removed));
        let unread = inventory.unapproved_removals().filter(|(id, _)| !self.0.contains_key(*id));
        let reads: Vec<_> =
            unread.map(|(id, entry)| read(session, id.clone(), entry.version.clone())).collect();
        let results: Vec<_> = concurrently(reads.into_iter()).collect().await;
        self.0.extend(results.into_iter().flatten());

        let is_doomed = |(id, entry): &(&ObjectId, &Entry)| match self.0.get(*id) {
            None => true,
            Some(None) => false,
            Some(Some(live)) => {
                let claim = match applier.claim(session.cluster(), id, live) {
                    Claim::Undecided(_) => Claim::None,
                    claim => claim,
                };
                removal::decide(id, entry, live, &applier.manager, claim, policy) == Removal::Delete
            }
        };
        inventory.unapproved_removals().filter(is_doomed).map(|(id, _)| id.clone()).collect()
    }
}

/// `None` if it cannot be read.
async fn read(session: &Session, id: ObjectId, version: String) -> Option<(ObjectId, Option<Live>)> {
    let live = match session.locate(&id.at_version(&version)).await.ok()? {
        KindState::Served(kind) => session.object(&kind, &id).get().await.ok()?,
        KindState::Gone => None,
        KindState::NotServed => return None,
    };
    let live = live.map(|live| removal::relevant_parts(&id, live));
    Some((id, live))
}
