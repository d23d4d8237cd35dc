//! The two jobs on one wanted object: check what it needs, and apply it.

pub mod action;
mod last_response;
mod modes;
mod repair;
pub mod state;

use std::sync::Arc;

use tokio::time::Instant;

use self::{
    action::{Action, Presence},
    last_response::{LastResponse, POLL_INTERVAL},
    state::ObjectState,
};
use super::{
    applier::Applier,
    apply::{Apply, ApplyError, adoption::ApplyPolicy},
    change_set::{Change, ChangeKind, ChangeSet, Drift},
    health::{self, Assessment, ObjectStatus},
    inventory::entry::Entry,
    kinds::WatchedKind,
    retry::{Attempt, Failure, Retrier, Retries, object_suspension},
    session::{ObjectSession, Session},
};
use crate::{
    api::{Blocker, DriftPolicy, Reason},
    health::Passed,
    manifest::Revision,
    object::{Desired, Live, Mode, ObjectId},
    target::{self, Cached, Observed, Warnings},
    task::{Alarm, RetryPolicy, Waker},
};

/// What all jobs for one revision share.
pub struct JobContext {
    pub session: Session,
    pub applier: Arc<Applier>,
    pub retries: Arc<Retries>,
    pub revision: Arc<Revision>,
    pub policy: ApplyPolicy,
}

/// An apply that a check has found necessary.
pub struct PendingApply {
    attempt: Attempt,
    observed: Option<Box<Observed>>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Deliver,
    Repair,
    /// Nothing is known to be wrong with the object.
    Resync,
}

pub enum JobResult {
    Settled(ObjectStatus),
    /// The entry is ready to be written ahead.
    NeedsApply(Box<PendingApply>),
}

enum Decision {
    Settled(ObjectStatus),
    Apply(Option<Observed>, Purpose),
}

/// It owns all that it needs, so it can run as a task while the engine goes on with other objects.
pub struct ObjectJob {
    pub context: Arc<JobContext>,
    pub id: ObjectId,
    pub object: Arc<Desired>,
    pub kind: WatchedKind,
    /// The object is checked again when this fires, or when `alarm` expires.
    pub waker: Waker,
    pub alarm: Alarm,
    pub entry: Entry,
    pub state: ObjectState,
    pub changes: ChangeSet,
}

impl ObjectJob {
    /// Makes the pending apply if there is one, and otherwise checks the object.
    pub async fn run(&mut self, pending: Option<Box<PendingApply>>, resync: bool) -> JobResult {
        let result = match pending {
            Some(pending) => Box::pin(self.apply(*pending)).await,
            None => Box::pin(self.check(resync)).await,
        };
        if let (Some(response), JobResult::Settled(status)) = (&mut self.state.last_response, &result) {
            response.is_ready &= status.is_ok();
            // After a failure, the retry's own timer decides when the object is looked at again.
            if self.state.retry.is_none() {
                self.alarm.set(response.expires(self.kind.watch.has_failed()));
            }
        }
        result
    }

    /// With `resync`, an object that seems to be in order is applied too.
    async fn check(&mut self, resync: bool) -> JobResult {
        if let Some(blocker) = self.state.retry.as_ref().and_then(|retry| self.retrier().pending(retry)) {
            return JobResult::Settled(Err(blocker));
        }
        self.watch_by_name();
        let last = self.state.retry.take().map(|retry| *retry);
        let attempt = self.retrier().begin(last);
        match self.decide(resync).await {
            Ok(Decision::Settled(status)) => {
                self.retrier().succeeded(&attempt);
                JobResult::Settled(status)
            }
            Ok(Decision::Apply(observed, purpose)) => {
                self.entry.sent |= self.object.mode != Mode::Absent;
                JobResult::NeedsApply(Box::new(PendingApply {
                    attempt,
                    observed: observed.map(Box::new),
                    purpose,
                }))
            }
            Err(error) => self.fail(attempt, self.failure(&error)),
        }
    }

    async fn apply(&mut self, pending: PendingApply) -> JobResult {
        let PendingApply { attempt, observed: before, purpose } = pending;
        self.watch_by_name();
        if self.object.mode == Mode::Absent {
            return Box::pin(self.delete(attempt)).await;
        }
        let watch_reported = self.subscribe();
        let warnings = Warnings::default();
        let apply = Apply {
            applier: &self.context.applier,
            session: &self.context.session,
            api: self.api().with_warnings(&warnings),
            object: &self.object,
            entry: &self.entry,
            policy: self.context.policy.for_object(&self.object),
            is_repair: purpose == Purpose::Repair,
            waker: &attempt.waker,
        };
        let run = async {
            let applied = apply.run(before.as_deref()).await?;
            let is_sensitive =
                |live: &Live| self.entry.sensitive || apply.applier.is_sensitive(&self.id, live);
            Ok((self.observe(&applied.live), applied.notices(&warnings, is_sensitive)))
        };
        let budget = &self.context.session.cluster().transport.budget;
        let result = budget.run_apply(self.object.size, self.context.revision.id, Box::pin(run)).await;
        let failure = match result {
            Ok((observed, notices)) => {
                self.retrier().succeeded(&attempt);
                if purpose == Purpose::Deliver {
                    notices.into_iter().for_each(|notice| self.report(notice));
                }
                if purpose == Purpose::Repair
                    && let Some(drift) = Drift::undone(before.as_deref(), &observed)
                {
                    self.report(ChangeKind::Drifted(drift));
                }
                self.record_apply(&observed, purpose);
                self.remember(Some(observed.clone()), watch_reported.clone());
                match self.status(&observed, false).await {
                    Ok(status) => return JobResult::Settled(status),
                    Err(error) => self.failure(&error),
                }
            }
            Err(ApplyError::Request(error)) => self.failure(&error),
            Err(ApplyError::Blocked(failure)) => failure,
            // Nothing was known to be wrong with it, so a check decides. It may be a Job that its TTL removed.
            Err(ApplyError::Gone) if purpose == Purpose::Resync => {
                self.state.last_response = None;
                Failure::new(Reason::Progressing, "not found", RetryPolicy::Normal)
            }
            Err(ApplyError::Gone) => self.forget_object(),
            // The watch was behind. The next check goes by what the server has just said.
            Err(ApplyError::WrongMode(live)) => {
                self.remember(live.map(|live| self.observe(&live)), watch_reported);
                self.waker.wake();
                return JobResult::Settled(Err(Blocker::new(Reason::Progressing, "applying")));
            }
            Err(ApplyError::DeletedToRecreate) => {
                self.report(ChangeKind::DeletedToRecreate);
                self.forget_object()
            }
        };
        // The change that would end the wait may have come while the apply was under way.
        if failure.retries_on_object_change() && watch_reported.has_fired() {
            attempt.waker.wake();
        }
        self.fail(attempt, failure)
    }

    async fn decide(&mut self, resync: bool) -> Result<Decision, target::Error> {
        let found = self.latest_observation().await?;
        if found.as_ref().is_some_and(|found| found.suspended) {
            self.report(ChangeKind::Blocked(object_suspension()));
            return Ok(Decision::Settled(Err(object_suspension())));
        }
        if let Some(decision) = self.decide_by_mode(found.as_ref()).await? {
            return Ok(decision);
        }
        let recorded =
            found.as_ref().filter(|found| self.entry.uid.as_ref().is_none_or(|uid| *uid == found.uid));
        let deleted = self.entry.uid.as_ref().and_then(|uid| self.kind.watch.deleted_job(uid));
        if let Some(observed) = recorded.or(deleted.as_ref()) {
            self.note_job_outcome(observed);
        }
        let absence = if deleted.is_some() { Presence::Deleted } else { Presence::Missing };
        let presence = recorded.map_or(absence, Presence::Present);

        let policy = self.context.policy.drift;
        let mut action =
            action::decide(&self.object, &self.entry, presence, &self.context.applier.manager, policy);
        if let (Action::CheckHealth | Action::ReportDrift, Some(observed)) = (&action, recorded)
            && self.has_other_content_of_ours(observed).await?
        {
            action = Action::Apply;
        }
        self.state.is_left_absent = matches!(action, Action::LeaveAbsent(_));
        let purpose = match (action, recorded) {
            (Action::LeaveAbsent(status), _) => {
                return Ok(Decision::Settled(status.map(|()| Passed::Healthy)));
            }
            (Action::AwaitDeletion, _) => {
                let blocker =
                    Blocker::new(Reason::Progressing, "waiting for the object's deletion to finish");
                self.report(ChangeKind::Blocked(blocker.clone()));
                return Ok(Decision::Settled(Err(blocker)));
            }
            (Action::CheckHealth, Some(observed)) => {
                if policy != DriftPolicy::Repair || !(resync || self.may_be_overwritten(observed)) {
                    return self.status(observed, false).await.map(Decision::Settled);
                }
                Purpose::Resync
            }
            (Action::ReportDrift, Some(observed)) => {
                return self.status(observed, true).await.map(Decision::Settled);
            }
            (Action::Repair, _) => match self.drift_backoff().await? {
                Some(blocker) => return Ok(Decision::Settled(Err(blocker))),
                None => Purpose::Repair,
            },
            _ => Purpose::Deliver,
        };
        if recorded.is_none() && self.entry.uid.is_some() {
            self.entry.forget_object();
        }
        Ok(Decision::Apply(found, purpose))
    }

    /// The latest that is known of whatever has the object's name.
    async fn latest_observation(&mut self) -> Result<Option<Observed>, target::Error> {
        if self.entry.uid.is_some() || self.object.mode != Mode::Apply {
            self.kind.watch.synced().await;
        }
        let watch = &self.kind.watch;
        let ours = self.state.last_response.as_ref().and_then(|response| response.observed.as_ref());
        let is_watch_behind = ours.is_some_and(|ours| {
            // An event between the two questions wakes the object, and cannot make it look deleted.
            watch.subscribe(&self.id.namespace, &self.id.name, &self.waker);
            watch.is_behind(&ours.resource_version)
        });
        let cached = watch.get(&self.id.namespace, &self.id.name, &self.waker);
        self.state.last_response.take_if(|response| {
            !response.is_newer_than(&cached, is_watch_behind)
                || response.expires(watch.has_failed()) <= Instant::now()
        });
        if let Some(response) = &self.state.last_response {
            return Ok(response.observed.clone());
        }
        if let Cached::Present(observed) = cached {
            return Ok(Some(observed));
        }
        // A first apply finds out by itself, in the same request. The other modes have a watch that can tell.
        if self.entry.uid.is_none() && (self.object.mode == Mode::Apply || matches!(cached, Cached::Absent)) {
            return Ok(None);
        }
        // The watch cannot tell a deleted object from one that has lost its label.
        let watch_reported = self.subscribe();
        let observed = self.api().get().await?.map(|live| self.observe(&live));
        self.remember(observed.clone(), watch_reported);
        Ok(observed)
    }

    /// A waker that fires when the watch next reports on the object.
    fn subscribe(&self) -> Waker {
        let waker = self.waker.child();
        self.kind.watch.subscribe(&self.id.namespace, &self.id.name, &waker);
        waker
    }

    fn remember(&mut self, observed: Option<Observed>, watch_reported: Waker) {
        self.state.last_response = Some(Box::new(LastResponse::new(observed, watch_reported)));
    }

    fn may_be_overwritten(&mut self, observed: &Observed) -> bool {
        let cancelled = &mut self.state.cancelled_apply;
        let is_suspect =
            cancelled.as_ref().is_some_and(|apply| apply.our_resource_version != observed.resource_version);
        cancelled.take_if(|apply| Instant::now() > apply.may_land_until);
        is_suspect
    }

    fn note_job_outcome(&mut self, observed: &Observed) {
        if self.object.expires && self.entry.digest.is_some() {
            self.entry.outcome = observed.outcome.or(self.entry.outcome);
        }
    }

    /// The status of an object that is there and is not to be applied.
    async fn status(
        &mut self,
        observed: &Observed,
        report_drift: bool,
    ) -> Result<ObjectStatus, target::Error> {
        match self.state.repairs.as_ref().and_then(|repairs| repairs.backoff.active_until(Instant::now())) {
            Some(end) => self.alarm.set(end),
            None => self.state.repairs = None,
        }
        if let Some(blocker) = self.slowed_repairs() {
            return Ok(Err(blocker));
        }
        let Assessment { status, needs_polling } = self.inspect(observed, report_drift).await?;
        if needs_polling {
            self.state.inspection = None;
            self.alarm.set(Instant::now() + POLL_INTERVAL);
        }
        Ok(status)
    }

    /// Reads the whole object only if the watch's summary of it is not enough.
    async fn inspect(
        &mut self,
        observed: &Observed,
        report_drift: bool,
    ) -> Result<Assessment, target::Error> {
        let check = self.context.revision.checks.get(&self.id);
        // Whether another manifest has put a Secret's value into the object shows only in the whole object.
        let may_quote_others =
            observed.health.has_quote() && observed.has_other_manifest(&self.context.applier.manager);
        if !report_drift
            && check.is_none()
            && !may_quote_others
            && let Some(assessment) =
                health::assess_summary(self.api(), &observed.health, self.entry.sensitive).await?
        {
            return Ok(assessment);
        }
        if let Some((version, status)) = self.state.inspection.as_deref()
            && *version == observed.resource_version
        {
            return Ok(status.clone());
        }
        let status = match self.api().get().await? {
            None => Assessment::blocked(Reason::Progressing, "not found"),
            Some(live) => {
                if let Some(difference) = report_drift.then(|| self.differences(&live)).flatten() {
                    Assessment::blocked(Reason::Drifted, difference)
                } else {
                    let sensitive =
                        self.entry.sensitive || self.context.applier.is_sensitive(&self.id, &live);
                    health::assess(self.api(), check, live, sensitive).await?
                }
            }
        };
        self.state.inspection = Some(Box::new((observed.resource_version.clone(), status.clone())));
        Ok(status)
    }

    fn record_apply(&mut self, observed: &Observed, purpose: Purpose) {
        self.entry.uid = Some(observed.uid.clone());
        self.entry.origin = observed.origin;
        self.entry.fingerprint = observed.fingerprint(&self.context.applier.manager);
        self.entry.values = self.values(observed);
        self.state.is_verified = true;
        self.entry.digest = Some(self.object.digest);
        self.entry.edit = None;
        self.note_job_outcome(observed);
        if let Some(cancelled) = &mut self.state.cancelled_apply {
            cancelled.our_resource_version.clone_from(&observed.resource_version);
        }
        let is_repair = purpose == Purpose::Repair;
        if is_repair && let Some(repairs) = &mut self.state.repairs {
            repairs.backoff.repaired(Instant::now());
        }
        tracing::debug!(object = %self.id, is_repair, "applied");
        let preview = self.api().preview();
        self.report(if is_repair { ChangeKind::Repaired(preview) } else { ChangeKind::Applied(preview) });
    }

    fn forget_object(&mut self) -> Failure {
        self.entry.forget_object();
        self.state.last_response = None;
        Failure::new(Reason::Progressing, "recreating the object", RetryPolicy::Normal)
    }

    fn fail(&mut self, attempt: Attempt, mut failure: Failure) -> JobResult {
        if self.entry.uid.is_none() {
            failure = failure.until_created(&self.kind.served, &self.id);
        }
        if failure.retries_on_object_change() {
            self.kind.watch.subscribe(&self.id.namespace, &self.id.name, &attempt.waker);
        }
        let retry = self.retrier().failed(attempt, failure);
        let blocker = retry.blocker.clone();
        self.state.retry = Some(Box::new(retry));
        self.report(ChangeKind::Blocked(blocker.clone()));
        JobResult::Settled(Err(blocker))
    }

    fn report(&mut self, kind: ChangeKind) {
        self.changes.push(Change { id: self.id.clone(), kind, sensitive: self.entry.sensitive });
    }

    fn retrier(&self) -> Retrier<'_> {
        self.context.retries.retrier(&self.context.session, &self.waker, &self.alarm)
    }

    fn api(&self) -> ObjectSession<'_> {
        self.context.session.object(&self.kind.served, &self.id)
    }

    fn observe(&self, live: &Live) -> Observed {
        Observed::of(&self.id.group, &self.id.kind, live)
    }

    fn failure(&self, error: &target::Error) -> Failure {
        Failure::of_request(error, &self.id, &self.object.version, self.entry.sensitive)
    }
}
