//! What the steps of one run work with, and how they reach the engine and the record.

use k8s_openapi::jiff::Timestamp;

use super::{
    error::Error,
    fleet::Fleet,
    hand_over::HandOver,
    progress::Progress,
    record::Record,
    resolved::ResolvedManifest,
    state::{State, Work},
};
use crate::{
    api::{Blocker, Closed, ClusterTarget, Reason, counted},
    engine::{Convergence, Engine, Findings, Inventory, InventoryStore, RemovalPolicy, Report, Session},
    task::{Alarm, Waker},
};

/// Which manifest a run is about, and on which target.
#[derive(Clone, Copy)]
pub struct Goal<'a> {
    pub resolved: &'a ResolvedManifest,
    pub target: &'a ClusterTarget,
}

/// Why a run has not got to its end.
pub enum Stop {
    /// The revision cannot be delivered as it is.
    Blocked(Blocker),
    /// Some of its objects must be applied before the others.
    Waiting(Box<Report>),
    /// Another run is due at once. With what to report, if the last status should not stay.
    Unfinished(Option<Box<Report>>),
    Failed(Error),
}

impl Stop {
    /// `None` if the stored status should stay as it is for now.
    pub fn into_report(self) -> Result<Option<Report>, Error> {
        match self {
            Self::Blocked(blocker) => Ok(Some(blocker.into())),
            Self::Waiting(report) => Ok(Some(*report)),
            Self::Unfinished(report) => Ok(report.map(|report| *report)),
            Self::Failed(error) => Err(error),
        }
    }
}

impl From<Blocker> for Stop {
    fn from(blocker: Blocker) -> Self {
        Self::Blocked(blocker)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct Run<'a, R> {
    pub resolved: &'a ResolvedManifest,
    pub target: &'a ClusterTarget,
    pub session: &'a Session,
    pub alarm: &'a Alarm,
    pub record: &'a mut R,
    pub engine: &'a mut Engine,
    pub progress: &'a mut Progress,
    pub work: &'a mut Work,
    /// Set while the target takes no changes. A first delivery is none, and a dry run shows what is to come.
    pub closed: Option<Closed>,
}

impl<'a, R: Record> Run<'a, R> {
    /// What was sent to another cluster than the session's is forgotten.
    pub fn start(
        goal: Goal<'a>,
        session: &'a Session,
        record: &'a mut R,
        state: &'a mut State,
        alarm: &'a Alarm,
    ) -> Self {
        let (Goal { resolved, target }, State { engine, progress, work, .. }) = (goal, state);
        if let Some(id) = &session.cluster().id
            && let Some(old) = progress.bind_to(id)
        {
            engine.forget_all();
            work.hand_over = HandOver::default();
            work.notices.push((
                Reason::ClusterReplaced,
                format!("the cluster was replaced: its ID was {old}, and is {id}"),
            ));
        }
        let (fleet, waker) = (&work.shared.peers.fleet, &engine.applier().goal_changed);
        progress.has_schedule = fleet.has_schedule(target, waker);
        let is_bound = progress.has_schedule && !session.is_dry_run() && engine.inventory().has_applied_any();
        let closed = is_bound.then(|| fleet.closed(target, Timestamp::now(), waker)).flatten();
        Self { resolved, target, session, alarm, record, engine, progress, work, closed }
    }

    pub fn fleet(&self) -> &Fleet {
        &self.work.shared.peers.fleet
    }

    pub fn waker(&self) -> &Waker {
        &self.engine.applier().waker
    }

    pub fn is_release_stored(&self) -> bool {
        self.record.delivery().release() == self.progress.release.status()
    }

    pub async fn save(&mut self, blocker: Blocker) -> Result<(), Error> {
        self.record.save(self.progress, self.engine.inventory(), blocker.into()).await
    }

    /// With a `gate`, the status goes on naming that, because the applies are only repairs of an older revision.
    pub async fn apply_objects(&mut self, gate: Option<&Blocker>) -> Result<Convergence, Error> {
        let Self { resolved, target, .. } = *self;
        let mut store = Store { record: self.record, progress: self.progress, resolved, target, gate };
        self.engine.converge(&mut store, &mut self.work.changes, self.alarm).await
    }

    pub async fn prune_objects(
        &mut self,
        policy: RemovalPolicy,
        findings: &mut Findings,
    ) -> Result<(), Error> {
        let Self { resolved, target, session, alarm, .. } = *self;
        let mut store = Store { record: self.record, progress: self.progress, resolved, target, gate: None };
        self.engine.prune(session, policy, &mut store, &mut self.work.changes, findings, alarm).await
    }
}

/// The record, as the engine sees it.
struct Store<'a, R> {
    record: &'a mut R,
    progress: &'a Progress,
    resolved: &'a ResolvedManifest,
    target: &'a ClusterTarget,
    gate: Option<&'a Blocker>,
}

impl<R: Record> InventoryStore for Store<'_, R> {
    type Error = Error;

    async fn write_ahead(&mut self, inventory: &Inventory, applies: usize) -> Result<(), Error> {
        if self.record.covers(inventory) && self.record.delivery().release() == self.progress.release.status()
        {
            return Ok(());
        }
        let progressing =
            || Blocker::new(Reason::Progressing, format!("applying {}", counted(applies, "object")));
        let mut report = Report::from(self.gate.cloned().unwrap_or_else(progressing));
        // A repair does not end a hold.
        let stored =
            self.record.delivery().status.as_ref().filter(|status| status.revision == self.progress.revision);
        report.held_removal = stored.and_then(|status| status.held_removal.clone());
        self.record.save(self.progress, inventory, report).await
    }

    async fn is_goal_current(&mut self) -> Result<bool, Error> {
        self.record.is_current(self.resolved, self.target).await
    }
}
