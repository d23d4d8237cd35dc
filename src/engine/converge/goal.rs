//! Takes in a goal: which objects are tracked, under which identities, and what the inventory says of them.

use std::{collections::BTreeMap, sync::Arc};

use super::{Converger, Goal, tracker::Activity};
use crate::{
    api::Blocker,
    engine::{
        apply::adoption::ApplyPolicy,
        inventory::Inventory,
        kinds::ManifestKinds,
        object::{JobContext, state::ObjectState},
    },
    manifest::{Objects, require_same},
    object::{Desired, ObjectId},
    task::Alarm,
};

impl Converger {
    pub async fn prepare(
        &mut self,
        goal: Goal,
        inventory: &mut Inventory,
        alarm: &Alarm,
    ) -> Result<(), Blocker> {
        // Any later wait would hold up repairs, and leave a status standing that may no longer be true.
        if self.context.is_none() && self.start.is_none() && !goal.is_partial && !inventory.has_sent() {
            self.start = Some(self.session.limits().start(goal.revision.id).await);
        }
        let is_new_goal = self.goal != Some(goal.id())
            || self.is_partial != goal.is_partial
            || !self.retained.is_same(&goal.retained);
        if is_new_goal {
            (self.is_partial, self.retained) = (goal.is_partial, goal.retained.clone());
            self.repaired = goal.retained.select(&goal.objects, inventory);
            self.kinds = ManifestKinds::of(goal.objects.as_slice().iter().chain(self.repaired.values()));
            // If this call is cancelled, the next one must not take the kinds for those of the old goal.
            self.goal = None;
        }
        if !self.schedule.has_first_tries() {
            self.retries.start_round();
        }
        let retrier = self.retries.retrier(&self.session, &self.applier.waker, alarm);
        let gone = self.kinds.gone_count();
        let watched = self.kinds.watch(&self.session, retrier).await;
        if !is_new_goal && watched == self.watched && gone == self.kinds.gone_count() {
            return Ok(());
        }
        self.watched = watched;
        let wanted = self.identify(&goal.objects, inventory)?;
        update_inventory(inventory, &wanted, &goal)?;

        self.needs_write_ahead = true;

        let policy = ApplyPolicy::of(&goal.revision.spec);
        let has_same_policy = self.context.as_ref().is_some_and(|context| context.policy == policy);
        if is_new_goal {
            self.goal = Some(goal.id());
            self.batch = None;
            self.context = Some(Arc::new(JobContext {
                session: self.session.clone(),
                applier: self.applier.clone(),
                retries: self.retries.clone(),
                revision: goal.revision,
                policy,
            }));
            self.tracker.iter_mut().for_each(|(_, object)| object.start_over());
        }
        let repaired = self.repaired.iter().map(|(id, object)| (id.clone(), (object.clone(), true)));
        let wanted = wanted.into_iter().map(|(id, object)| (id, (object, false)));
        self.track(repaired.chain(wanted).collect(), has_same_policy);
        Ok(())
    }

    /// Makes the next [`Self::prepare`] select the retained objects again, because the inventory has changed.
    pub fn reselect(&mut self, inventory: &Inventory) {
        self.goal = None;
        let has_left = |id: &ObjectId, _: &mut _| {
            inventory.get(id).is_none_or(|entry| entry.is_removed() && !entry.held)
        };
        for (id, _) in self.repaired.extract_if(.., has_left).collect::<Vec<_>>() {
            self.cancel(&id);
        }
        self.schedule.retain(|id| self.tracker.get(id).is_some());
    }

    pub fn reapply_all(&mut self, inventory: &mut Inventory) {
        inventory.forget_digests();
        self.needs_write_ahead = true;
        let wanted = self
            .tracker
            .iter_mut()
            .map(|(id, object)| (id.clone(), (object.desired.clone(), object.is_retained)));
        let wanted = wanted.collect();
        self.track(wanted, false);
    }

    /// Gives each object its identity on this cluster.
    pub(super) fn identify(
        &self,
        objects: &Objects,
        inventory: &Inventory,
    ) -> Result<BTreeMap<ObjectId, Arc<Desired>>, Blocker> {
        let mut wanted = BTreeMap::new();
        for object in objects.as_slice() {
            let id = match &self.watched[&object.gvk()] {
                Ok(kind) => object.id.scoped(kind.served.namespaced),
                Err(_) => inventory.last_identity(object),
            };
            // Two namespaces in the text do not make two cluster-scoped objects.
            if let Some(first) = wanted.insert(id, object.clone()) {
                require_same(&first, object)?;
            }
        }
        Ok(wanted)
    }

    /// Makes all wanted objects due for a check, and cancels the work on content that is no longer wanted.
    /// With `keep_unchanged`, the work on an object whose content is the same goes on. Each object comes with whether
    /// it is only retained.
    pub(super) fn track(
        &mut self,
        mut wanted: BTreeMap<ObjectId, (Arc<Desired>, bool)>,
        keep_unchanged: bool,
    ) {
        let mut outdated = Vec::new();
        for (id, object) in self.tracker.iter_mut() {
            let is_unchanged = wanted.get(id).is_some_and(|(desired, is_retained)| {
                desired.digest == object.desired.digest && *is_retained == object.is_retained
            });
            if let Some((desired, _)) = (keep_unchanged && is_unchanged).then(|| wanted.remove(id)).flatten()
            {
                object.desired = desired;
                object.waker.wake();
            } else {
                outdated.push(id.clone());
            }
        }
        let mut changed = Vec::new();
        for id in outdated {
            let state = self.cancel(&id);
            changed.extend(wanted.remove_entry(&id).map(|(id, object)| (id, object, state)));
        }
        self.schedule.retain(|id| self.tracker.get(id).is_some());
        let new = wanted.into_iter().map(|(id, object)| (id, object, ObjectState::default()));
        for (id, (desired, is_retained), state) in changed.into_iter().chain(new) {
            self.tracker.insert(id, desired, is_retained, state);
        }
    }

    /// Stops tracking an object. Returns what is still known about the live one.
    pub(super) fn cancel(&mut self, id: &ObjectId) -> ObjectState {
        let Some(mut object) = self.tracker.remove(id) else { return ObjectState::default() };
        if let Activity::Running(job) = object.activity {
            job.task.abort();
            self.schedule.finish(job.lane, None);
            // Aborting loses the job's state, so assume that an apply may still land.
            return ObjectState::after_cancelled_apply();
        }
        object.state.clear_retry_and_health();
        object.state
    }
}

/// Brings the inventory in line with the wanted objects, unless the result would be too large to store.
fn update_inventory(
    inventory: &mut Inventory,
    wanted: &BTreeMap<ObjectId, Arc<Desired>>,
    goal: &Goal,
) -> Result<(), Blocker> {
    let mut next = inventory.clone();
    let wanted = wanted.iter().map(|(id, object)| (id, &**object));
    if goal.is_partial {
        next.add_wanted(wanted);
    } else {
        next.set_wanted(wanted);
    }
    if !goal.is_newest {
        next.mark_orphans(|id| inventory.get(id).is_some_and(|entry| entry.orphan));
    }
    if !next.fits() {
        let message =
            "the list of old and new objects is too large for the status of a Delivery; split the manifest";
        return Err(Blocker::invalid(message));
    }
    *inventory = next;
    Ok(())
}
