//! The Delivery controller runs the [`Engine`] for one manifest on one target.
//!
//! ```text
//! choose the revision ─▶ converge ─▶ prune ─▶ events and metrics ─▶ status
//! (gates.rs)             (converge.rs)        (changes.rs)          (record.rs)
//! ```
//!
//! If the manifest has a chart, `chart.rs` renders it and `hooks.rs` runs its hooks. Whenever an edit cannot go ahead,
//! `delivered.rs` repairs what the target has.
//!
//! A Delivery that is being deleted goes to `teardown.rs` instead.

mod changes;
mod chart;
mod converge;
mod deletion;
mod delivered;
pub mod finished_jobs;
mod gates;
mod hooks;
mod limit;
mod outputs;
pub mod peers;
mod record;
pub mod render_queue;
mod teardown;

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};

use self::{
    changes::RepairEvents,
    chart::ChartHandles,
    converge::Outcome,
    deletion::LeaveReason,
    gates::Gates,
    outputs::OutputState,
    peers::{ClusterPeers, Substituted, SubstitutedPublisher},
    record::{DeliveryRecord, StatusStore},
    teardown::Teardown,
};
use super::{
    context::Context,
    error::Error,
    runtime::{
        runner::Reconcile,
        store::{IndexKey, Store},
    },
};
use crate::{
    api::{Blocker, ClusterTarget, Delivery, FINALIZER, Key, Lifecycle, Reason},
    delivery::{ResolvedManifest, TargetObjects, resolved::suspension},
    engine::{
        Applier, ChangeSet, Convergence, Engine, Findings, Inventory, InventoryStore, Patience,
        RemovalPolicy, Report, Session,
    },
    manifest::{Revision, TargetContent},
    object::Manager,
    target::{Cluster, Flow},
    task::{Alarm, Waker},
};

/// The engine starts nothing new once the goal has changed, and normally returns at once. If it is in a
/// request that hangs, it is cancelled after this long.
const CANCEL_AFTER: Duration = Duration::from_secs(1);

pub struct Reconciler {
    context: Arc<Context>,
    waker: Waker,
    /// Fires when something changes that decides which objects are wanted.
    goal_changed: Waker,
    patience: Patience,
    record: DeliveryRecord,
    engine: Engine,
    flow: Flow,
    /// What the engine has done, until it is published as events and metrics.
    changes: ChangeSet,
    repair_events: RepairEvents,
    gates: Gates,
    newest_objects: TargetObjects,
    /// Used only while `dependsOn` or `waitFor` holds back the newest revision.
    admitted_objects: TargetObjects,
    publisher: SubstitutedPublisher,
    chart: Option<Box<ChartHandles>>,
    outputs: Option<Box<OutputState>>,
    teardown: Option<Teardown>,
}

/// What one reconcile of a reachable target works with.
#[derive(Clone, Copy)]
struct Inputs<'a> {
    resolved: &'a ResolvedManifest,
    target: &'a ClusterTarget,
    session: &'a Session,
    alarm: &'a Alarm,
}

impl Reconcile for Reconciler {
    type Resource = Delivery;

    fn store(context: &Context) -> &Store<Delivery> {
        &context.deliveries
    }

    fn new(context: Arc<Context>, delivery: &Arc<Delivery>, waker: Waker) -> Self {
        let goal_changed = waker.child();
        Self {
            record: DeliveryRecord::open(context.clone(), delivery.clone()),
            engine: new_engine(&context, delivery, &waker, &goal_changed),
            flow: Flow::default(),
            changes: ChangeSet::new(),
            repair_events: RepairEvents::default(),
            gates: Gates::default(),
            newest_objects: TargetObjects::new(context.limits, &waker, &goal_changed),
            admitted_objects: TargetObjects::new(context.limits, &waker, &goal_changed),
            patience: Patience::default(),
            publisher: SubstitutedPublisher::new(context.clone(), Key::of(&**delivery)),
            chart: None,
            outputs: None,
            teardown: None,
            context,
            waker,
            goal_changed,
        }
    }

    async fn reconcile(&mut self, delivery: Arc<Delivery>, alarm: &Alarm) -> Result<(), Error> {
        self.goal_changed.reset();
        let delivery = self.context.deliveries.set_finalizer(delivery, true).await?;
        if !self.record.refresh(&delivery) {
            // The stored inventory covers every apply that went out, so starting over from it is safe.
            self.record.reopen(delivery.clone());
            self.engine = new_engine(&self.context, &delivery, &self.waker, &self.goal_changed);
            self.chart.iter_mut().for_each(|chart| chart.runner = None);
        }
        if delivery.is_deleting() {
            self.stop();
            return self.tear_down(alarm).await;
        }
        if self.awaits_predecessor(&delivery) {
            return Ok(());
        }
        let manifest = delivery.manifest_key();
        let report = match self.context.resolved_on(&manifest, &delivery.spec.target_name, &self.goal_changed)
        {
            Some(resolved) => self.deliver(&resolved, alarm).await?,
            // The manifest controller has not got to it yet.
            None if self.context.manifests.get(&manifest, &self.waker).is_some() => None,
            None => {
                self.record.clear_newest_revision();
                let message = format!("ManagedManifest {} not found", manifest.name);
                Some(self.blocked(Blocker::new(Reason::WaitingForSource, message)))
            }
        };
        match report {
            Some(report) => self.record.save(self.engine.inventory(), report).await,
            None => Ok(()),
        }
    }
}

impl Reconciler {
    /// Returns `None` if the stored status should stay as it is for now.
    async fn deliver(
        &mut self,
        resolved: &Arc<ResolvedManifest>,
        alarm: &Alarm,
    ) -> Result<Option<Report>, Error> {
        if resolved.manifest.is_deleting() {
            self.stop();
            return Ok(None);
        }
        let key = self.record.delivery().target_key();
        let target = self.context.targets.get(&key, &self.goal_changed);
        let is_selected = resolved.selects(&key.name, target.as_deref());
        // Its own revision has dropped it, and the next one takes it back. Until then it gets neither's content.
        let awaits_return = is_selected
            && !resolved.is_selected_by_own_revision(&key.name, target.as_deref())
            && !self.record.is_working_on(resolved);
        self.record.set_newest_revision(
            resolved,
            target.as_deref(),
            is_selected && !awaits_return,
            &mut self.engine,
        );
        if awaits_return {
            return Ok(Some(
                self.blocked(Blocker::new(Reason::RollingOut, "the rollout has not reached this target yet")),
            ));
        }
        let Some(target) = target else {
            let blocker = self.without_target(resolved, is_selected);
            return Ok(Some(self.blocked(blocker)));
        };
        let cluster = match self.connection(resolved, &target) {
            Ok(cluster) => cluster,
            Err(blocker) => {
                self.stop();
                self.chart.iter_mut().for_each(|chart| chart.runner = None);
                // Other manifests on that cluster need to know what this one wants, even while it waits.
                self.substitute(resolved, &target, None, alarm).await.ok();
                self.publish_unrendered(resolved, &target);
                let is_active = is_selected && !resolved.manifest.spec.suspended();
                // A rollout gives a new target no revision until it can be reached, so that is the cause.
                let unreadable = resolved.revision.as_ref().err();
                let unreadable = unreadable.filter(|cause| is_active && cause.reason != Reason::RollingOut);
                return Ok(unreadable.cloned().or(blocker).map(Report::from));
            }
        };
        let session = Session::new(cluster.clone(), self.flow.clone(), target.spec.cluster_id.is_some());
        let inputs = Inputs { resolved, target: &target, session: &session, alarm };
        self.record.bind_to(&cluster, &resolved.manifest, &mut self.engine);

        let context = self.context.clone();
        let delivery = self.record.delivery().clone();
        let goal_changed = self.goal_changed.clone();
        let protected_until = Instant::now() + self.patience.duration();
        self.engine.keep_applying_until(protected_until);
        let outdated = async {
            goal_changed.woken().await;
            sleep_until(protected_until.max(Instant::now()) + CANCEL_AFTER).await;
        };
        let work = async {
            if is_selected {
                Box::pin(self.apply(inputs)).await
            } else {
                Box::pin(self.remove_deselected(inputs)).await
            }
        };
        // The inventory is written ahead, so the work may be cancelled at any point.
        let report = tokio::select! {
            biased;
            () = cluster.closed() => Ok(None),
            () = suspended_or_deleted(&context, &delivery) => Ok(None),
            report = work => report,
            () = outdated => Ok(None),
        };
        self.patience.note(goal_changed.has_fired() && matches!(report, Ok(None)), Instant::now());
        self.publish_changes(&resolved.manifest);
        report
    }

    /// The error is `None` while the first attempt to connect is under way.
    fn connection(
        &self,
        resolved: &ResolvedManifest,
        target: &ClusterTarget,
    ) -> Result<Arc<Cluster>, Option<Blocker>> {
        if resolved.manifest.spec.suspended() {
            return Err(Some(suspension()));
        }
        let connection = self.context.connections.get(&Key::of(target), &self.waker).ok_or(None)?;
        connection.open(target).cloned().map_err(Some)
    }

    /// Works towards the newest revision, if its gates let it through.
    async fn apply(&mut self, inputs: Inputs<'_>) -> Result<Option<Report>, Error> {
        let Inputs { resolved, target, session, alarm } = inputs;
        let (revision, content) = match self.substitute(resolved, target, Some(session), alarm).await {
            Ok(substituted) => substituted,
            Err(blocker) => return self.only_repair(inputs, blocker).await,
        };
        if !self.record.is_admitted() {
            if let Err(blocker) =
                self.gates.check(&self.context, &self.engine, &revision, inputs, &self.waker).await
            {
                self.publish_unrendered(resolved, target);
                self.repair_admitted(inputs, &blocker).await?;
                return Ok(Some(blocker.into()));
            }
            self.record.admit(&revision, target);
        }
        self.gates = Gates::default();
        self.admitted_objects.clear();

        let (convergence, obstacle) = match self.converge(inputs, revision.clone(), content, None).await? {
            Outcome::Converging(convergence, obstacle) => (convergence, obstacle),
            Outcome::Stopped(report) => return Ok(report),
        };
        let mut findings = self.engine.findings();
        findings.obstacle = obstacle;
        if revision.template.outputs.is_some() || self.record.output.is_some() {
            // The watch on an output's object may be behind the one that has just made it healthy.
            let becomes_ready = findings.is_ready() && !self.record.says_ready();
            let missing = Box::pin(self.sync_outputs(inputs, &revision, becomes_ready)).await?;
            // A value that is missing is often only the effect of an object that is not ready.
            let missing = missing.filter(|missing| findings.is_ready() || missing.reason.is_fault());
            findings.obstacle = findings.obstacle.or(missing);
        }
        let policy = RemovalPolicy::for_prune(&resolved.manifest.spec, self.context.limits.grace);
        findings.held_removal = self.held_objects(inputs, policy).await;
        if findings.held_removal.is_none() {
            let mut store = StatusStore::new(&mut self.record, resolved, target);
            self.engine.prune(session, policy, &mut store, &mut self.changes, &mut findings, alarm).await?;
        }
        self.drop_earlier_content(inputs, policy).await;

        let report = findings.into_report();
        let is_news = match convergence {
            Convergence::Checking => false,
            // Writing the progress of a large fleet every few seconds would only slow it down.
            Convergence::Applying => !(report.is_progressing() && self.record.says_progressing()),
            _ => true,
        };
        Ok(is_news.then_some(report))
    }

    /// Nothing can be delivered, so the target keeps what it has.
    async fn only_repair(&mut self, inputs: Inputs<'_>, cause: Blocker) -> Result<Option<Report>, Error> {
        self.stop_waiting();
        self.repair_delivered(inputs, &cause).await?;
        Ok(Some(cause.into()))
    }

    /// Keeps the last admitted revision in place while `gate` holds back the newest. Nothing is pruned
    /// meanwhile, because the newest revision may want it.
    async fn repair_admitted(&mut self, inputs: Inputs<'_>, gate: &Blocker) -> Result<(), Error> {
        let Inputs { target, session, alarm, .. } = inputs;
        let Some((revision, values)) = self.record.admitted_revision(target).await? else {
            return self.repair_delivered(inputs, gate).await;
        };
        let name = Key::of(target).name;
        let content = self.admitted_objects.get(&revision, &name, &values, Some(session), alarm);
        let Ok(content) = content.await else {
            return self.repair_delivered(inputs, gate).await;
        };
        self.converge(inputs, revision, content, Some(gate)).await.map(drop)
    }

    /// The manifest no longer selects the target.
    async fn remove_deselected(&mut self, inputs: Inputs<'_>) -> Result<Option<Report>, Error> {
        self.stop_waiting();
        // The manifest may have moved to another name for this cluster, where it cannot say yet what it wants.
        if let Err(blocker) = &inputs.resolved.revision {
            return self.only_repair(inputs, blocker.clone()).await;
        }
        let policy = RemovalPolicy::for_leaving(&inputs.resolved.manifest.spec, self.context.limits.grace);
        if let Some(report) = self.held_departure(inputs, policy).await? {
            return Ok(Some(report));
        }
        Ok(Some(self.remove_all(inputs, policy).await?.into_report()))
    }

    /// Removes all objects, after those of the manifests that depend on this one and are leaving too.
    async fn remove_all(&mut self, inputs: Inputs<'_>, policy: RemovalPolicy) -> Result<Findings, Error> {
        let Inputs { resolved, target, session, alarm } = inputs;
        self.engine.stop();
        self.engine.want_nothing();
        let mut findings = Findings::default();
        if policy.keep_all.is_none()
            && let Some(dependent) = gates::leaving_dependent(&self.context, resolved, target, &self.waker)
        {
            let message =
                format!("waiting until ManagedManifest {dependent}, which depends on this one, is removed");
            self.engine.postpone_prune(&Blocker::new(Reason::Deleting, message), &mut findings);
        } else if let Some(hook) = Box::pin(self.run_pre_delete_hooks(inputs, policy)).await? {
            self.engine.postpone_prune(
                &Blocker::new(Reason::Deleting, "waiting for the chart to be uninstalled"),
                &mut findings,
            );
            findings.obstacle = Some(hook);
        } else {
            let mut store = StatusStore::new(&mut self.record, resolved, target);
            self.engine.prune(session, policy, &mut store, &mut self.changes, &mut findings, alarm).await?;
            self.drop_earlier_content(inputs, policy).await;
            findings.obstacle = Box::pin(self.run_post_delete_hooks(inputs)).await?;
        }
        Ok(findings)
    }

    async fn is_goal_current(&mut self, inputs: Inputs<'_>) -> Result<bool, Error> {
        StatusStore::new(&mut self.record, inputs.resolved, inputs.target).is_goal_current().await
    }

    /// The newest revision with its content for this target.
    async fn substitute(
        &mut self,
        resolved: &ResolvedManifest,
        target: &ClusterTarget,
        session: Option<&Session>,
        alarm: &Alarm,
    ) -> Result<(Arc<Revision>, TargetContent), Blocker> {
        let revision = resolved.revision.clone()?;
        let name = Key::of(target).name;
        let values = revision.template.target_values(target);
        let content = self.newest_objects.get(&revision, &name, &values, session, alarm).await;
        match &content {
            _ if revision.template.fixed().is_some() => self.publisher.withdraw(),
            // Its objects are known only once it is rendered.
            Ok(TargetContent { chart: Some(_), .. }) => {}
            _ => {
                let objects = content.as_ref().ok().map(|content| content.objects.clone());
                self.publisher.publish(Substituted { revision: revision.name_for(&values), objects });
            }
        }
        Ok((revision, content?))
    }

    /// Tells other manifests not to wait for a render that cannot start yet.
    fn publish_unrendered(&self, resolved: &ResolvedManifest, target: &ClusterTarget) {
        if resolved.manifest.spec.helm.is_some() {
            self.publisher
                .publish(Substituted { revision: resolved.revision_name(Some(target)), objects: None });
        }
    }

    /// Deleting a ClusterTarget does not deselect it, so its objects stay on the cluster.
    fn without_target(&mut self, resolved: &ResolvedManifest, is_selected: bool) -> Blocker {
        let spec = &resolved.manifest.spec;
        if spec.suspended() {
            return suspension();
        }
        if !is_selected {
            let reason = if spec.target_ref.is_some() {
                LeaveReason::TargetGone
            } else {
                LeaveReason::TargetUnregistered
            };
            self.forget_objects(Some(&resolved.manifest), &reason);
        }
        let name = &self.record.delivery().spec.target_name;
        Blocker::new(Reason::WaitingForTarget, format!("target {name}: ClusterTarget not found"))
    }

    /// A Delivery that replaces another starts when it has inherited the inventory.
    fn awaits_predecessor(&self, delivery: &Delivery) -> bool {
        let siblings = self.context.deliveries.find(&IndexKey::ManagedAs(Manager::of(delivery)), &self.waker);
        siblings.iter().any(|sibling| sibling.is_deleting() && sibling.has_finalizer(FINALIZER))
    }

    fn blocked(&mut self, blocker: Blocker) -> Report {
        self.stop();
        blocker.into()
    }

    /// Cancels all applies, and lets go of the watches on the objects and the gates.
    fn stop(&mut self) {
        self.engine.stop();
        self.stop_waiting();
    }

    /// Lets go of all watches but those on the objects.
    fn stop_waiting(&mut self) {
        self.chart.iter_mut().for_each(|chart| chart.watch = None);
        self.gates = Gates::default();
        self.admitted_objects.clear();
        self.outputs = None;
    }
}

impl Drop for Reconciler {
    fn drop(&mut self) {
        self.context.checked.remove(&Key::of(&**self.record.delivery()));
    }
}

fn new_engine(context: &Arc<Context>, delivery: &Delivery, waker: &Waker, goal_changed: &Waker) -> Engine {
    let applier = Applier {
        manager: Manager::of(delivery),
        peers: Box::new(ClusterPeers::new(context.clone(), delivery)),
        waker: waker.clone(),
        goal_changed: goal_changed.clone(),
        resync_interval: context.settings.resync_interval,
    };
    Engine::new(applier, Inventory::parse(&finished_jobs::initial_status(delivery).inventory))
}

async fn suspended_or_deleted(context: &Context, delivery: &Delivery) {
    let waker = Waker::default();
    loop {
        waker.reset();
        let current = context.deliveries.get(&Key::of(delivery), &waker);
        let resolved = context.resolved.get(&delivery.manifest_key(), &waker);
        if current.is_none_or(|current| current.is_deleting())
            || resolved.is_none_or(|resolved| resolved.manifest.spec.suspended())
        {
            return;
        }
        waker.woken().await;
    }
}
