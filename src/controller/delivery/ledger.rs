//! A Delivery's stored status, and the inventory on its way there.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;

use super::pass::Pass;
use crate::{
    api::{
        Blocker, Delivery, Lifecycle, ManagedManifest, Reason,
        condition::{counted, some_of},
        delivery::DeliveryStatus,
    },
    controller::{Context, Error, manifest::resolve::Rendering, runtime::store::StoredKind},
    plan::{inventory::Inventory, report::Report},
    telemetry::Operation,
};

pub struct Ledger {
    context: Arc<Context>,
    delivery: Arc<Delivery>,
    pub inventory: Inventory,
    revision: Option<String>,
    admitted: Option<String>,
    cluster_id: Option<String>,
    reconcile_request: Option<String>,
}

impl Ledger {
    pub fn open(context: Arc<Context>, delivery: Arc<Delivery>) -> Self {
        let status = delivery.status.as_ref();
        Self {
            inventory: Inventory::parse(delivery.inventory()),
            revision: None,
            admitted: status.and_then(|status| status.admitted_revision.clone()),
            cluster_id: status.and_then(|status| status.cluster_id.clone()),
            reconcile_request: status.and_then(|status| status.last_reconcile_request.clone()),
            context,
            delivery,
        }
    }

    pub fn delivery(&self) -> &Arc<Delivery> {
        &self.delivery
    }

    /// A Delivery whose target is not selected speaks of no revision, so it can never count as ready.
    pub fn follow(&mut self, rendering: &Rendering, revision: Option<String>) {
        self.revision = revision;
        // The wish to keep an object holds even if the object is dropped before the wish reaches the target.
        if let Ok(content) = &rendering.content {
            self.inventory
                .entries
                .iter_mut()
                .for_each(|(id, entry)| entry.orphan |= content.template.orphans(id));
        }
    }

    /// Whether `dependsOn` and `waitFor` have let this revision through to this cluster.
    pub fn is_admitted(&self) -> bool {
        self.admitted == self.revision
    }

    pub fn admit(&mut self) {
        self.admitted.clone_from(&self.revision);
    }

    pub fn has_changed(&self) -> bool {
        self.inventory.lines() != self.delivery.inventory()
    }

    /// Ties the inventory to the cluster. What was sent to another cluster is forgotten.
    pub fn bind(&mut self, pass: &Pass<'_>) {
        let Some(id) = &pass.cluster.id else { return };
        if let Some(old) = self.cluster_id.replace(id.clone()).filter(|old| old != id) {
            (self.inventory, self.admitted) = Default::default();
            let message =
                format!("target {}: the cluster was replaced: its ID was {old}, and is {id}", pass.target);
            self.context.events.publish(&*pass.rendering.manifest, Reason::ClusterReplaced, &message);
        }
    }

    /// Makes every object due again if `whenready.dev/reconcile` has changed.
    pub fn honour_reconcile_request(&mut self, pass: &Pass<'_>) {
        // Taking the annotation away asks for nothing.
        if pass.reconcile_request.is_some() && self.reconcile_request != pass.reconcile_request {
            self.inventory
                .entries
                .values_mut()
                .for_each(|entry| (entry.digest, entry.outcome) = (None, None));
        }
        self.reconcile_request.clone_from(&pass.reconcile_request);
    }

    /// Takes over from a Delivery that this one replaces.
    pub async fn inherit(&mut self, predecessor: Self) -> Result<(), Error> {
        if self.cluster_id.is_none() || self.cluster_id == predecessor.cluster_id {
            self.inventory.inherit(predecessor.inventory);
            self.admitted = predecessor.admitted;
            (self.cluster_id, self.reconcile_request) =
                (predecessor.cluster_id, predecessor.reconcile_request);
        }
        self.save(Blocker::new(Reason::Progressing, "taking over from a deleted Delivery").into()).await
    }

    /// Stores the inventory before the applies that it covers.
    pub async fn write_ahead(&mut self, applies: usize) -> Result<(), Error> {
        if !self.has_changed() {
            return Ok(());
        }
        self.save(
            Blocker::new(Reason::Progressing, format!("applying {}", counted(applies, "object"))).into(),
        )
        .await
    }

    pub async fn save(&mut self, report: Report) -> Result<(), Error> {
        let generation = self.delivery.generation();
        let status = DeliveryStatus {
            conditions: report.verdict.conditions(self.delivery.conditions(), generation, Timestamp::now()),
            observed_generation: generation,
            revision: self.revision.clone(),
            admitted_revision: self.admitted.clone(),
            not_ready: report.not_ready,
            cluster_id: self.cluster_id.clone(),
            last_reconcile_request: self.reconcile_request.clone(),
            inventory: self.inventory.lines(),
        };
        self.delivery = self.context.deliveries.write_status(self.delivery.clone(), status).await?;
        Ok(())
    }

    /// Gives up on the objects that are still on the target, and records which they are.
    pub fn abandon(&mut self, manifest: Option<&ManagedManifest>, why: &str) {
        let left = self.give_up(manifest, Reason::Abandoned, why);
        self.context.metrics.count_objects(Operation::Abandoned, left);
    }

    /// Leaves the objects on the target untouched, as was asked for, and records which they are.
    pub fn orphan(&mut self, manifest: Option<&ManagedManifest>, why: &str) {
        let left = self.give_up(manifest, Reason::Kept, why);
        self.context.metrics.count_objects(Operation::Kept, left);
    }

    fn give_up(&mut self, manifest: Option<&ManagedManifest>, reason: Reason, why: &str) -> usize {
        let inventory = std::mem::take(&mut self.inventory);
        let left: Vec<_> =
            inventory.entries.iter().filter(|(_, entry)| entry.sent).map(|(id, _)| id).collect();
        if left.is_empty() {
            return 0;
        }
        let (target, count) = (&self.delivery.spec.target_name, counted(left.len(), "object"));
        let message = format!("target {target}: left {count} there: {}; because {why}", some_of(&left));
        match manifest {
            Some(manifest) => self.context.events.publish(manifest, reason, &message),
            None => self.context.events.publish(&*self.delivery, reason, &message),
        }
        // An event has room for a few names only.
        let objects = left.iter().map(ToString::to_string).collect::<Vec<_>>();
        tracing::info!(target = target.as_str(), ?objects, "left on the target");
        left.len()
    }
}
