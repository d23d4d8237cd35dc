//! Brings the target to one revision: its objects and, if it has a chart, the hooks around them.

use std::{collections::HashSet, sync::Arc};

use super::{Inputs, Reconciler, chart::ChartContent, peers::Substituted, record::StatusStore};
use crate::{
    api::{Blocker, HookEvent, Key, Reason},
    delivery::Standing,
    engine::{Convergence, Goal, Report, Retained},
    helm::{ReleaseContent, hooks::steps},
    manifest::{Objects, Revision, TargetContent},
    object::Stage,
    operator::error::Error,
};

pub(super) enum Outcome {
    /// All objects of the revision are being worked on. With what else keeps the Delivery from being ready.
    Converging(Convergence, Option<Blocker>),
    /// It did not get that far, so nothing may be pruned. With what to report, if anything.
    Stopped(Option<Report>),
}

impl Reconciler {
    /// `gate` is given if it holds back a newer revision than this one.
    pub(super) async fn converge(
        &mut self,
        inputs: Inputs<'_>,
        revision: Arc<Revision>,
        content: TargetContent,
        gate: Option<&Blocker>,
    ) -> Result<Outcome, Error> {
        let TargetContent { objects, chart } = content;
        let goal = |objects: &Arc<Objects>, is_partial| Goal {
            revision: revision.clone(),
            objects: objects.clone(),
            is_newest: gate.is_none() && inputs.resolved.standing() == Standing::Newest,
            is_partial,
            retained: Retained::default(),
        };
        self.switch_release(chart.as_deref());
        let Some(chart) = chart else {
            return self.converge_objects(inputs, goal(&objects, false), gate).await;
        };
        if self.record.release.hook_event().is_some_and(HookEvent::is_delete) && self.is_hook_running() {
            let blocker = Blocker::new(
                Reason::Progressing,
                "waiting for a delete hook that has already started to finish",
            );
            return Ok(Outcome::Stopped(Some(blocker.into())));
        }

        let content = ChartContent { revision: revision.clone(), inputs: chart, others: objects };
        let release = Box::pin(self.release_content(inputs, &content)).await?;
        let objects = release.as_ref().ok().filter(|_| gate.is_none()).map(|release| release.objects.clone());
        self.publisher
            .publish(Substituted { revision: inputs.resolved.revision_name(Some(inputs.target)), objects });
        let release = match release {
            Ok(release) => release,
            Err(blocker) => {
                self.repair_delivered(inputs, gate.unwrap_or(&blocker)).await?;
                return Ok(Outcome::Stopped(Some(blocker.into())));
            }
        };
        if let Some(outcome) =
            Box::pin(self.run_pre_hooks(inputs, &release, goal(&release.prerequisites, true), gate)).await?
        {
            return Ok(outcome);
        }
        self.sync_release_record(inputs).await;
        let outcome = self.converge_objects(inputs, goal(&release.objects, false), gate).await?;
        let Outcome::Converging(convergence, _) = outcome else { return Ok(outcome) };
        let hook = Box::pin(self.run_post_hooks(inputs, &release, gate)).await?;
        self.sync_release_record(inputs).await;
        Ok(Outcome::Converging(convergence, self.record.release.render_failure().cloned().or(hook)))
    }

    /// Returns `None` if none are left to run.
    async fn run_pre_hooks(
        &mut self,
        inputs: Inputs<'_>,
        release: &ReleaseContent,
        mut prerequisites: Goal,
        gate: Option<&Blocker>,
    ) -> Result<Option<Outcome>, Error> {
        let Some(event @ (HookEvent::PreInstall | HookEvent::PreUpgrade)) = self.record.release.hook_event()
        else {
            return Ok(None);
        };
        if !steps::steps(&release.hooks, event).is_empty() {
            let except = release.hooks.iter().map(|hook| hook.object.id.clone()).collect();
            prerequisites.retained = Retained { except, ..self.retained(inputs).await? };
            let outcome = self.converge_objects(inputs, prerequisites, gate).await?;
            let Outcome::Converging(convergence, _) = outcome else { return Ok(Some(outcome)) };
            // A Secret may be for a namespace that the chart creates later, so only definitions must succeed.
            let mut definitions =
                release.prerequisites.iter().filter(|object| object.id.stage() == Stage::Definitions);
            if convergence != Convergence::Complete
                || !definitions.all(|object| self.engine.inventory().has_applied(object))
            {
                let mut findings = self.engine.findings();
                findings.unapplied += 1;
                findings.obstacle = Some(Blocker::new(
                    Reason::Progressing,
                    format!("applying the objects that the {event} hooks need"),
                ));
                return Ok(Some(Outcome::Stopped(Some(findings.into_report()))));
            }
        }
        let pending = self.run_hooks(inputs, &release.hooks, gate).await?;
        Ok(pending.map(|blocker| Outcome::Stopped(Some(blocker.into()))))
    }

    /// A whole goal that the engine accepts becomes the delivered content.
    async fn prepare(&mut self, inputs: Inputs<'_>, goal: Goal) -> Result<(), Blocker> {
        let is_new = !goal.is_partial && !self.record.delivered.is_last(&goal.objects);
        let Some(names) = is_new.then(|| self.record.admitted_content()).flatten() else {
            return self.engine.prepare(inputs.session, goal, inputs.alarm).await;
        };
        let removed_before: HashSet<_> =
            self.engine.inventory().removed().map(|(id, _)| id.clone()).collect();
        let (revision, objects) = (goal.revision.clone(), goal.objects.clone());
        self.engine.prepare(inputs.session, goal, inputs.alarm).await?;
        let has_leftovers = self.engine.inventory().removed().any(|(id, _)| !removed_before.contains(id));
        self.record.delivered.push(names, revision, objects, has_leftovers);
        Ok(())
    }

    async fn converge_objects(
        &mut self,
        inputs: Inputs<'_>,
        mut goal: Goal,
        gate: Option<&Blocker>,
    ) -> Result<Outcome, Error> {
        let Inputs { resolved, target, alarm, .. } = inputs;
        let is_whole_and_admitted = gate.is_none() && !goal.is_partial;
        if !goal.is_partial && self.engine.has_held_removals() {
            goal.retained = Box::pin(self.retained(inputs)).await?.without_last();
        }
        if let Err(blocker) = self.prepare(inputs, goal).await {
            self.repair_delivered(inputs, gate.unwrap_or(&blocker)).await?;
            return Ok(Outcome::Stopped(Some(blocker.into())));
        }
        if is_whole_and_admitted && self.record.take_reconcile_request(&resolved.manifest, target) {
            self.engine.reapply_all();
        }
        let mut store = StatusStore::new(&mut self.record, resolved, target).held_back_by(gate);
        Ok(match self.engine.converge(&mut store, &mut self.changes, alarm).await? {
            Convergence::Superseded => Outcome::Stopped(None),
            Convergence::ClusterIdUnconfirmed => {
                let message = format!("target {}: its clusterID cannot be confirmed", Key::of(target).name);
                Outcome::Stopped(Some(Blocker::new(Reason::WaitingForTarget, message).into()))
            }
            convergence => Outcome::Converging(convergence, None),
        })
    }
}
