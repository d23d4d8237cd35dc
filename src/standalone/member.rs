//! Runs one manifest again and again, as the operator does, until all manifests of the run are done at once.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    events::Event,
    plan::{Member, Verb},
    record::TargetRecord,
};
use crate::{
    api::{Blocker, Readiness, Reason},
    delivery::{self, Error, Goal, Record, Stop},
    engine::{RemovalPolicy, Report, Session, Summary},
    task::{Alarm, Waker},
};

/// Nothing watches the record of another run.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The manifests that are done. One that waits for another to take an object over comes with its waker.
pub struct Finished {
    pub count: usize,
    pub done: Mutex<BTreeMap<String, Option<Waker>>>,
}

impl Finished {
    fn are_all(&self) -> bool {
        let done = self.done.lock();
        done.len() == self.count && !done.values().flatten().any(Waker::has_fired)
    }
}

pub struct Worker<'a> {
    pub member: Member<'a>,
    pub record: TargetRecord<'a>,
    pub session: Session,
    pub verb: Verb,
    pub started: Instant,
}

impl Worker<'_> {
    /// An error that is not `stalled` only ends the attempt.
    pub async fn run(mut self, finished: &Finished) -> Result<(), Blocker> {
        let (name, applier) = (self.member.manifest.name(), self.member.state.engine.applier().clone());
        loop {
            finished.done.lock().remove(&name);
            applier.waker.reset();
            applier.goal_changed.reset();
            let alarm = Alarm::default();
            let report = Box::pin(self.round(&alarm)).await;
            self.publish_changes(&name);
            let report = report.map_err(|error| Blocker::new(Reason::Progressing, error.to_string()))?;
            match report.as_ref().map(|report| &report.readiness.ready) {
                Some(Ok(_)) => {
                    let waker = self.member.state.engine.has_removals().then(|| applier.waker.clone());
                    finished.done.lock().insert(name.clone(), waker);
                }
                Some(Err(blocker)) if blocker.stalled => return Err(blocker.clone().within(name)),
                _ => {}
            }
            if finished.are_all() {
                return Ok(());
            }
            tokio::select! {
                () = applier.waker.woken() => {}
                () = alarm.expired() => {}
            }
            tokio::task::yield_now().await;
        }
    }

    async fn round(&mut self, alarm: &Alarm) -> Result<Option<Report>, Error> {
        let Member { resolved, target, state, .. } = &mut self.member;
        state.follow(resolved, Some(target), true, self.record.delivery());
        let report = match self.verb {
            Verb::Apply => self.apply(alarm).await?,
            Verb::Delete => Some(self.delete(alarm).await?),
        };
        let Some(report) = report else { return Ok(None) };
        let state = &self.member.state;
        if self.verb == Verb::Delete && report.readiness.ready.is_ok() {
            self.record.delete().await?;
        }
        self.record.save(&state.progress, state.engine.inventory(), report.clone()).await?;
        Ok(Some(report))
    }

    async fn apply(&mut self, alarm: &Alarm) -> Result<Option<Report>, Error> {
        if let Some(blocker) = self.awaited_run().await? {
            alarm.set(Instant::now() + POLL_INTERVAL);
            return Ok(Some(blocker.into()));
        }
        let Member { resolved, target, state, .. } = &mut self.member;
        let result =
            delivery::run(Goal { resolved, target }, &self.session, &mut self.record, state, alarm).await;
        let mut report = result.map(Some).or_else(Stop::into_report)?;
        // Nobody can approve a removal while the run goes on.
        if let Some(Report { readiness, held_removal: Some(held), .. }) = &mut report
            && let Err(blocker @ Blocker { reason: Reason::RemovalHeld, .. }) = &mut readiness.ready
        {
            blocker.message = format!("{}; to allow this, add --approve-removal", held.message);
            blocker.stalled = readiness.applied;
        }
        Ok(report)
    }

    /// As in the operator, a revision that has been let through does not wait again.
    async fn awaited_run(&self) -> Result<Option<Blocker>, Error> {
        let admitted =
            self.record.delivery().status.as_ref().and_then(|status| status.admitted_revision.as_ref());
        if admitted == self.member.state.progress.revision.as_ref() {
            return Ok(None);
        }
        for name in &self.member.manifest.dependencies {
            let stored =
                self.record.context.store.read(name).await.map_err(Error::on_target("read a record"))?;
            let state = match stored.and_then(|stored| stored.record) {
                Some(record) if record.is_ready => continue,
                Some(_) => "was not Ready when it was last applied",
                None => "is not among the files, and has not been applied to this cluster",
            };
            return Ok(Some(Blocker::new(
                Reason::WaitingForDependency,
                format!("ManagedManifest {name} {state}"),
            )));
        }
        Ok(None)
    }

    async fn delete(&mut self, alarm: &Alarm) -> Result<Report, Error> {
        let Member { resolved, target, state, .. } = &mut self.member;
        let has_passed = |time| alarm.is_due_or_set(self.started + time);
        let policy = RemovalPolicy::for_deletion(&resolved.manifest.spec, Duration::ZERO, has_passed);
        let goal = Goal { resolved, target };
        let findings = delivery::remove(goal, policy, &self.session, &mut self.record, state, alarm).await?;
        if state.has_cleanup_left() {
            return Ok(findings.into_teardown_report());
        }
        let readiness = Readiness { applied: true, ready: Ok("it has left the cluster".to_owned()) };
        Ok(Report::from(readiness))
    }

    fn publish_changes(&mut self, name: &str) {
        let work = &mut self.member.state.work;
        let Summary { drifts, notices, .. } = Summary::of(std::mem::take(&mut work.changes));
        let repairs = drifts.into_iter().map(|drift| (Reason::Repaired, format!("repaired {drift}")));
        for (reason, message) in work.notices.drain(..).chain(repairs).chain(notices) {
            self.record.context.events.send(Event::Notice(name.to_owned(), reason, message));
        }
    }
}
