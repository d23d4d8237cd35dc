//! The ManagedManifest controller keeps one Delivery for each target, and sums up their statuses.

pub mod departures;
pub mod dependencies;
pub mod downloads;
pub mod history;
mod progress;
pub mod resolve;
mod status;
pub mod summary;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use serde_json::json;
use tokio::time::timeout_at;
use tokio_util::task::AbortOnDropHandle;

use self::{history::History, progress::ProgressDelay, resolve::Resolver, status::Observed};
use super::{
    context::{Context, Deliveries, Targets},
    notify,
    rollout::{self, Rollout},
    runtime::{runner::Reconcile, store::Store},
};
use crate::{
    api::{Delivery, DeliverySpec, FINALIZER, Key, Lifecycle, ManagedManifest},
    delivery::{Error, IndexKey, ResolvedManifest},
    object::Digest,
    task::{Alarm, Waker},
};

const PAUSE_PER_TARGET: Duration = Duration::from_micros(500);
const MAX_PAUSE: Duration = Duration::from_millis(500);

pub struct Reconciler {
    _notifier: AbortOnDropHandle<()>,
    context: Arc<Context>,
    key: Key,
    waker: Waker,
    resolver: Resolver,
    history: History,
    rollout: Option<Box<Rollout>>,
    requirements: dependencies::Requirements,
    progress: ProgressDelay,
    busy_targets: usize,
}

type Job<'a> = BoxFuture<'a, Result<(), Error>>;

impl Reconcile for Reconciler {
    type Resource = ManagedManifest;

    fn store(context: &Context) -> &Store<ManagedManifest> {
        &context.manifests
    }

    fn new(context: Arc<Context>, manifest: &Arc<ManagedManifest>, waker: Waker) -> Self {
        let key = Key::of(&**manifest);
        let resolver = Resolver::new(context.clone(), key.clone(), waker.clone());
        Self {
            _notifier: notify::start(&context, &**manifest),
            resolver,
            history: History::new(context.clone(), key.clone()),
            rollout: None,
            requirements: dependencies::Requirements::default(),
            progress: ProgressDelay::default(),
            busy_targets: 0,
            context,
            key,
            waker,
        }
    }

    async fn reconcile(&mut self, manifest: Arc<ManagedManifest>, alarm: &Alarm) -> Result<(), Error> {
        let context = self.context.clone();
        if manifest.is_deleting() && self.deliveries().is_empty() {
            self.resolver.stop_downloads().await;
            context.storage.delete_all(&self.key).await;
            return context.manifests.set_finalizer(manifest, false).await.map(drop);
        }
        let manifest = context.manifests.set_finalizer(manifest, true).await?;
        let resolved = self.resolver.refresh(&manifest, &mut self.history, alarm).await?;

        // They are read only now, because an edit may bring back a revision that an older status calls ready.
        let deliveries = self.deliveries();
        let (waker, downloads) = (self.waker.clone(), &self.resolver.download_states());
        let observed = Observed {
            requirements: &[],
            downloads,
            context: &context,
            waker: &waker,
            alarm,
            manifest: &manifest,
            resolved: &resolved,
            targets: &Targets::new(),
            deliveries: &deliveries,
            rollout: None,
        };
        let requirements = &self.requirements.refresh(&observed);
        let observed = Observed { requirements, ..observed };

        let (manifest, busy_targets, result) = match resolved.rollout() {
            None => {
                self.rollout = None;
                let targets = self.targets(&manifest, &deliveries);
                let status = Observed { targets: &targets, ..observed }.status();
                let held_until = self.progress.held_until(manifest.status.as_ref(), &status, alarm);
                let synced = Waker::default();
                let sync = self.sync_deliveries(&resolved, &targets, &deliveries).inspect(|_| synced.wake());
                let report = async {
                    let is_due = match held_until {
                        Some(end) => timeout_at(end, synced.woken()).await.is_err(),
                        None => true,
                    };
                    if is_due {
                        context.report(&context.manifests, manifest.clone(), status).await
                    } else {
                        Ok(manifest.clone())
                    }
                };
                // The status does not wait for the Deliveries, which may take long to create, or be refused.
                let (written, result) = tokio::join!(report, sync);
                (written?, targets.len(), result)
            }
            Some(spec) => {
                let start = || Box::new(Rollout::new(context.clone(), self.key.clone(), waker.clone()));
                let rollout = self.rollout.get_or_insert_with(start);
                let inputs = rollout::Inputs {
                    manifest: &manifest,
                    resolved: &resolved,
                    spec,
                    requirements,
                    downloads,
                    deliveries: &deliveries,
                    alarm,
                };
                let step = Box::pin(rollout.decide(inputs, &self.history)).await;
                let status = Observed { targets: &step.targets, rollout: Some(&step), ..observed }.status();
                let written = context.report(&context.manifests, manifest.clone(), status).await?;
                context.metrics.count_rollout(manifest.rollout(), &step.status);
                rollout.publish(step.assigned);
                (written, step.updating, self.sync_deliveries(&resolved, &step.targets, &deliveries).await)
            }
        };
        if self.resolver.has_read_storage() {
            self.history.collect_garbage(deliveries.values().flatten(), manifest.rollout(), alarm).await;
        }
        self.busy_targets = busy_targets;
        result
    }

    /// A reconcile takes time for each target, and each target causes one. Pausing in proportion keeps the total work
    /// linear, and the status writes few.
    async fn pause(&mut self) {
        if let Ok(count @ 10..) = u32::try_from(std::mem::take(&mut self.busy_targets)) {
            tokio::time::sleep((PAUSE_PER_TARGET * count).min(MAX_PAUSE)).await;
        }
        self.resolver.pace().await;
    }
}

impl Reconciler {
    async fn sync_deliveries(
        &self,
        resolved: &ResolvedManifest,
        targets: &Targets,
        deliveries: &Deliveries,
    ) -> Result<(), Error> {
        let results: Vec<_> = self
            .context
            .limits
            .concurrently(self.jobs(resolved, targets, deliveries).into_iter())
            .collect()
            .await;
        results.into_iter().collect()
    }

    fn deliveries(&self) -> Deliveries {
        let mut all = self.context.deliveries.find(&IndexKey::OfManifest(self.key.clone()), &self.waker);
        all.retain(|delivery| delivery.has_finalizer(FINALIZER) || !delivery.is_deleting());
        all.sort_by_key(|delivery| delivery.is_deleting());
        let mut by_target = Deliveries::new();
        for delivery in all {
            by_target.entry(delivery.spec.target_name.clone()).or_default().push(delivery);
        }
        by_target
    }

    fn targets(&self, manifest: &ManagedManifest, deliveries: &Deliveries) -> Targets {
        let store = &self.context.targets;
        let by_name = |name: &String| (name.clone(), store.get(&self.key.sibling(name), &self.waker));
        if manifest.is_deleting() {
            return deliveries.keys().map(by_name).collect();
        }
        if let Some(reference) = &manifest.spec.target_ref {
            return [by_name(&reference.name)].into();
        }
        let all = store.find(&IndexKey::InNamespace(self.key.namespace.clone()), &self.waker).into_iter();
        let selected = all.filter(|target| {
            !target.is_deleting() && manifest.spec.selects(&target.name_any(), Some(target.labels()))
        });
        selected.map(|target| (target.name_any(), Some(target))).collect()
    }

    /// What it takes to have exactly one Delivery for each target.
    fn jobs<'a>(
        &'a self,
        resolved: &'a ResolvedManifest,
        targets: &'a Targets,
        deliveries: &'a Deliveries,
    ) -> Vec<Job<'a>> {
        let store = &self.context.deliveries;
        let manifest = &*resolved.manifest;
        let mut jobs = Vec::new();
        for target in targets.keys().filter(|target| !deliveries.contains_key(*target)) {
            jobs.push(
                async move { store.create(&new_delivery(manifest, target, "")).await.map(drop) }.boxed(),
            );
        }
        for (target, siblings) in deliveries {
            for (rank, delivery) in
                siblings.iter().enumerate().filter(|(_, delivery)| !delivery.is_deleting())
            {
                let is_finished = !targets.contains_key(target) && !delivery.has_objects();
                if manifest.is_deleting() || is_finished || rank > 0 {
                    jobs.push(store.delete(delivery).boxed());
                } else if !is_owned_by(delivery, manifest) {
                    jobs.push(self.adopt(delivery).boxed());
                }
            }
        }
        jobs
    }

    /// Takes in a Delivery that was restored from a backup.
    async fn adopt(&self, delivery: &Delivery) -> Result<(), Error> {
        // `--cascade=orphan` leaves Deliveries without an owner too, and the cache may not show that yet.
        if let Some(manifest) =
            self.context.manifests.fetch(&self.key).await?.filter(|manifest| !manifest.is_deleting())
        {
            self.context
                .deliveries
                .patch_metadata(delivery, json!({"ownerReferences": [owner(&manifest)]}))
                .await?;
        }
        Ok(())
    }
}

/// `salt` tells a replacement from the Delivery that it replaces.
pub fn new_delivery(manifest: &ManagedManifest, target: &str, salt: &str) -> Delivery {
    let key = Key::of(manifest);
    let hash = Digest::of([&key.name, target, salt]).to_string();
    let mut name = format!("{}-{target}", key.name);
    name.truncate(name.floor_char_boundary(240));
    let name = format!("{}-{}", name.trim_end_matches(['.', '-']), &hash[..10]);

    let mut delivery =
        Delivery::new(&name, DeliverySpec { manifest_name: key.name, target_name: target.to_owned() });
    delivery.metadata.namespace = Some(key.namespace);
    delivery.metadata.finalizers = Some(vec![FINALIZER.to_owned()]);
    delivery.metadata.owner_references = Some(owner(manifest).into_iter().collect());
    delivery
}

fn owner(manifest: &ManagedManifest) -> Option<OwnerReference> {
    // The manifest's own finalizer waits for its Deliveries, so blocking would only need more RBAC.
    Some(OwnerReference { block_owner_deletion: None, ..manifest.controller_owner_ref(&())? })
}

pub fn is_owned_by(delivery: &Delivery, manifest: &ManagedManifest) -> bool {
    delivery.owner_references().iter().any(|owner| Some(&owner.uid) == manifest.metadata.uid.as_ref())
}
