//! Makes one cluster hold the objects of one manifest.
//!
//! ```text
//! Revision ──▶ prepare ──▶ converge ──▶ prune ──▶ ChangeSet
//!                 │        │      │     │   │
//!                 ▼        ▼      ▼     ▼   ▼
//!                Session    InventoryStore   Peers
//! ```
//!
//! The engine knows nothing of the management cluster. It writes to the target only through a
//! [`Session`], stores its inventory through an [`InventoryStore`], and learns of other manifests from
//! [`Peers`]. Its rules are pure functions in files of their own, such as `removal.rs` beside `prune.rs`.
//!
//! The inventory is stored before the applies that it covers, so any step may be cancelled at any instant.

mod applier;
mod apply;
mod change_set;
pub mod claim;
mod converge;
mod drift;
mod dry_run;
mod follow;
pub mod health;
mod inventory;
mod kinds;
pub mod limit;
mod object;
mod ownership;
mod prune;
mod removal;
mod report;
mod retained;
mod retry;
mod session;
mod summary;
mod survey;
mod transfer;

use std::sync::Arc;

use futures::TryStreamExt;
use tokio::time::Instant;

use self::{
    converge::Converger,
    limit::ObjectLimit,
    prune::Removals,
    survey::{Removable, Survey},
};
use crate::{
    api::{Blocker, HeldRemoval},
    manifest::Template,
    object::{Desired, Digest, Manager, ObjectId},
    target::{self, Cluster},
    task::Alarm,
};

pub use self::{
    applier::{Applier, InventoryStore, Peers},
    change_set::{Change, ChangeKind, ChangeSet, OverwrittenField, Preview},
    claim::{Claim, Container, DesiredState, ManagerState, Peer},
    converge::{Convergence, Goal, schedule::Patience},
    follow::{Follower, Found, RETRY_INTERVAL},
    inventory::{Inventory, entry::Entry, stored_bytes},
    limit::RemovalLimits,
    removal::{KeepReason, RemovalPolicy},
    report::{Findings, LISTED_OBJECTS, Report, and_more},
    retained::Retained,
    retry::{Failure, Retries, Retry},
    session::{ObjectSession, Session},
    summary::Summary,
};

pub struct Engine {
    applier: Arc<Applier>,
    retries: Arc<Retries>,
    inventory: Inventory,
    /// What is known about the wanted objects. It is good for one session only.
    converger: Option<Converger>,
    removals: Removals,
    survey: Survey,
    /// The ID of a goal that could not be prepared. Trying again would interrupt the repairs that follow.
    rejected: Option<Box<([Digest; 2], Blocker)>>,
    protected_until: Instant,
}

impl Engine {
    pub fn new(applier: Arc<Applier>, inventory: Inventory) -> Self {
        Self {
            applier,
            retries: Arc::default(),
            inventory,
            converger: None,
            removals: Removals::default(),
            survey: Survey::default(),
            rejected: None,
            protected_until: Instant::now(),
        }
    }

    pub fn applier(&self) -> &Arc<Applier> {
        &self.applier
    }

    /// The interest of other manifests in an object, as far as that is known without reading it.
    pub fn claim_on(&self, cluster: &Cluster, id: &ObjectId) -> Claim {
        claim::claim(id, [], self.applier.peers.interested_in(cluster, id, &self.applier.waker))
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// Finds where the goal's kinds are served, and brings the inventory in line with the goal. Applies of
    /// content that is no longer wanted are cancelled.
    pub async fn prepare(&mut self, session: &Session, goal: Goal, alarm: &Alarm) -> Result<(), Blocker> {
        let (id, is_whole) = (goal.id(), !goal.is_partial);
        if let Some((_, blocker)) = self.rejected.as_deref().filter(|(rejected, _)| *rejected == id) {
            return Err(blocker.clone());
        }
        self.converger.take_if(|converger| !converger.session().is_same(session));
        let converger = self.converger.get_or_insert_with(|| {
            Converger::new(session.clone(), self.applier.clone(), self.retries.clone())
        });
        if let Err(blocker) = converger.prepare(goal, &mut self.inventory, alarm).await {
            (self.converger, self.rejected) = (None, Some(Box::new((id, blocker.clone()))));
            return Err(blocker);
        }
        // This goal may make room for the one that was rejected.
        self.rejected.take_if(|_| is_whole);
        self.removals.sync_pending(&self.inventory);
        Ok(())
    }

    /// Makes every object of the prepared goal due for an apply, whatever the drift policy says.
    pub fn reapply_all(&mut self) {
        if let Some(converger) = &mut self.converger {
            converger.reapply_all(&mut self.inventory);
        }
    }

    /// Those of the objects that were applied as they are, and that the cluster is seen not to have.
    pub async fn missing(
        &self,
        session: &Session,
        mut objects: Vec<Arc<Desired>>,
    ) -> Result<Vec<Arc<Desired>>, target::Error> {
        objects.retain(|object| object.mode.creates() && self.inventory.has_applied(object));
        let reads = objects.into_iter().map(|object| async move {
            let id = self.inventory.last_identity(&object);
            match survey::read(session, &id, &object.version).await {
                // The server of a custom kind may be what the caller is about to fix.
                Err(error) if error.is_transient() && !id.is_custom() => Err(error),
                found => Ok(matches!(found, Ok(Some(None))).then_some(object)),
            }
        });
        let results: Vec<_> =
            session.limits().concurrently(reads.collect::<Vec<_>>().into_iter()).try_collect().await?;
        Ok(results.into_iter().flatten().collect())
    }

    /// Forgets which live objects these are, so that each is applied again or pruned by its name. Returns whether the
    /// inventory has any of them.
    pub fn forget_live<'a>(&mut self, objects: impl Iterator<Item = &'a Desired>) -> bool {
        let mut has_any = false;
        for id in objects.map(|object| self.inventory.last_identity(object)).collect::<Vec<_>>() {
            let Some(mut entry) = self.inventory.get(&id).cloned() else { continue };
            entry.forget_object();
            has_any |= self.inventory.record(&id, entry);
        }
        // What the jobs under way have learned is as outdated.
        self.converger.take_if(|_| has_any);
        has_any
    }

    /// Something else takes this object over, so it is not pruned. Returns whether it would have been.
    pub fn cancel_removal(&mut self, object: &Desired) -> bool {
        let id = self.inventory.last_identity(object);
        let is_removed = self.inventory.get(&id).is_some_and(Entry::is_removed);
        if is_removed {
            self.inventory.remove(&id);
            self.converger.iter_mut().for_each(|converger| converger.reselect(&self.inventory));
        }
        is_removed
    }

    /// Makes the objects of another field manager ours, with their entries. It may be repeated after a failure.
    pub async fn inherit(
        &mut self,
        session: &Session,
        from: &Manager,
        entries: &Inventory,
    ) -> Result<(), target::Error> {
        let transferred = transfer::run(session, from, &self.applier.manager, entries).await?;
        self.stop();
        self.inventory.inherit(&transferred);
        Ok(())
    }

    /// Until then, applies go on although the goal has changed. Deletions and hooks do not.
    pub fn keep_applying_until(&mut self, time: Instant) {
        self.protected_until = time;
    }

    /// Checks the objects that have changed or are due for a retry, and applies those that need it.
    pub async fn converge<S: InventoryStore>(
        &mut self,
        store: &mut S,
        changes: &mut ChangeSet,
        alarm: &Alarm,
    ) -> Result<Convergence, S::Error> {
        match &mut self.converger {
            Some(converger) => {
                converger.run(&mut self.inventory, store, changes, self.protected_until, alarm).await
            }
            None => Ok(Convergence::Complete),
        }
    }

    /// The state of the wanted objects.
    pub fn findings(&self) -> Findings {
        self.converger.as_ref().map(|converger| converger.findings(&self.inventory)).unwrap_or_default()
    }

    /// Deletes or releases the objects that are no longer wanted. What is left goes into `findings`.
    pub async fn prune<S: InventoryStore>(
        &mut self,
        session: &Session,
        policy: RemovalPolicy,
        store: &mut S,
        changes: &mut ChangeSet,
        findings: &mut Findings,
        alarm: &Alarm,
    ) -> Result<(), S::Error> {
        let retrier = self.retries.retrier(session, &self.applier.waker, alarm);
        let remover = prune::Remover { applier: &self.applier, session, policy, retrier };
        self.removals.run(&remover, &mut self.inventory, store, changes, findings).await
    }

    /// The deletions that a prune would make, if they are more than `limit` and `approval` does not name them.
    /// `change` tells the manifest's versions apart.
    pub async fn held_removal(
        &mut self,
        session: &Session,
        policy: RemovalPolicy,
        limit: ObjectLimit,
        change: &str,
        approval: Option<&str>,
    ) -> Option<HeldRemoval> {
        if !self.has_removals() {
            self.survey = Survey::default();
            return None;
        }
        let at_most = self.inventory.unapproved_removals().count();
        let (mut held, mut has_dropped) = (None, false);
        if policy.keep_all.is_none() && at_most > limit.of(limit::objects_before(&self.inventory)) {
            let keeps_in_place = |id: &ObjectId| self.converger.as_ref()?.keeps_in_place(id);
            let Removable { doomed, gone } =
                self.survey.run(&self.applier, session, policy, &self.inventory, keeps_in_place).await;
            self.inventory.drop_gone(&gone);
            has_dropped = !gone.is_empty();
            held = limit::hold_objects(limit, &doomed, &self.inventory, change);
        } else {
            self.survey = Survey::default();
        }
        if held.is_some() {
            self.removals.hold();
        }
        if held.take_if(|held| held.is_approved_by(approval)).is_some() {
            self.inventory.approve_removals();
        }
        if self.inventory.hold_removals(|id| held.is_some() && !self.survey.is_gone(id)) || has_dropped {
            self.converger.iter_mut().for_each(|converger| converger.reselect(&self.inventory));
            self.applier.waker.wake();
        }
        held
    }

    /// Whether any object is on its way out. This takes no time for an inventory that has not changed.
    pub fn has_removals(&mut self) -> bool {
        !self.removals.is_idle(&self.inventory)
    }

    pub fn has_held_removals(&mut self) -> bool {
        self.has_removals() && self.inventory.iter().any(|(_, entry)| entry.held)
    }

    /// Makes the grace period start again at the next prune.
    pub fn hold_prune(&mut self) {
        self.removals.hold();
    }

    /// Starts the grace period of the unwanted objects, and lists them all as waiting for `blocker`.
    pub fn postpone_prune(&mut self, blocker: &Blocker, findings: &mut Findings) {
        self.removals.postpone(&self.inventory, blocker, findings);
    }

    /// Cancels all applies, and lets go of the watches.
    pub fn stop(&mut self) {
        (self.converger, self.rejected) = (None, None);
    }

    /// From now on no object is wanted. Until the engine is stopped or has a new goal, it still repairs them.
    pub fn want_nothing(&mut self) {
        self.inventory.remove_all();
    }

    /// Records the template's requests to keep objects. They hold even if an object is dropped from the
    /// manifest before the request has reached the target.
    pub fn note_orphan_annotations(&mut self, template: &Template) {
        self.inventory.mark_orphans(|id| template.orphans(id));
    }

    /// Forgets all objects without touching them. Returns those that may be on the cluster.
    pub fn forget_all(&mut self) -> Vec<ObjectId> {
        self.stop();
        self.inventory.clear()
    }
}
