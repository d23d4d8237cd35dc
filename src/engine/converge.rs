//! Brings the wanted objects onto the cluster: check each, write the inventory ahead, then apply by stage.
//!
//! Each check and each apply is a task. One that hangs goes on in the background, while the engine
//! reports, prunes and repairs other objects.

mod goal;
pub mod schedule;
mod tracker;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{
    task,
    task::{JoinError, JoinSet},
    time::{Instant, sleep_until},
};
use tracing::Instrument;

use self::{
    schedule::{Lane, Round, SLOW_AFTER, Schedule, Step, report_interval},
    tracker::{Activity, RunningJob, Tracker},
};
use super::{
    applier::{Applier, InventoryStore},
    change_set::{Change, ChangeKind, ChangeSet},
    inventory::Inventory,
    kinds::{ManifestKinds, WatchedKinds},
    object::{JobContext, JobResult, ObjectJob, action},
    report::Findings,
    retained::Retained,
    retry::Retries,
    session::Session,
};
use crate::{
    api::{Blocker, Reason},
    health::Passed,
    manifest::{Objects, Revision},
    object::{Desired, Digest, Mode, ObjectId, Stage},
    task::{Alarm, Batch, Signal, Start},
};

/// After a restart or a reconnect, the last status may stand for this long while the objects are checked.
const FIRST_CHECK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convergence {
    /// Every object has been tried. The findings tell how each is doing.
    Complete,
    /// Some applies are not done yet. The engine's waker has fired, so that the caller comes back.
    Applying,
    /// The same, but some objects have not even been looked at, so the findings say too little.
    Checking,
    /// The goal has changed.
    Superseded,
    /// The address may lead to another cluster than the pinned one, so nothing was applied.
    ClusterIdUnconfirmed,
}

type Finished = Result<(task::Id, (ObjectJob, JobResult)), JoinError>;

pub struct Converger {
    session: Session,
    applier: Arc<Applier>,
    retries: Arc<Retries>,
    /// `None` until a goal has been prepared.
    context: Option<Arc<JobContext>>,
    /// The [`Goal::id`] that `kinds` and `tracker` are for.
    goal: Option<[Digest; 2]>,
    is_partial: bool,
    retained: Retained,
    /// What [`Retained::select`] has made of that.
    repaired: BTreeMap<ObjectId, Arc<Desired>>,
    kinds: ManifestKinds,
    watched: WatchedKinds,
    tracker: Tracker,
    schedule: Schedule<ObjectId>,
    jobs: JoinSet<(ObjectJob, JobResult)>,
    /// Held for as long as there are jobs, because they go on while the caller writes a status.
    batch: Option<Batch>,
    /// A first delivery holds this until each object has been tried.
    start: Option<Start>,
    round: u64,
    started: Instant,
    resync_at: Instant,
    /// The stored inventory does not cover the queued applies yet.
    needs_write_ahead: bool,
    /// Applies were queued since the cluster's ID was last confirmed.
    needs_confirmation: bool,
    workload_applied: Signal<()>,
}

impl Converger {
    pub fn new(session: Session, applier: Arc<Applier>, retries: Arc<Retries>) -> Self {
        Self {
            tracker: Tracker::new(&applier.waker),
            resync_at: next_resync(applier.resync_interval),
            session,
            applier,
            retries,
            context: None,
            goal: None,
            is_partial: false,
            retained: Retained::default(),
            repaired: BTreeMap::new(),
            kinds: ManifestKinds::default(),
            watched: WatchedKinds::new(),
            schedule: Schedule::default(),
            jobs: JoinSet::new(),
            batch: None,
            start: None,
            round: 0,
            started: Instant::now(),
            needs_write_ahead: true,
            needs_confirmation: true,
            workload_applied: Signal::default(),
        }
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// For an object that is only repaired: whether it is on the cluster, or is about to be again.
    pub fn keeps_in_place(&self, id: &ObjectId) -> Option<bool> {
        self.tracker.get(id).filter(|object| object.is_retained).map(|object| !object.stays_absent())
    }

    pub async fn run<S: InventoryStore>(
        &mut self,
        inventory: &mut Inventory,
        store: &mut S,
        changes: &mut ChangeSet,
        protected_until: Instant,
        alarm: &Alarm,
    ) -> Result<Convergence, S::Error> {
        let called_at = Instant::now();
        self.resync_if_due(alarm);
        loop {
            self.queue_checks(changes, inventory);
            while let Some(lane) = self.next_lane() {
                if self.is_superseded(protected_until) {
                    return Ok(Convergence::Superseded);
                }
                if lane.step != Step::Check && self.needs_confirmation {
                    if !self.session.confirm_cluster_id().await {
                        alarm.set(Instant::now() + Duration::from_secs(1));
                        return Ok(Convergence::ClusterIdUnconfirmed);
                    }
                    self.needs_confirmation = false;
                } else if lane.step != Step::Check && self.needs_write_ahead {
                    store.write_ahead(inventory, self.schedule.waiting_applies()).await?;
                    self.needs_write_ahead = false;
                } else {
                    self.start(lane, inventory, changes);
                }
            }
            self.start.take_if(|_| !self.schedule.has_first_tries());
            if self.schedule.is_empty() {
                // An emptied map keeps its last node.
                (self.batch, self.schedule) = (None, Schedule::default());
                if let Some(at) = self.tracker.next_timer() {
                    alarm.set(at);
                }
                return Ok(Convergence::Complete);
            }
            if self.is_superseded(protected_until) {
                return Ok(Convergence::Superseded);
            }
            let now = Instant::now();
            let report_at = called_at + report_interval(self.batch.as_ref().map_or(1, Batch::fleet_size));
            let is_outdated = self.applier.goal_changed.has_fired();
            let report_at = if is_outdated { protected_until } else { report_at };
            if now >= report_at && !is_outdated {
                self.applier.waker.wake();
                let is_checking = now < self.started + FIRST_CHECK_TIMEOUT && self.tracker.has_unchecked();
                return Ok(if is_checking { Convergence::Checking } else { Convergence::Applying });
            }
            let timers = [self.schedule.next_slow_at(now), self.tracker.next_timer()];
            tokio::select! {
                () = self.applier.goal_changed.woken(), if !is_outdated => {}
                Some(finished) = self.jobs.join_next_with_id() => self.finish(finished, inventory, changes),
                () = self.tracker.any_woken() => {}
                () = sleep_until(timers.into_iter().flatten().fold(report_at, Instant::min)) => {}
            }
        }
    }

    fn is_superseded(&self, protected_until: Instant) -> bool {
        let now = Instant::now();
        self.applier.goal_changed.has_fired() && (now >= protected_until || !self.schedule.is_moving(now))
    }

    fn next_lane(&mut self) -> Option<Lane> {
        let revision = self.context.as_ref().filter(|_| !self.schedule.is_empty())?.revision.id;
        let batch = self.batch.get_or_insert_with(|| self.session.limits().batch(revision));
        self.schedule.next_lane(batch.width(), Instant::now())
    }

    fn resync_if_due(&mut self, alarm: &Alarm) {
        if alarm.is_due_or_set(self.resync_at) {
            self.resync_at = next_resync(self.applier.resync_interval);
            alarm.set(self.resync_at);
            for (_, object) in self.tracker.iter_mut() {
                object.resync = true;
                object.waker.wake();
            }
        }
    }

    fn queue_checks(&mut self, changes: &mut ChangeSet, inventory: &mut Inventory) {
        self.round += 1;
        for id in self.tracker.take_due(Instant::now()) {
            // An object that has a job is checked again when that finishes, because its waker has fired.
            let Some(object) =
                self.tracker.get_mut(&id).filter(|object| matches!(object.activity, Activity::Idle))
            else {
                continue;
            };
            if let Err(blocker) = &self.watched[&object.desired.gvk()] {
                object.waker.reset();
                if object.desired.mode == Mode::Absent && self.kinds.is_gone(&object.desired.gvk()) {
                    let mut entry = inventory.get(&id).cloned().unwrap_or_default();
                    entry.note_absent(object.desired.digest);
                    inventory.record(&id, entry);
                    self.tracker.set_status(&id, Ok(Passed::Healthy), true);
                } else {
                    self.block(&id, blocker.clone(), inventory, changes);
                }
                continue;
            }
            object.activity = Activity::CheckQueued;
            let round = if object.state.has_failed() { Round::Retry } else { Round::First(self.round) };
            self.schedule
                .push(Lane { step: Step::Check, round, kind: Digest::of([&id.group, &id.kind]) }, id);
        }
    }

    fn start(&mut self, lane: Lane, inventory: &Inventory, changes: &mut ChangeSet) {
        let started = Instant::now();
        let Some(id) = self.schedule.start(lane, started) else { return };
        let (Some(context), Some(object)) = (&self.context, self.tracker.get_mut(&id)) else { return };
        let pending = match std::mem::replace(&mut object.activity, Activity::Idle) {
            Activity::ApplyQueued(pending) => Some(pending),
            _ => None,
        };
        let mut kind = self.watched[&object.desired.gvk()].clone();
        if lane.step == Step::Apply(Stage::Interceptors)
            && let Some(workload) = action::missing_backend(&object.desired, inventory.iter())
        {
            self.workload_applied.subscribe(&(), &object.waker);
            kind = Err(Blocker::new(Reason::Progressing, format!("waiting until {workload} is applied")));
        }
        if pending.is_none() {
            object.waker.reset();
        }
        let kind = match kind {
            Ok(kind) => kind,
            Err(blocker) => {
                self.schedule.finish(lane, Some(started));
                self.block(&id, blocker, inventory, changes);
                return self.check_again_if_woken(&id);
            }
        };
        let purpose = pending.as_ref().map(|pending| pending.purpose);
        let resync = pending.is_none() && std::mem::take(&mut object.resync);
        let mut job = ObjectJob {
            context: context.clone(),
            object: object.desired.clone(),
            kind,
            waker: object.waker.clone(),
            alarm: Alarm::default(),
            entry: inventory.get(&id).cloned().unwrap_or_default(),
            state: std::mem::take(&mut object.state),
            changes: ChangeSet::new(),
            id,
        };
        let work = async move {
            let result = job.run(pending, resync).await;
            (job, result)
        };
        let task = self.jobs.spawn(work.in_current_span());
        object.activity = Activity::Running(Box::new(RunningJob { task, lane, started, purpose }));
    }

    fn finish(&mut self, finished: Finished, inventory: &mut Inventory, changes: &mut ChangeSet) {
        let (task, (job, result)) = match finished.map_err(JoinError::try_into_panic) {
            Ok(finished) => finished,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_cancelled)) => return,
        };
        let ObjectJob { context, id, alarm, entry, state, changes: made, .. } = job;
        changes.extend(made);
        // The job may have finished just before it was cancelled.
        let Some(object) = self.tracker.get_mut(&id) else { return };
        let (lane, started) = match &object.activity {
            Activity::Running(running) if running.task.id() == task => (running.lane, running.started),
            _ => return,
        };
        self.schedule.finish(lane, Some(Instant::now()).filter(|now| *now - started < SLOW_AFTER));
        object.activity = Activity::Idle;
        object.state = state;
        let is_outdated = self.context.as_ref().is_none_or(|current| !Arc::ptr_eq(current, &context));
        if is_outdated {
            object.state.clear_retry_and_health();
        }
        let is_applied = entry.digest == Some(object.desired.digest);
        if inventory.record(&id, entry) {
            self.needs_write_ahead |= !is_applied;
            if is_applied && id.is_workload() {
                self.workload_applied.notify(&());
            }
        }
        match result {
            JobResult::NeedsApply(pending) => {
                object.activity = Activity::ApplyQueued(pending);
                self.schedule.push(Lane { step: Step::Apply(id.stage()), ..lane }, id);
                self.needs_confirmation = true;
            }
            JobResult::Settled(_) if is_outdated => self.check_again_if_woken(&id),
            JobResult::Settled(status) => {
                self.tracker.set_status(&id, status, is_applied);
                self.tracker.set_timer(&id, alarm.earliest());
                self.check_again_if_woken(&id);
            }
        }
    }

    /// A wake-up that came while the object had a job has not led to a check yet.
    fn check_again_if_woken(&self, id: &ObjectId) {
        if let Some(object) = self.tracker.get(id).filter(|object| object.waker.reset()) {
            object.waker.wake();
        }
    }

    /// Settles an object without a request.
    fn block(&mut self, id: &ObjectId, blocker: Blocker, inventory: &Inventory, changes: &mut ChangeSet) {
        let Some(object) = self.tracker.get(id) else { return };
        let shown_as = self.shown_as(id, &object.desired, inventory);
        let kind = ChangeKind::Blocked(blocker.clone());
        changes.push(Change { id: shown_as, kind, sensitive: object.desired.sensitive });
        self.tracker.set_status(id, Err(blocker), false);
    }

    pub fn findings(&self, inventory: &Inventory) -> Findings {
        self.tracker.findings(!self.schedule.is_empty(), |id, desired| self.shown_as(id, desired, inventory))
    }

    /// Until its kind has been served, nobody knows whether an object has a namespace.
    fn shown_as(&self, id: &ObjectId, desired: &Desired, inventory: &Inventory) -> ObjectId {
        id.scoped(self.watched[&desired.gvk()].is_ok() || inventory.get(id).is_some_and(|entry| entry.sent))
    }
}

/// With jitter, so that a fleet that was delivered at once is not resynced at once.
fn next_resync(interval: Duration) -> Instant {
    Instant::now() + interval.mul_f64(0.9 + fastrand::f64() / 5.0)
}

/// What the cluster should hold.
pub struct Goal {
    pub revision: Arc<Revision>,
    /// The revision's objects, with the variables of this target substituted.
    pub objects: Arc<Objects>,
    /// False if a newer revision is waiting, in which case its requests to keep objects still hold.
    pub is_newest: bool,
    /// These are only some of the objects, which others have to wait for. No other is removed.
    pub is_partial: bool,
    /// Where to find the objects that are not among these, and that still have to be repaired.
    pub retained: Retained,
}

impl Goal {
    pub fn id(&self) -> [Digest; 2] {
        [self.revision.id, self.objects.digest()]
    }

    /// Nothing is added, changed or removed. `revision` has the policies.
    pub fn only_repairs(revision: Arc<Revision>, retained: Retained) -> Self {
        Self { revision, objects: Arc::default(), is_newest: false, is_partial: true, retained }
    }
}
