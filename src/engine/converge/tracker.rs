//! The wanted objects between reconciles: which need a check, which have a job, and how each is doing.
//!
//! Each object has a waker and a timer of its own, and the objects that are not ready are indexed. So an
//! event about one object costs no work for the others.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::{task::AbortHandle, time::Instant};

use super::schedule::Lane;
use crate::{
    api::{Blocker, Rank, Reason, UnknownHealth},
    engine::{
        health::ObjectStatus,
        object::{PendingApply, Purpose, state::ObjectState},
        report::{Findings, LISTED_OBJECTS},
    },
    health::Passed,
    object::{Desired, ObjectId, Stage},
    task::{Waker, WakerSet},
};

pub struct TrackedObject {
    pub desired: Arc<Desired>,
    pub waker: Waker,
    pub activity: Activity,
    /// Empty while a job runs. The job returns it.
    pub state: ObjectState,
    /// The next check applies the object even if it seems to be in order.
    pub resync: bool,
    /// It is only repaired, and no part of the goal, so the findings leave it out.
    pub is_retained: bool,
    status: LastStatus,
    check_at: Option<Instant>,
}

pub enum Activity {
    Idle,
    CheckQueued,
    ApplyQueued(Box<PendingApply>),
    Running(Box<RunningJob>),
}

pub struct RunningJob {
    pub task: AbortHandle,
    pub lane: Lane,
    pub started: Instant,
    /// `None` for a check.
    pub purpose: Option<Purpose>,
}

enum LastStatus {
    Unchecked,
    Ready,
    NotReady { blocker: Box<Blocker>, is_applied: bool },
}

impl TrackedObject {
    /// A new revision may have other health checks, so the object is not ready until it is checked again.
    pub fn start_over(&mut self) {
        self.state.clear_retry_and_health();
        if matches!(self.status, LastStatus::Ready) {
            self.status = LastStatus::Unchecked;
        }
    }

    /// Whether it was found missing, and no repair is going to bring it back.
    pub fn stays_absent(&self) -> bool {
        let has_no_place = matches!(&self.status, LastStatus::NotReady { blocker, .. }
            if matches!(blocker.reason, Reason::WaitingForNamespace | Reason::WaitingForKind | Reason::WaitingForObject));
        has_no_place || self.state.is_left_absent
    }

    /// Whether an apply that the object needs is queued or in flight.
    fn is_applying(&self) -> bool {
        let purpose = match &self.activity {
            Activity::ApplyQueued(pending) => Some(pending.purpose),
            Activity::Running(job) => job.purpose,
            Activity::Idle | Activity::CheckQueued => None,
        };
        purpose.is_some_and(|purpose| purpose != Purpose::Resync)
    }
}

pub struct Tracker {
    objects: BTreeMap<ObjectId, Box<TrackedObject>>,
    wakers: WakerSet<ObjectId>,
    timers: BTreeSet<(Instant, ObjectId)>,
    /// In the order in which a status lists them.
    not_ready: BTreeSet<(Rank, Stage, ObjectId)>,
    /// How many of those do not have the manifest's content.
    unapplied: usize,
    /// Those whose health no rule can tell.
    unknown: BTreeSet<ObjectId>,
    retained: usize,
}

impl Tracker {
    pub fn new(waker: &Waker) -> Self {
        Self {
            objects: BTreeMap::new(),
            wakers: WakerSet::new(waker),
            timers: BTreeSet::new(),
            not_ready: BTreeSet::new(),
            unapplied: 0,
            unknown: BTreeSet::new(),
            retained: 0,
        }
    }

    pub fn get(&self, id: &ObjectId) -> Option<&TrackedObject> {
        self.objects.get(id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: &ObjectId) -> Option<&mut TrackedObject> {
        self.objects.get_mut(id).map(Box::as_mut)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&ObjectId, &mut TrackedObject)> {
        self.objects.iter_mut().map(|(id, object)| (id, &mut **object))
    }

    /// Starts to track an object, with a check that is due at once.
    pub fn insert(&mut self, id: ObjectId, desired: Arc<Desired>, is_retained: bool, state: ObjectState) {
        self.retained += usize::from(is_retained);
        let waker = self.wakers.waker(id.clone());
        waker.wake();
        let status = LastStatus::Unchecked;
        let object = TrackedObject {
            desired,
            waker,
            activity: Activity::Idle,
            state,
            resync: false,
            is_retained,
            status,
            check_at: None,
        };
        self.objects.insert(id, Box::new(object));
    }

    pub fn remove(&mut self, id: &ObjectId) -> Option<Box<TrackedObject>> {
        self.set_timer(id, None);
        self.set_status(id, Ok(Passed::Healthy), true);
        self.objects.remove(id).inspect(|object| self.retained -= usize::from(object.is_retained))
    }

    /// The objects whose waker has fired or whose timer has expired.
    pub fn take_due(&mut self, now: Instant) -> Vec<ObjectId> {
        while let Some((_, id)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            self.set_timer(&id, None);
            self.objects[&id].waker.wake();
        }
        self.wakers.take_fired()
    }

    pub async fn any_woken(&self) {
        self.wakers.any_woken().await;
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn set_timer(&mut self, id: &ObjectId, at: Option<Instant>) {
        let Some(object) = self.objects.get_mut(id) else { return };
        if let Some(old) = std::mem::replace(&mut object.check_at, at) {
            self.timers.remove(&(old, id.clone()));
        }
        self.timers.extend(at.map(|at| (at, id.clone())));
    }

    pub fn set_status(&mut self, id: &ObjectId, status: ObjectStatus, is_applied: bool) {
        let Some(object) = self.objects.get_mut(id) else { return };
        if let (LastStatus::NotReady { blocker, is_applied }, false) = (&object.status, object.is_retained) {
            self.not_ready.remove(&(blocker.rank(), id.stage(), id.clone()));
            self.unapplied -= usize::from(!is_applied);
        }
        self.unknown.remove(id);
        object.status = match status {
            Ok(passed) => {
                if passed == Passed::Unknown && !object.is_retained {
                    self.unknown.insert(id.clone());
                }
                LastStatus::Ready
            }
            Err(blocker) => {
                if !object.is_retained {
                    self.not_ready.insert((blocker.rank(), id.stage(), id.clone()));
                    self.unapplied += usize::from(!is_applied);
                }
                LastStatus::NotReady { blocker: Box::new(blocker), is_applied }
            }
        };
    }

    /// Whether some object is believed to be in order, but has not been looked at since it was inserted.
    pub fn has_unchecked(&self) -> bool {
        self.objects
            .values()
            .any(|object| matches!(object.status, LastStatus::Unchecked) && !object.is_applying())
    }

    /// `shown_as` gives the identity under which an object is listed.
    pub fn findings(&self, has_jobs: bool, shown_as: impl Fn(&ObjectId, &Desired) -> ObjectId) -> Findings {
        let mut findings = Findings::default();
        findings.wanted = self.objects.len() - self.retained;
        findings.unapplied = self.unapplied;
        let kinds: BTreeSet<_> = self.unknown.iter().map(ObjectId::group_kind).collect();
        let kinds = kinds.into_iter().map(|(group, kind)| format!("{kind}.{group}"));
        findings.unknown_health =
            UnknownHealth::of(u32::try_from(self.unknown.len()).unwrap_or(u32::MAX), kinds);
        findings.unlisted = self.not_ready.len().saturating_sub(LISTED_OBJECTS);
        for (_, _, id) in self.not_ready.iter().take(LISTED_OBJECTS) {
            let object = &self.objects[id];
            if let LastStatus::NotReady { blocker, .. } = &object.status {
                findings.not_ready(&shown_as(id, &object.desired), Blocker::clone(blocker));
            }
        }
        if has_jobs {
            let is_in_progress = |object: &TrackedObject| match object.status {
                _ if object.is_retained => false,
                LastStatus::Unchecked => true,
                LastStatus::Ready => object.is_applying(),
                LastStatus::NotReady { .. } => false,
            };
            for (id, _) in self.objects.iter().filter(|(_, object)| is_in_progress(object)) {
                findings.unapplied += 1;
                findings.not_ready(id, Blocker::new(Reason::Progressing, "applying"));
            }
        }
        findings
    }
}
