//! A Delivery's status: the engine's inventory, the revisions and the conditions.

use std::sync::{Arc, Weak};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use kube::ResourceExt;
use serde_json::json;

use super::{delivered::Delivered, finished_jobs};
use crate::{
    api::{
        Blocker, ClusterTarget, Condition, DeliveredContent, Delivery, DeliveryStatus, Key, Lifecycle,
        ManagedManifest, Nature, OutputRef, Readiness, Reason, TakenRevision, UNDO_ANNOTATION,
        condition::counted,
    },
    delivery::ResolvedManifest,
    engine::{
        Engine, Inventory, InventoryStore, Report, inventory::stored_bytes, object::action::reconcile_request,
    },
    helm::Release,
    manifest::{Revision, TargetValues},
    operator::{context::Context, error::Error, rollout::plan::target, runtime::store::StoredKind},
    target::Cluster,
    task::clock,
};

/// Twice this fits into a status beside the largest inventory.
const MAX_VALUES_BYTES: usize = 64 << 10;

pub struct DeliveryRecord {
    context: Arc<Context>,
    /// As it was last read or written.
    delivery: Arc<Delivery>,
    /// The generation that the engine's inventory had when it was the same as the stored one.
    stored_generation: u64,
    /// The manifest whose `Orphan` annotations the inventory has taken in.
    followed: Weak<ResolvedManifest>,
    /// The name of the newest revision, which the conditions refer to.
    revision: Option<String>,
    /// The number and the ID of that revision in the manifest's rollout.
    assigned: Option<(u32, String)>,
    /// It is not read from the status, because nobody knows what went on while the operator was away.
    trouble: Option<(Reason, MicroTime)>,
    has_gates: bool,
    admitted: Option<Admitted>,
    cluster_id: Option<String>,
    reconcile_request: Option<String>,
    pub release: Release,
    pub delivered: Delivered,
    pub output: Option<OutputRef>,
}

/// The revision that `dependsOn` and `waitFor` last let through to this cluster.
#[derive(Clone)]
struct Admitted {
    name: String,
    values: TargetValues,
    /// `None` until it is needed, if it is no longer the newest when the operator starts.
    revision: Option<Arc<Revision>>,
}

impl DeliveryRecord {
    pub fn open(context: Arc<Context>, delivery: Arc<Delivery>) -> Self {
        let status = finished_jobs::initial_status(&delivery).without_inventory();
        let delivered = Delivered::new(if status.delivered.is_empty() {
            delivered_in_format_2(&status)
        } else {
            status.delivered
        });
        let admitted = status.admitted_revision.map(|name| Admitted {
            name,
            values: status.admitted_values,
            revision: None,
        });
        Self {
            stored_generation: 0,
            followed: Weak::new(),
            revision: None,
            assigned: status.rollout.map(|taken| (taken.revision, taken.id)),
            trouble: None,
            has_gates: admitted.as_ref().is_some_and(|admitted| !admitted.values.is_empty()),
            admitted,
            cluster_id: status.cluster_id,
            reconcile_request: status.last_reconcile_request,
            release: Release::new(status.helm),
            delivered,
            output: status.output,
            context,
            delivery,
        }
    }

    /// Takes in a newer copy of the Delivery. Returns false if its status is not the one that was last saved.
    pub fn refresh(&mut self, delivery: &Arc<Delivery>) -> bool {
        let is_same = Arc::ptr_eq(&self.delivery, delivery) || self.delivery.status == delivery.status;
        if is_same {
            self.delivery = delivery.clone();
        }
        is_same
    }

    /// Starts over from the stored status, and keeps the admitted revision's content if it still applies.
    pub fn reopen(&mut self, delivery: Arc<Delivery>) {
        let known = std::mem::replace(self, Self::open(self.context.clone(), delivery)).admitted;
        if let Some(known) =
            known.filter(|known| self.admitted.as_ref().is_some_and(|stored| stored.name == known.name))
        {
            self.admitted = Some(known);
        }
    }

    pub fn delivery(&self) -> &Arc<Delivery> {
        &self.delivery
    }

    /// Makes the conditions refer to the manifest's newest revision. If the target is not selected they
    /// refer to none, so the Delivery can never count as ready.
    pub fn set_newest_revision(
        &mut self,
        resolved: &Arc<ResolvedManifest>,
        target: Option<&ClusterTarget>,
        is_selected: bool,
        engine: &mut Engine,
    ) {
        self.revision = is_selected.then(|| resolved.revision_name(target));
        self.follow_assignment(resolved);
        if !self.followed.ptr_eq(&Arc::downgrade(resolved)) {
            self.followed = Arc::downgrade(resolved);
            // A rollout may skip the revision that asks to keep an object on this target.
            if let Ok(newest) = &resolved.newest().revision {
                engine.note_orphan_annotations(&newest.template);
            }
        }
        let Ok(revision) = &resolved.revision else { return };
        self.has_gates = revision.has_gates();
        // Within one revision of a rollout, the target's own values and immediate sources apply at once.
        let was_admitted = self.delivery.status.as_ref().is_some_and(|status| {
            status.revision == status.admitted_revision && status.cluster_id == self.cluster_id
        });
        if let Some(target) = target.filter(|_| is_selected && was_admitted && !self.is_admitted())
            && self.is_working_on(resolved)
        {
            self.admit(revision, target);
        }
        // This also renames a revision that format version 1 admitted.
        if let (Some(admitted), Some(target)) = (&self.admitted, target)
            && admitted.revision.is_none()
            && resolved.has_revision_name(&admitted.name, Some(target))
        {
            self.admit(revision, target);
        }
    }

    /// A target that waits for its first revision, or is on an unknown one, keeps what its status says.
    fn follow_assignment(&mut self, resolved: &ResolvedManifest) {
        self.assigned = resolved
            .assignment
            .as_ref()
            .and_then(|assignment| assignment.record.clone().or(self.assigned.take()));
    }

    /// Whether the stored status says that the content of this revision of a rollout is wanted on the target.
    pub fn is_working_on(&self, resolved: &ResolvedManifest) -> bool {
        resolved
            .assigned_record()
            .zip(self.delivery.taken_revision())
            .is_some_and(|((_, id), taken)| taken.id == *id)
            && self.delivery.status.as_ref().is_some_and(|status| status.revision.is_some())
    }

    fn is_assignment_stored(&self) -> bool {
        let stored = self.delivery.taken_revision().map(|taken| (taken.revision, &taken.id));
        self.assigned.as_ref().is_none_or(|(number, id)| stored == Some((*number, id)))
    }

    /// The timeout starts again for other content, and when a wait for a person or for another rollout ends.
    fn taken_revision(&mut self, readiness: &Readiness) -> Option<TakenRevision> {
        let (revision, id) = self.assigned.clone()?;
        let reason = readiness.ready.as_ref().err().map(|blocker| blocker.reason);
        let last_reason = self.delivery.ready().and_then(Condition::reason);
        let goes_on = self.is_assignment_stored()
            && self.delivery.status.as_ref().is_some_and(|status| {
                status.revision == self.revision && (!status.awaits_rollout || awaits_rollout(readiness))
            })
            && (reason == last_reason || !last_reason.is_some_and(Reason::waits_for_a_person));
        let last = self.delivery.taken_revision().filter(|_| goes_on);
        let was_ready = readiness.ready.is_ok() || last.is_some_and(|last| last.was_ready);
        let now = || MicroTime(clock::now());
        let kind = readiness.ready.as_ref().err().and_then(|blocker| target::trouble(blocker, was_ready));
        self.trouble.take_if(|(known, _)| !goes_on || Some(*known) != kind);
        let trouble_since = kind.map(|kind| self.trouble.get_or_insert_with(|| (kind, now())).1.clone());
        let since = last.map_or_else(now, |last| last.since.clone());
        Some(TakenRevision { revision, id, since, was_ready, trouble_since })
    }

    pub fn clear_newest_revision(&mut self) {
        self.revision = None;
    }

    /// Whether the admitted revision is another than the one that was last delivered.
    pub fn is_edited(&self) -> bool {
        let last = self.delivered.names().next_back();
        last.zip(self.admitted.as_ref()).is_some_and(|(last, admitted)| last.revision != admitted.name)
    }

    /// Names the admitted revision, with the current render of its chart.
    pub fn admitted_content(&self) -> Option<DeliveredContent> {
        let Admitted { name, values, .. } = self.admitted.clone()?;
        let (release, render) =
            self.release.status().map(|status| (status.release.clone(), status.render.clone())).unzip();
        Some(DeliveredContent { revision: name, values, release, render, ended_release: None })
    }

    pub fn is_admitted(&self) -> bool {
        self.admitted.as_ref().map(|admitted| &admitted.name) == self.revision.as_ref()
    }

    pub fn admit(&mut self, revision: &Arc<Revision>, target: &ClusterTarget) {
        let values = revision.template.target_values(target);
        self.admitted =
            Some(Admitted { name: revision.name_for(&values), values, revision: Some(revision.clone()) });
    }

    /// The admitted revision, with the values that the target had then. `None` if either is no longer known.
    pub async fn admitted_revision(
        &mut self,
        target: &ClusterTarget,
    ) -> Result<Option<(Arc<Revision>, TargetValues)>, Error> {
        let Some(Admitted { name, values, revision }) = self.admitted.clone() else { return Ok(None) };
        let revision = match revision {
            None => self.stored_revision(&name).await?,
            known => known,
        };
        self.admitted.iter_mut().for_each(|admitted| admitted.revision.clone_from(&revision));
        Ok(revision.and_then(|revision| {
            revision.values_named(&name, &values, target).map(|values| (revision, values))
        }))
    }

    /// The revision that a status names. `None` if it is not stored.
    pub async fn stored_revision(&self, name: &str) -> Result<Option<Arc<Revision>>, Error> {
        let Some(id) = Revision::id_in(name) else { return Ok(None) };
        let (manifest, digest_key) = (self.delivery.manifest_key(), self.context.digest_key.clone());
        let decode = move |archive: &[u8]| Revision::from_archive(&manifest, id, archive, &digest_key);
        self.context.storage.revisions.load(&self.delivery.manifest_key(), id, decode).await
    }

    /// Ties the inventory to the cluster. What was sent to another cluster is forgotten.
    pub fn bind_to(&mut self, cluster: &Cluster, manifest: &ManagedManifest, engine: &mut Engine) {
        let Some(id) = &cluster.id else { return };
        if let Some(old) = self.cluster_id.replace(id.clone()).filter(|old| old != id) {
            engine.forget_all();
            self.admitted = None;
            (self.release, self.delivered) = Default::default();
            let target = &self.delivery.spec.target_name;
            let message = format!("target {target}: the cluster was replaced: its ID was {old}, and is {id}");
            self.context.events.publish(manifest, Reason::ClusterReplaced, &message);
        }
    }

    /// Whether `whenready.dev/reconcile` has changed since the last call. Removing it asks for nothing.
    pub fn take_reconcile_request(&mut self, manifest: &ManagedManifest, target: &ClusterTarget) -> bool {
        let request = reconcile_request(manifest, target);
        let is_new = request.is_some() && request != self.reconcile_request;
        self.reconcile_request = request;
        is_new
    }

    pub fn says_ready(&self) -> bool {
        self.delivery.status.as_ref().is_some_and(|status| status.revision == self.revision)
            && self.delivery.ready().is_some_and(Condition::holds)
    }

    pub fn says_progressing(&self) -> bool {
        self.delivery.status.as_ref().is_some_and(|status| status.revision == self.revision)
            && self.delivery.ready().and_then(Condition::reason) == Some(Reason::Progressing)
    }

    /// Writes this record and `inventory` into the status of the Delivery that replaces this one.
    pub async fn hand_over(&self, inventory: &Inventory, successor: Arc<Delivery>) -> Result<(), Error> {
        let mut merged = Inventory::parse(successor.inventory());
        let mut successor = Self::open(self.context.clone(), successor);
        if successor.cluster_id.is_none() || successor.cluster_id == self.cluster_id {
            merged.inherit(inventory);
            successor.assigned.clone_from(&self.assigned);
            successor.has_gates = self.has_gates;
            successor.admitted.clone_from(&self.admitted);
            successor.release = Release::new(self.release.status().cloned());
            successor.delivered.clone_from(&self.delivered);
            successor.cluster_id.clone_from(&self.cluster_id);
            successor.reconcile_request.clone_from(&self.reconcile_request);
        }
        successor
            .save(&merged, Blocker::new(Reason::Progressing, "taking over from a deleted Delivery").into())
            .await
    }

    /// If nothing has changed, this takes the same time for an inventory of any size.
    pub async fn save(&mut self, inventory: &Inventory, report: Report) -> Result<(), Error> {
        self.write(inventory, report).await?;
        let key = Key::of(&*self.delivery);
        if self.assigned.is_some() && self.context.checked.peek(&key).is_none() {
            self.context.checked.set(&key, ());
        }
        Ok(())
    }

    async fn write(&mut self, inventory: &Inventory, report: Report) -> Result<(), Error> {
        let generation = self.delivery.generation();
        let rollout = self.taken_revision(&report.readiness);
        let fits = |values: &&TargetValues| size_of_values(values) <= MAX_VALUES_BYTES;
        let values = self.admitted.as_ref().filter(|_| self.has_gates).map(|admitted| &admitted.values);
        let mut status = DeliveryStatus {
            conditions: report.readiness.conditions(self.delivery.conditions(), generation, Timestamp::now()),
            observed_generation: generation,
            revision: self.revision.clone(),
            rollout,
            awaits_rollout: awaits_rollout(&report.readiness),
            admitted_revision: self.admitted.as_ref().map(|admitted| admitted.name.clone()),
            admitted_values: values.filter(fits).cloned().unwrap_or_default(),
            delivered: within_budget(&self.delivered),
            not_ready: report.not_ready,
            held_removal: report.held_removal,
            cluster_id: self.cluster_id.clone(),
            last_reconcile_request: self.reconcile_request.clone(),
            helm: self.release.status().cloned(),
            output: self.output.clone(),
            inventory: Vec::new(),
        };
        let stored = self.delivery.status.as_ref().map(DeliveryStatus::without_inventory);
        if self.stored_generation == inventory.generation() && stored.as_ref() == Some(&status) {
            return Ok(());
        }
        let finished = finished_jobs::annotation(&status, inventory);
        if finished.as_ref() != self.delivery.annotations().get(finished_jobs::ANNOTATION) {
            let patch = json!({"annotations": {finished_jobs::ANNOTATION: finished}});
            self.delivery = self.context.deliveries.patch_metadata(&self.delivery, patch).await?;
        }
        status.inventory = inventory.lines();
        self.delivery = self.context.deliveries.write_status(self.delivery.clone(), status).await?;
        self.stored_generation = inventory.generation();
        Ok(())
    }

    pub fn is_release_stored(&self) -> bool {
        self.delivery.release() == self.release.status()
    }

    fn is_stored(&mut self, inventory: &Inventory) -> bool {
        if self.stored_generation != inventory.generation() && inventory.lines() == self.delivery.inventory()
        {
            self.stored_generation = inventory.generation();
        }
        self.stored_generation == inventory.generation()
    }
}

fn awaits_rollout(readiness: &Readiness) -> bool {
    readiness.ready.as_ref().is_err_and(|blocker| blocker.nature == Nature::AwaitsRollout)
}

fn size_of_values(values: &TargetValues) -> usize {
    values.iter().map(|(name, value)| name.len() + stored_bytes(value)).sum()
}

/// Values that do not fit are left out. They are then found only if the target still has them.
fn within_budget(delivered: &Delivered) -> Vec<DeliveredContent> {
    let mut all: Vec<_> = delivered.names().cloned().collect();
    let mut bytes = 0;
    for content in all.iter_mut().rev() {
        bytes += size_of_values(&content.values);
        if bytes > MAX_VALUES_BYTES {
            content.values.clear();
        }
    }
    all
}

/// Format version 2 recorded only the admitted revision.
fn delivered_in_format_2(status: &DeliveryStatus) -> Vec<DeliveredContent> {
    let (release, render) = status.helm.clone().map(|release| (release.release, release.render)).unzip();
    let content = |revision| DeliveredContent {
        revision,
        values: status.admitted_values.clone(),
        release,
        render,
        ended_release: None,
    };
    status.admitted_revision.clone().map(content).into_iter().collect()
}

/// Stores the engine's inventory in the Delivery's status.
pub struct StatusStore<'a> {
    record: &'a mut DeliveryRecord,
    resolved: &'a ResolvedManifest,
    target: &'a ClusterTarget,
    gate: Option<&'a Blocker>,
}

impl<'a> StatusStore<'a> {
    pub fn new(
        record: &'a mut DeliveryRecord,
        resolved: &'a ResolvedManifest,
        target: &'a ClusterTarget,
    ) -> Self {
        Self { record, resolved, target, gate: None }
    }

    /// The status goes on naming `gate`, because the applies are only repairs of an older revision.
    pub fn held_back_by(self, gate: Option<&'a Blocker>) -> Self {
        Self { gate, ..self }
    }
}

impl InventoryStore for StatusStore<'_> {
    type Error = Error;

    async fn write_ahead(&mut self, inventory: &Inventory, applies: usize) -> Result<(), Error> {
        if self.record.is_stored(inventory)
            && self.record.is_release_stored()
            && self.record.is_assignment_stored()
        {
            return Ok(());
        }
        let progressing =
            || Blocker::new(Reason::Progressing, format!("applying {}", counted(applies, "object")));
        let mut report = Report::from(self.gate.cloned().unwrap_or_else(progressing));
        // A repair does not end a hold.
        let stored =
            self.record.delivery.status.as_ref().filter(|status| status.revision == self.record.revision);
        report.held_removal = stored.and_then(|status| status.held_removal.clone());
        self.record.save(inventory, report).await
    }

    /// The caches may be behind an edit that wants the objects again, or that keeps them.
    async fn is_goal_current(&mut self) -> Result<bool, Error> {
        let Context { manifests, sources, targets, .. } = &*self.record.context;
        let manifest = &*self.resolved.manifest;
        let key = Key::of(manifest);
        let is_same = |current: ManagedManifest| {
            current.metadata.uid == manifest.metadata.uid
                && current.generation() == manifest.generation()
                && current.annotation(UNDO_ANNOTATION) == manifest.annotation(UNDO_ANNOTATION)
        };
        if !self.record.is_assignment_stored() || !manifests.fetch(&key).await?.is_some_and(is_same) {
            return Ok(false);
        }
        if manifest.is_deleting() {
            return Ok(true);
        }
        if !sources.are_current(&key, &self.resolved.sources).await? {
            return Ok(false);
        }
        if manifest.spec.target_ref.is_some() && self.resolved.is_same_for_all_targets() {
            return Ok(true);
        }
        Ok(targets.fetch(&Key::of(self.target)).await?.is_some_and(|current| {
            current.metadata.labels == self.target.metadata.labels
                && current.generation() == self.target.generation()
        }))
    }
}
