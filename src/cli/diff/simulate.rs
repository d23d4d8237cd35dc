//! Runs [`delivery::run`] for several Deliveries as a dry run, with their records in memory.
//!
//! The operator waits for whatever is missing, and goes on when it appears. Here that becomes rounds: as
//! long as one round has written something, whatever was blocked gets another try.

use std::{any::Any, sync::Arc, time::Duration};

use k8s_openapi::{api::core::v1::Secret, jiff::Timestamp};
use kube::Api;

use crate::{
    api::{Blocker, ClusterTarget, Delivery, DeliveryStatus, Lifecycle, OutputRef, some_of},
    delivery::{
        self, Bundle, Error, Fleet, Goal, OutputValues, Progress, Record, ResolvedManifest, State, Stop,
        StoredRender, apply_record::RecordStore,
    },
    engine::{Change, ChangeKind, Inventory, KeepReason, RemovalPolicy, Report, Session},
    helm::{Render, RenderSource, Renderer},
    manifest::Outputs,
    object::Digest,
    operator,
    task::Alarm,
};

/// Each round resolves one more step of a chain such as CRD, custom resource, pruning of its predecessor.
const MAX_ROUNDS: usize = 10;

pub struct DryRun<'a> {
    pub resolved: Arc<ResolvedManifest>,
    pub target: Arc<ClusterTarget>,
    pub session: Session,
    /// As it is in the management cluster.
    pub before: Arc<Delivery>,
    pub record: Memory<'a>,
    pub state: State,
    /// Why it could do nothing.
    pub blocker: Option<Blocker>,
    /// Why it has not begun to leave the target. Another round may change that.
    pub postponed: Option<Blocker>,
}

/// Afterwards, the state of each has what it would do.
pub async fn run(all: &mut [DryRun<'_>]) -> Result<(), Error> {
    let is_write =
        |change: &Change| !matches!(change.kind, ChangeKind::Blocked(_) | ChangeKind::AwaitsSuccessor(_));
    let mut earlier_writes = None;
    for _ in 0..MAX_ROUNDS {
        for dry_run in all.iter_mut().filter(|dry_run| dry_run.blocker.is_none()) {
            dry_run.state.work.changes.retain(is_write);
            dry_run.round().await?;
        }
        let writes = all
            .iter()
            .flat_map(|dry_run| &dry_run.state.work.changes)
            .filter(|change| is_write(change))
            .count();
        if earlier_writes.replace(writes) == Some(writes) {
            break;
        }
    }
    name_successors(all);
    Ok(())
}

/// An object that is released to a manifest which did not have it before is reported as taken over.
fn name_successors(all: &mut [DryRun<'_>]) {
    for index in 0..all.len() {
        let (mut changes, names) =
            (std::mem::take(&mut all[index].state.work.changes), all[index].session.cluster().identifiers());
        for change in changes
            .iter_mut()
            .filter(|change| matches!(change.kind, ChangeKind::Released(KeepReason::HeldByAnother)))
        {
            let takes_over = |other: &&DryRun<'_>| {
                other.session.cluster().identifiers().iter().any(|name| names.contains(name))
                    && other.state.engine.inventory().get(&change.id).is_some()
                    && Inventory::find(other.before.inventory(), &change.id).is_none()
            };
            if let Some(successor) = all.iter().find(takes_over) {
                change.kind = ChangeKind::AwaitsSuccessor(successor.before.manifest_key());
            }
        }
        all[index].state.work.changes = changes;
    }
}

impl<'a> DryRun<'a> {
    /// It starts from the Delivery that `record` has.
    pub async fn new(
        resolved: Arc<ResolvedManifest>,
        target: Arc<ClusterTarget>,
        session: Session,
        record: Memory<'a>,
        mut state: State,
    ) -> Self {
        state.work.substitute(&resolved, &target, Some(&session), &Alarm::default()).await.ok();
        let before = record.delivery.clone();
        Self { resolved, target, session, before, record, state, blocker: None, postponed: None }
    }

    pub fn is_selected(&self) -> bool {
        self.resolved.wants(&self.before.spec.target_name, Some(&self.target))
    }

    /// What would happen to the ConfigMap or the Secret that holds the outputs.
    pub fn output_changes(&self) -> Result<Vec<String>, Blocker> {
        let (Ok(bundle), true) = (&self.resolved.revision, self.is_selected()) else { return Ok(Vec::new()) };
        let new = bundle
            .outputs_for(&self.before.spec.target_name, &bundle.template.target_values(&self.target))?;
        let old = self.state.progress.output.as_ref();
        if old == new.as_ref().map(|outputs| &outputs.destination) {
            return Ok(Vec::new());
        }
        let write = |Outputs { destination, values }| {
            format!("write the outputs {} to {destination}", some_of(values.iter().map(|value| &value.name)))
        };
        Ok(old.map(|old| format!("delete the output {old}")).into_iter().chain(new.map(write)).collect())
    }

    async fn round(&mut self) -> Result<(), Error> {
        self.state.restart_engine(self.state.engine.inventory().clone());
        self.state.follow(&self.resolved, Some(&self.target), self.is_selected(), &self.before);
        let (goal, alarm) = (Goal { resolved: &self.resolved, target: &self.target }, Alarm::default());
        let report = loop {
            if self.resolved.manifest.is_deleting() {
                let policy =
                    RemovalPolicy::for_deletion(&self.resolved.manifest.spec, Duration::ZERO, |_| false);
                let removal =
                    delivery::remove(goal, policy, &self.session, &mut self.record, &mut self.state, &alarm);
                break removal.await?.into_report();
            }
            match delivery::run(goal, &self.session, &mut self.record, &mut self.state, &alarm).await {
                Ok(report) => break report,
                Err(Stop::Waiting(report)) => break *report,
                Err(Stop::Blocked(blocker)) => break self.blocker.insert(blocker).clone().into(),
                Err(Stop::Unfinished(_)) => {}
                Err(Stop::Failed(error)) => return Err(error),
            }
        };
        // The operator would go on with the stored render, and try again.
        self.blocker = self.blocker.take().or(self.state.progress.release.render_failure().cloned());
        let has_not_begun = self.state.engine.inventory().has_sent() && self.state.work.changes.is_empty();
        self.postponed =
            report.readiness.ready.clone().err().filter(|_| has_not_begun && !self.is_selected());
        self.record.save(&self.state.progress, self.state.engine.inventory(), report).await
    }
}

/// Where the renders that statuses name are stored.
#[derive(Clone, Copy)]
pub enum Renders<'a> {
    /// In its namespace.
    OfOperator(&'a Api<Secret>),
    OfApply(&'a RecordStore),
}

/// It shows what it saves to the other dry runs, and to nobody else.
pub struct Memory<'a> {
    pub renderer: &'a Renderer,
    pub renders: Renders<'a>,
    pub fleet: Arc<Fleet>,
    pub delivery: Arc<Delivery>,
}

impl Record for Memory<'_> {
    fn delivery(&self) -> &Arc<Delivery> {
        &self.delivery
    }

    fn covers(&mut self, _: &Inventory) -> bool {
        false
    }

    async fn save(
        &mut self,
        progress: &Progress,
        inventory: &Inventory,
        report: Report,
    ) -> Result<(), Error> {
        let status = DeliveryStatus {
            inventory: inventory.lines(),
            ..progress.status(&self.delivery, report, Timestamp::now())
        };
        Arc::make_mut(&mut self.delivery).status = Some(status);
        self.fleet.deliveries.insert(self.delivery.clone());
        Ok(())
    }

    async fn is_current(&self, _: &ResolvedManifest, _: &ClusterTarget) -> Result<bool, Error> {
        Ok(true)
    }

    /// Earlier revisions serve only repairs, which are no part of a difference.
    async fn load_revision(&self, _: Digest) -> Result<Option<Arc<Bundle>>, Error> {
        Ok(None)
    }

    async fn save_revision(&self, _: &Bundle) -> Result<Box<dyn Any + Send + Sync>, Error> {
        Ok(Box::new(()))
    }

    /// `None` also if the user may not read it.
    async fn load_render(&self, id: Digest) -> Result<Option<StoredRender>, Error> {
        let stored = match self.renders {
            Renders::OfOperator(secrets) => {
                operator::stored_render(secrets, &self.delivery.manifest_key(), id).await.map(Arc::new)
            }
            Renders::OfApply(store) => {
                store.load_render(id).await.map_err(Error::on_target("read the stored render"))?
            }
        };
        Ok(stored.map(|render| StoredRender { id, render, lease: Box::new(()) }))
    }

    async fn save_render(&self, render: Arc<Render>) -> Result<StoredRender, Error> {
        Ok(StoredRender { id: render.digest(), render, lease: Box::new(()) })
    }

    fn renderer(&self) -> &impl RenderSource {
        self.renderer
    }

    async fn save_outputs(
        &mut self,
        _: Option<&OutputRef>,
        _: Option<(&OutputRef, OutputValues)>,
        _: &Alarm,
    ) -> Result<Option<Blocker>, Error> {
        Ok(None)
    }
}
