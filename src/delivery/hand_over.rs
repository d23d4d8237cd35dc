//! An operator takes over what `whenready apply` has delivered for the same manifest.
//!
//! The record is marked first, which stops any later run, and emptied last. So the steps between can be repeated.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{
    apply_record::{ApplyRecord, DEFAULT_NAMESPACE, LockObserver, RecordStore, StoredRecord},
    bundle::TargetContent,
    context::{Run, Stop},
    record::Record,
};
use crate::{
    api::{Blocker, DeliveryStatus, Lifecycle, Reason, ReleaseStatus},
    engine::{Entry, Inventory, RETRY_INTERVAL},
    helm::Release,
    object::{Manager, Mode, ObjectId, Origin},
    target::{Cause, Error},
};

/// A webhook on Secrets may hang, and nothing depends on the requests that have this deadline.
const TIDYING_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub enum HandOver {
    #[default]
    Unchecked,
    UnderWay(Box<LockObserver>),
    Done,
}

/// A name alone is too little evidence to prune by, and so is an object that unrelated manifests often share.
fn is_same_manifest(status: &DeliveryStatus, content: &TargetContent) -> bool {
    let inventory = Inventory::parse(&status.inventory);
    let release = content.chart.as_ref().map(|chart| chart.release());
    let identities = content.objects.iter().map(|object| inventory.last_identity(object));
    let common: Vec<_> = identities.filter_map(|id| Some((inventory.get(&id)?, id))).collect();
    let is_its_own = |(entry, id): &(&Entry, ObjectId)| {
        let is_often_shared = matches!(id.kind.as_str(), "Namespace" | "CustomResourceDefinition");
        entry.mode == Mode::Apply && entry.origin == Some(Origin::Created) && !is_often_shared
    };
    let has_nothing_else =
        status.helm.is_none() && !common.is_empty() && common.len() == status.inventory.len();
    status.helm.as_ref().is_some_and(|helm| Some(&helm.release) == release.as_ref())
        || has_nothing_else
        || common.iter().any(is_its_own)
}

impl<R: Record> Run<'_, R> {
    /// `None` unless this is an operator whose credentials may read `kube-system`.
    fn apply_records(&self) -> Option<RecordStore> {
        let may_read = self.session.cluster().id.is_some() && self.target.owner().is_none();
        (may_read && !self.engine.applier().manager.is_standalone())
            .then(|| RecordStore::new(self.session.clone(), DEFAULT_NAMESPACE))
    }

    /// Only a first delivery looks for a record.
    pub(super) async fn take_over_from_apply(&mut self, content: &TargetContent) -> Result<(), Stop> {
        let is_due = match self.work.hand_over {
            HandOver::Unchecked => !self.engine.inventory().has_sent(),
            HandOver::UnderWay(_) => true,
            HandOver::Done => false,
        };
        if let Some(store) =
            self.apply_records().filter(|_| is_due && self.progress.release.status().is_none())
        {
            let retry = |_: &Stop| self.alarm.set(Instant::now() + RETRY_INTERVAL);
            self.take_over(&store, content).await.inspect_err(retry)?;
        }
        self.work.hand_over = HandOver::Done;
        Ok(())
    }

    async fn take_over(&mut self, store: &RecordStore, content: &TargetContent) -> Result<(), Stop> {
        let manifest = self.record.delivery().manifest_key();
        let is_ours = |record: &ApplyRecord| {
            record.may_be_in(&manifest.namespace)
                && record.taken_over_by.as_ref().is_none_or(|successor| *successor == manifest.to_string())
                && record.status.cluster_id == self.session.cluster().id
                && is_same_manifest(&record.status, content)
        };
        let stored = match store.read(&manifest.name).await {
            Err(error) if error.cause() == Cause::Forbidden => None,
            result => result.map_err(failed)?,
        };
        let Some((record, mut stored)) =
            stored.and_then(|stored| Some((stored.record.clone().filter(is_ours)?, stored)))
        else {
            return Ok(());
        };
        self.await_lock(&stored)?;
        if !self.session.confirm_cluster_id().await {
            return Err(failed(Error::outdated()).into());
        }
        let record = ApplyRecord { taken_over_by: Some(manifest.to_string()), ..record };
        store.update(&mut stored, Some(record.clone()), None).await.map_err(failed)?;

        let from = Manager::new(&Manager::standalone_namespace(DEFAULT_NAMESPACE), &manifest.name, "");
        self.engine
            .inherit(self.session, &from, &Inventory::parse(&record.status.inventory))
            .await
            .map_err(failed)?;
        if let Some(release) = record.status.helm.clone() {
            self.inherit_release(store, release).await?;
        }
        self.progress.take_reconcile_request(record.status.last_reconcile_request.clone());
        self.save(Blocker::new(Reason::Progressing, "taking over from `whenready apply`")).await?;

        let tidy = async {
            store
                .update(&mut stored, Some(ApplyRecord { status: DeliveryStatus::default(), ..record }), None)
                .await?;
            store.delete_renders(&manifest.name, &[]).await
        };
        if let Err(error) = timeout(TIDYING_DEADLINE, tidy).await.unwrap_or(Err(Error::Timeout)) {
            tracing::warn!(%error, "cannot empty the record of `whenready apply`");
        }
        Ok(())
    }

    fn await_lock(&mut self, stored: &StoredRecord) -> Result<(), Blocker> {
        let mut observer = match std::mem::take(&mut self.work.hand_over) {
            HandOver::UnderWay(observer) => observer,
            _ => Box::default(),
        };
        let holder = observer.holder(stored);
        self.work.hand_over = HandOver::UnderWay(observer);
        holder.map_or(Ok(()), |holder| {
            Err(Blocker::new(
                Reason::Progressing,
                format!("waiting for `whenready apply` to end, which {holder} runs"),
            ))
        })
    }

    /// Without its render, the release is found by its own record, as any other that is installed.
    async fn inherit_release(&mut self, store: &RecordStore, release: ReleaseStatus) -> Result<(), Stop> {
        let Ok(id) = release.render.parse() else { return Ok(()) };
        let Some(render) = store.load_render(id).await.map_err(failed)? else { return Ok(()) };
        let stored = self.record.save_render(render).await?;
        self.work.chart.get_or_insert_default().lease = Some(stored.lease);
        self.progress.release =
            Release::new(Some(ReleaseStatus { render: stored.id.to_string(), ..release }));
        Ok(())
    }

    /// Once a deleted manifest has left the target, `whenready apply` may have its name again.
    pub(super) async fn give_back_to_apply(&self) {
        let has_left = self.resolved.manifest.is_deleting() && !self.engine.inventory().has_sent();
        let Some(store) = self.apply_records().filter(|_| has_left) else { return };
        let manifest = self.record.delivery().manifest_key();
        let is_ours = |stored: &StoredRecord| {
            stored.record.as_ref().is_some_and(|record| record.taken_over_by == Some(manifest.to_string()))
        };
        let delete = async {
            let Some(stored) = store.read(&manifest.name).await?.filter(is_ours) else { return Ok(()) };
            store.delete_renders(&manifest.name, &[]).await?;
            store.delete(&stored).await
        };
        match timeout(TIDYING_DEADLINE, delete).await.unwrap_or(Err(Error::Timeout)) {
            Err(error) if error.cause() != Cause::Forbidden => {
                tracing::warn!(%error, "cannot delete the record of `whenready apply`");
            }
            _ => {}
        }
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is made for `map_err`")]
fn failed(error: Error) -> Blocker {
    let reason = if error.cause() == Cause::Forbidden { Reason::Forbidden } else { Reason::Progressing };
    Blocker::new(
        reason,
        format!("cannot take over what `whenready apply` may have delivered: {}", error.describe(true)),
    )
    .transient_if(error.is_transient())
}
