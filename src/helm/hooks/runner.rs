//! Carries out one step of a chart's hooks, as [`crate::helm::hooks::steps`] decides.
//!
//! As under Helm, a hook's object is not in the inventory. It is neither repaired nor pruned.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use super::{
    annotations::runs_to_completion,
    steps::{self, HookAction, OVERDUE_AFTER, RUN_ANNOTATION, Step},
};
use crate::{
    api::{Blocker, Reason},
    engine::{Applier, Failure, ObjectSession, RETRY_INTERVAL, Retries, Retry, Session},
    health,
    object::{Desired, Live, ObjectId, Origin},
    target::{self, Cached, Guard, JobOutcome, Propagation, Watch, WatchScope},
    task::{Alarm, RetryPolicy},
};

/// Enough to delete, create and look, with room for an object that changes in between.
const MAX_TRIES: usize = 6;
/// How long the watch gets to tell how a Job ended that its TTL has removed.
const WATCH_LAG: Duration = Duration::from_secs(5);

pub enum StepResult {
    Done,
    /// The engine's waker or the alarm tells when to come back.
    Pending(Blocker),
    /// The hook ran, and failed for this reason.
    Failed(String),
}

/// The work on one step. Dropping it ends the watch.
pub struct HookRunner {
    applier: Arc<Applier>,
    retries: Retries,
    retry: Option<Retry>,
    job: JobWatch,
}

/// A TTL of zero removes a Job as soon as it has ended, so only a watch sees how it ended.
#[derive(Default)]
struct JobWatch {
    watch: Option<Arc<Watch>>,
    /// With its UID, once it was seen running.
    started: Option<(ObjectId, String)>,
    missing_since: Option<Instant>,
}

impl HookRunner {
    pub fn new(applier: Arc<Applier>) -> Self {
        Self { applier, retries: Retries::default(), retry: None, job: JobWatch::default() }
    }

    /// Whether the step has started a Job that has not ended. The engine's waker fires when it does.
    pub fn is_job_running(&self) -> bool {
        self.job.watch.as_ref().zip(self.job.started.as_ref()).is_some_and(|(watch, (id, uid))| {
            let seen = watch.get(&id.namespace, &id.name, &self.applier.waker);
            id.kind == "Job"
                && matches!(seen, Cached::Present(job) if job.uid == *uid && job.outcome.is_none())
        })
    }

    /// `run` is the step's [mark](steps::mark).
    pub async fn advance(
        &mut self,
        session: &Session,
        step: Step<'_>,
        run: &str,
        alarm: &Alarm,
    ) -> StepResult {
        let retrier = self.retries.retrier(session, &self.applier.waker, alarm);
        if let Some(blocker) = self.retry.as_ref().and_then(|retry| retrier.pending(retry)) {
            return StepResult::Pending(blocker);
        }
        self.retries.start_round();
        let attempt = retrier.begin(self.retry.take());
        let try_once = Try { applier: &self.applier, job: &mut self.job, session, step, run, alarm };
        match try_once.run().await {
            Ok(result) => result,
            Err(failure) => {
                StepResult::Pending(self.retry.insert(retrier.failed(attempt, failure)).blocker.clone())
            }
        }
    }
}

struct Try<'a> {
    applier: &'a Applier,
    job: &'a mut JobWatch,
    session: &'a Session,
    step: Step<'a>,
    run: &'a str,
    alarm: &'a Alarm,
}

impl Try<'_> {
    async fn run(mut self) -> Result<StepResult, Failure> {
        let object = &*self.step.hook().object;
        let gvk = object.gvk();
        let kind = self.session.resolve(&gvk).await.map_err(|error| Failure::of_discovery(&error, &gvk))?;
        let kind = kind.ok_or_else(|| Failure::not_served(&gvk))?;
        let id = object.id.scoped(kind.namespaced);
        if matches!(self.step, Step::Run(_)) && runs_to_completion(&id) {
            let watch = self.job.watch.insert(self.session.watch(&kind, WatchScope::One(id.clone())));
            watch.synced().await;
            watch.subscribe(&id.namespace, &id.name, &self.applier.waker);
            if watch.has_failed() {
                self.alarm.set(Instant::now() + RETRY_INTERVAL);
            }
        }
        let api = self.session.object(&kind, &id);
        let failed =
            |error: target::Error| Failure::of_request(&error, &id, &object.version, object.sensitive);
        let waiting = |message: &str| Failure::new(Reason::Progressing, message, RetryPolicy::Fast);
        let mut live = api.get().await.map_err(failed)?;
        for _ in 0..MAX_TRIES {
            if let Some(result) = live.is_none().then(|| self.vanished(&id)).flatten() {
                return Ok(result);
            }
            let action =
                steps::decide(self.step, live.as_ref(), self.run, &self.applier.manager, Timestamp::now());
            if matches!(action, HookAction::Apply(_) | HookAction::Delete) {
                if live.as_ref().is_some_and(Live::is_suspended) {
                    return Err(Failure::suspended());
                }
                if self.applier.goal_changed.has_fired() {
                    return Ok(StepResult::Pending(Blocker::new(Reason::Progressing, "about to run")));
                }
                if !self.session.confirm_cluster_id().await {
                    return Err(waiting("the target's clusterID cannot be confirmed"));
                }
            }
            match (action, &live) {
                (HookAction::Apply(origin), _) => {
                    live = Some(self.apply(api, object, origin, live.as_ref()).await.map_err(failed)?);
                }
                (HookAction::Delete, Some(old)) => {
                    api.delete(old, Propagation::Background).await.map_err(failed)?;
                    live = api.get().await.map_err(failed)?;
                }
                (HookAction::AwaitDeletion, _) => {
                    return Err(waiting("waiting for the object's deletion to finish"));
                }
                (HookAction::AwaitOutcome(elapsed), Some(live)) => {
                    return Ok(self.running(id.clone(), live, elapsed));
                }
                (HookAction::Failed, Some(live)) => return Ok(StepResult::Failed(cause(object, live))),
                (HookAction::Refuse, _) => {
                    let message = "an object of this name exists and is not a hook, so it is not replaced";
                    return Err(Failure::new(Reason::HookFailed, message, RetryPolicy::Normal));
                }
                _ => return Ok(StepResult::Done),
            }
        }
        Err(waiting("the object keeps changing on the target; trying again"))
    }

    async fn apply(
        &self,
        api: ObjectSession<'_>,
        object: &Desired,
        origin: Origin,
        live: Option<&Live>,
    ) -> Result<Live, target::Error> {
        let mut body = object.body(origin);
        body["metadata"]["annotations"][RUN_ANNOTATION] = json!(self.run);
        let guard = live.map_or(Guard::Absent, |live| Guard::Uid(live.uid()));
        let apply = api.apply(body, &self.applier.manager, guard, true);
        self.session.cluster().transport.budget.run_apply(object.size, object.digest, apply).await
    }

    fn running(&mut self, id: ObjectId, live: &Live, elapsed: Duration) -> StepResult {
        self.job.started = Some((id, live.uid().to_owned()));
        let Some(left) = OVERDUE_AFTER.checked_sub(elapsed) else {
            return StepResult::Pending(Blocker::new(
                Reason::HookFailed,
                "the hook has not finished after 5 minutes",
            ));
        };
        self.alarm.set(Instant::now() + left + Duration::from_secs(1));
        StepResult::Pending(Blocker::new(Reason::Progressing, "it is running"))
    }

    /// What became of the Job that this step has started. `None` if nobody saw, so that it has to run again.
    fn vanished(&mut self, id: &ObjectId) -> Option<StepResult> {
        let (watch, (_, uid)) = self.job.watch.as_ref().zip(self.job.started.as_ref())?;
        let deleted = watch.deleted_job(uid);
        let last_seen = match watch.get(&id.namespace, &id.name, &self.applier.waker) {
            Cached::Present(observed) if observed.uid == *uid => Some(observed),
            _ => deleted.clone(),
        };
        match last_seen.and_then(|observed| observed.outcome) {
            Some(JobOutcome::Complete) => return Some(StepResult::Done),
            Some(JobOutcome::Failed) => {
                return Some(StepResult::Failed("it failed, and was removed".to_owned()));
            }
            None => {}
        }
        let give_up_at = *self.job.missing_since.get_or_insert_with(Instant::now) + WATCH_LAG;
        if deleted.is_none() && !self.alarm.is_due_or_set(give_up_at) {
            return Some(StepResult::Pending(Blocker::new(Reason::Progressing, "it is running")));
        }
        (self.job.started, self.job.missing_since) = (None, None);
        None
    }
}

fn cause(object: &Desired, live: &Live) -> String {
    let status = health::assess(&object.id.group, &object.id.kind, live).health.status(object.sensitive);
    status
        .err()
        .filter(|blocker| blocker.reason == Reason::Unhealthy)
        .map_or_else(|| "it failed".to_owned(), |blocker| blocker.message)
}
