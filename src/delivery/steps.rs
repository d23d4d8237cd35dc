//! The steps of a run, from the gates to the outputs.
//!
//! A dry run takes the same steps, except that it passes the gates and the removal limit, only names the hooks, and
//! reads no outputs.

use super::{
    bundle::Bundle,
    context::{Goal, Run, Stop},
    error::Error,
    gates,
    outputs::OutputReader,
    record::Record,
    state::State,
};
use crate::{
    api::{Blocker, Key, Reason},
    engine::{Convergence, Findings, RemovalPolicy, Report, Session},
    task::Alarm,
};

/// Brings the target to the manifest's revision, or removes the objects if the manifest no longer selects it.
///
/// The inventory is written ahead, so a run may be cancelled at any point.
pub async fn run(
    goal: Goal<'_>,
    session: &Session,
    record: &mut impl Record,
    state: &mut State,
    alarm: &Alarm,
) -> Result<Report, Stop> {
    let mut run = Run::start(goal, session, record, state, alarm);
    if goal.resolved.selects(&Key::of(goal.target).name, Some(goal.target)) {
        Box::pin(run.apply()).await
    } else {
        Box::pin(run.leave()).await
    }
}

/// Removes all objects of a manifest that is being deleted.
pub async fn remove(
    goal: Goal<'_>,
    policy: RemovalPolicy,
    session: &Session,
    record: &mut impl Record,
    state: &mut State,
    alarm: &Alarm,
) -> Result<Findings, Error> {
    Run::start(goal, session, record, state, alarm).remove_all(policy).await
}

impl<R: Record> Run<'_, R> {
    async fn apply(&mut self) -> Result<Report, Stop> {
        let Self { resolved, target, session, alarm, .. } = *self;
        let (bundle, content) = match self.work.substitute(resolved, target, Some(session), alarm).await {
            Ok(substituted) => substituted,
            Err(blocker) => return Err(self.only_repair(blocker).await),
        };
        self.admit(&bundle, &content).await?;
        Box::pin(self.take_over_from_apply(&content)).await?;

        let (convergence, obstacle) = self.converge(&bundle, content, None).await?;
        let mut findings = self.engine.findings();
        findings.obstacle = obstacle;
        if (bundle.template.outputs.is_some() || self.progress.output.is_some()) && !session.is_dry_run() {
            // The watch on an output's object may be behind the one that has just made it healthy.
            let becomes_ready =
                findings.is_ready() && self.progress.reason_in(self.record.delivery()) != Some(Reason::Ready);
            let missing = Box::pin(self.sync_outputs(&bundle, becomes_ready)).await?;
            // A value that is missing is often only the effect of an object that is not ready.
            let missing = missing.filter(|missing| findings.is_ready() || missing.reason.is_fault());
            findings.obstacle = findings.obstacle.or(missing);
        }
        let policy = RemovalPolicy::for_prune(&resolved.manifest.spec, session.limits().grace);
        findings.held_removal = self.held_objects(policy).await;
        if findings.held_removal.is_none() {
            self.prune_objects(policy, &mut findings).await?;
        }
        self.drop_earlier_content(policy).await;

        let report = findings.into_report();
        let was_progressing = self.progress.reason_in(self.record.delivery()) == Some(Reason::Progressing);
        match convergence {
            Convergence::Checking => Err(Stop::Unfinished(None)),
            // Writing the progress of a large fleet every few seconds would only slow it down.
            Convergence::Applying if report.is_progressing() && was_progressing => {
                Err(Stop::Unfinished(None))
            }
            Convergence::Applying => Err(Stop::Unfinished(Some(Box::new(report)))),
            _ => Ok(report),
        }
    }

    /// Nothing can be delivered, so the target keeps what it has.
    async fn only_repair(&mut self, cause: Blocker) -> Stop {
        self.work.stop_waiting();
        self.blocked_by(cause, None).await
    }

    /// Returns what keeps the outputs from being there. The last values stay while any is missing.
    /// With `afresh`, the values are read even if no watch has reported a change.
    async fn sync_outputs(&mut self, bundle: &Bundle, afresh: bool) -> Result<Option<Blocker>, Error> {
        let Self { target, session, alarm, .. } = *self;
        let values = bundle.template.target_values(target);
        let name = bundle.name_for(&values);
        self.work.outputs.take_if(|reader| !reader.is_for(session, &name));
        if self.work.outputs.is_none() {
            let start = |outputs| {
                Box::new(OutputReader::new(name, outputs, session.clone(), self.engine.applier().clone()))
            };
            match bundle.outputs_for(&Key::of(target).name, &values) {
                Ok(outputs) => self.work.outputs = outputs.map(start),
                Err(problem) => return Ok(Some(problem.into())),
            }
        }
        let mut new = None;
        if let Some(reader) = &mut self.work.outputs {
            match reader.read(afresh, alarm).await {
                Ok(values) => new = Some((&reader.outputs.destination, values)),
                Err(blocker) => return Ok(Some(blocker)),
            }
        }
        let destination = new.as_ref().map(|(destination, _)| (*destination).clone());
        let refusal = self.record.save_outputs(self.progress.output.as_ref(), new, alarm).await?;
        if refusal.is_none() {
            self.progress.output = destination;
        }
        Ok(refusal)
    }

    /// The manifest no longer selects the target.
    async fn leave(&mut self) -> Result<Report, Stop> {
        // The manifest may have moved to another name for this cluster, where it cannot say yet what it wants.
        if let Err(blocker) = &self.resolved.variants {
            return Err(self.only_repair(blocker.clone()).await);
        }
        self.work.stop_waiting();
        let policy = RemovalPolicy::for_leaving(&self.resolved.manifest.spec, self.session.limits().grace);
        self.await_window_to_leave().await?;
        self.check_departure(policy).await?;
        Ok(self.remove_all(policy).await?.into_report())
    }

    /// Removes all objects, after those of the manifests that depend on this one and are leaving too.
    async fn remove_all(&mut self, policy: RemovalPolicy) -> Result<Findings, Error> {
        let Self { resolved, target, session, .. } = *self;
        self.engine.stop();
        self.engine.want_nothing();
        let mut findings = Findings::default();
        if policy.keep_all.is_none()
            && !session.is_dry_run()
            && let Some(dependent) = gates::leaving_dependent(self.fleet(), resolved, target, self.waker())
        {
            let message =
                format!("waiting until ManagedManifest {dependent}, which depends on this one, is removed");
            self.engine.postpone_prune(&Blocker::new(Reason::Deleting, message), &mut findings);
        } else if let Some(hook) = Box::pin(self.run_pre_delete_hooks(policy)).await? {
            let blocker = Blocker::new(Reason::Deleting, "waiting for the chart to be uninstalled");
            self.engine.postpone_prune(&blocker, &mut findings);
            findings.obstacle = Some(hook);
        } else {
            self.prune_objects(policy, &mut findings).await?;
            self.drop_earlier_content(policy).await;
            findings.obstacle = Box::pin(self.run_post_delete_hooks()).await?;
            Box::pin(self.give_back_to_apply()).await;
        }
        Ok(findings)
    }
}
