//! The [`Record`] of `whenready apply`: Secrets on the target.

use std::{any::Any, sync::Arc};

use k8s_openapi::jiff::Timestamp;

use super::{events::Events, locks::Slot};
use crate::{
    api::{Blocker, ClusterTarget, DeletionPolicy, Delivery, DeliveryStatus, OutputRef},
    delivery::{
        Bundle, Error, Fleet, OutputValues, Progress, Record, ResolvedManifest, StoredRender,
        apply_record::{ApplyRecord, Flags, Lock, RecordStore},
    },
    engine::{Inventory, Report},
    helm::{Render, RenderSource, Renderer},
    object::{Digest, DigestKey},
    target::Fence,
    task::Alarm,
};

/// What the manifests of one attempt share.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub store: &'a RecordStore,
    pub lock: &'a Lock,
    pub fence: &'a Fence,
    pub events: &'a Events,
    pub renderer: &'a Renderer,
}

pub struct TargetRecord<'a> {
    pub context: Context<'a>,
    pub slot: Slot,
    /// `None` for a deletion, which needs none.
    pub flags: Option<&'a Flags>,
    /// The manifest's, here and below.
    pub namespace: Option<String>,
    pub deletion_policy: Option<DeletionPolicy>,
    pub fleet: Arc<Fleet>,
    pub delivery: Arc<Delivery>,
}

impl TargetRecord<'_> {
    fn name(&self) -> &str {
        &self.delivery.spec.manifest_name
    }

    /// A write that the fence has refused ends the attempt, and says nothing about the manifest.
    pub fn tell(&self, report: Report) {
        if !self.context.fence.refused.has_fired() {
            self.context.events.status(self.name(), report);
        }
    }

    pub async fn delete(&self) -> Result<(), Error> {
        let (store, mut slot) = (self.context.store, self.slot.lock().await);
        let Some(stored) = &*slot else { return Ok(()) };
        store.delete_renders(self.name(), &[]).await.map_err(Error::on_target("delete the stored render"))?;
        store.delete(stored).await.map_err(Error::on_target("delete the record"))?;
        *slot = None;
        Ok(())
    }
}

impl Record for TargetRecord<'_> {
    fn delivery(&self) -> &Arc<Delivery> {
        &self.delivery
    }

    /// A save that changes nothing sends no request.
    fn covers(&mut self, _: &Inventory) -> bool {
        false
    }

    async fn save(
        &mut self,
        progress: &Progress,
        inventory: &Inventory,
        report: Report,
    ) -> Result<(), Error> {
        let is_ready = report.readiness.ready.is_ok();
        let status = progress.status(&self.delivery, report.clone(), Timestamp::now());
        let status = DeliveryStatus { inventory: inventory.lines(), ..status };
        if let Some(stored) = &mut *self.slot.lock().await
            && let Some(last) = &stored.record
        {
            let status = DeliveryStatus { conditions: Vec::new(), not_ready: Vec::new(), ..status.clone() };
            let namespace = last.namespace.clone().or(self.namespace.clone());
            let record = ApplyRecord {
                status,
                is_ready,
                namespace,
                flags: self.flags.unwrap_or(&last.flags).clone(),
                deletion_policy: self.deletion_policy,
                ..last.clone()
            };
            if record != *last {
                let written = self.context.store.update(stored, Some(record), Some(self.context.lock)).await;
                written.map_err(Error::on_target("write the record"))?;
            }
        }
        // Whoever waits for this manifest is woken, so that must be news.
        if self.delivery.status.as_ref() != Some(&status) {
            Arc::make_mut(&mut self.delivery).status = Some(status);
            self.fleet.deliveries.insert(self.delivery.clone());
        }
        self.tell(report);
        Ok(())
    }

    /// The files are read once.
    async fn is_current(&self, _: &ResolvedManifest, _: &ClusterTarget) -> Result<bool, Error> {
        Ok(true)
    }

    /// Earlier revisions serve only for repairs while an edit waits, which is an operator's job.
    async fn load_revision(&self, _: Digest) -> Result<Option<Arc<Bundle>>, Error> {
        Ok(None)
    }

    async fn save_revision(&self, _: &Bundle) -> Result<Box<dyn Any + Send + Sync>, Error> {
        Ok(Box::new(()))
    }

    async fn load_render(&self, id: Digest) -> Result<Option<StoredRender>, Error> {
        let render =
            self.context.store.load_render(id).await.map_err(Error::on_target("read the stored render"))?;
        Ok(render.map(|render| StoredRender { id, render, lease: Box::new(()) }))
    }

    async fn save_render(&self, render: Arc<Render>) -> Result<StoredRender, Error> {
        let key = self
            .slot
            .lock()
            .await
            .as_ref()
            .and_then(|stored| Some(stored.record.as_ref()?.digest_key.clone()));
        let key = DigestKey::new(&key.unwrap_or_default().0);
        let id = self.context.store.save_render(self.name(), &key, render.clone()).await;
        Ok(StoredRender {
            id: id.map_err(Error::on_target("store the render"))?,
            render,
            lease: Box::new(()),
        })
    }

    fn renderer(&self) -> &impl RenderSource {
        self.context.renderer
    }

    /// There is no management cluster to write them to, so the manifests have none.
    async fn save_outputs(
        &mut self,
        _: Option<&OutputRef>,
        _: Option<(&OutputRef, OutputValues)>,
        _: &Alarm,
    ) -> Result<Option<Blocker>, Error> {
        Ok(None)
    }
}
