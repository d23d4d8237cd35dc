//! ManagedManifest: one Delivery for each target, and the summary of them.

pub mod resolve;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::OwnerReference, jiff::Timestamp};
use kube::{Resource, ResourceExt};
use serde_json::json;

use self::resolve::{Renderer, Rendering};
use super::{
    Context, Error,
    runtime::{
        runner::Reconcile,
        store::{IndexKey, Store, StoredKind},
    },
};
use crate::{
    api::{
        Blocker, ClusterTarget, Delivery, FINALIZER, Key, Lifecycle, ManagedManifest, Readiness, Reason,
        delivery::DeliverySpec, manifest::ManagedManifestStatus,
    },
    object::Digest,
    plan::report,
    task::{Alarm, Waker, concurrently},
};

const REST_PER_TARGET: Duration = Duration::from_micros(500);
const MAX_REST: Duration = Duration::from_millis(500);

pub struct Reconciler {
    context: Arc<Context>,
    key: Key,
    waker: Waker,
    renderer: Renderer,
}

/// A manifest's Deliveries by target. The first of each is the one that stays.
type Deliveries = BTreeMap<String, Vec<Arc<Delivery>>>;

/// The targets that a manifest is for, with their ClusterTargets if those exist.
type Targets = BTreeMap<String, Option<Arc<ClusterTarget>>>;

type Job<'a> = BoxFuture<'a, Result<(), Error>>;

impl Reconcile for Reconciler {
    type Resource = ManagedManifest;

    fn store(context: &Context) -> &Store<ManagedManifest> {
        &context.manifests
    }

    fn new(context: Arc<Context>, key: Key, waker: Waker) -> Self {
        Self { renderer: Renderer::new(context.clone(), key.clone(), waker.clone()), context, key, waker }
    }

    async fn reconcile(&mut self, manifest: Arc<ManagedManifest>, _: &Alarm) -> Result<(), Error> {
        let context = self.context.clone();
        let deliveries = self.deliveries();
        if manifest.is_deleting() && deliveries.is_empty() {
            return context.manifests.set_finalizer(manifest, false).await.map(drop);
        }
        let manifest = context.manifests.set_finalizer(manifest, true).await?;
        let rendering = self.renderer.refresh(&manifest).await?;

        let targets = self.targets(&manifest, &deliveries);
        let results: Vec<_> =
            concurrently(self.jobs(&rendering, &targets, &deliveries).into_iter()).collect().await;
        // The status goes out even if a Delivery cannot be made, or it would speak of the last generation.
        let status = status(&manifest, &rendering, &targets, &deliveries);
        context.report(&context.manifests, manifest, status).await?;
        // A pass costs as much as there are targets, and each of them wakes it. Resting for as long
        // keeps the total linear, and the status writes of a rollout few.
        if let Ok(count @ 10..) = u32::try_from(targets.len()) {
            tokio::time::sleep((REST_PER_TARGET * count).min(MAX_REST)).await;
        }
        results.into_iter().collect()
    }
}

impl Reconciler {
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
        match &manifest.spec.target_ref {
            _ if manifest.is_deleting() => deliveries.keys().map(by_name).collect(),
            Some(reference) => [by_name(&reference.name)].into(),
            None => {
                let all =
                    store.find(&IndexKey::InNamespace(self.key.namespace.clone()), &self.waker).into_iter();
                let selected = all.filter(|own| {
                    !own.is_deleting() && manifest.spec.selects(&own.name_any(), Some(own.labels()))
                });
                selected.map(|own| (own.name_any(), Some(own))).collect()
            }
        }
    }

    /// What it takes to have exactly one Delivery for each target.
    fn jobs<'a>(
        &'a self,
        rendering: &'a Rendering,
        targets: &'a Targets,
        deliveries: &'a Deliveries,
    ) -> Vec<Job<'a>> {
        let (store, manifest) = (&self.context.deliveries, &*rendering.manifest);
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
                let is_spent = !targets.contains_key(target) && delivery.inventory().is_empty();
                if manifest.is_deleting() || is_spent || rank > 0 {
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
            self.context.manifests.fetch(&self.key).await?.filter(|own| !own.is_deleting())
        {
            self.context
                .deliveries
                .patch_metadata(delivery, json!({"ownerReferences": [owner(&manifest)]}))
                .await?;
        }
        Ok(())
    }
}

fn status(
    manifest: &ManagedManifest,
    rendering: &Rendering,
    targets: &Targets,
    deliveries: &Deliveries,
) -> ManagedManifestStatus {
    let verdict_of = |name: &String, target: Option<&ClusterTarget>| {
        let reported = deliveries
            .get(name)
            .and_then(|siblings| siblings.first()?.readiness_on(&rendering.revision_for(target)));
        match &rendering.content {
            _ if manifest.is_deleting() => {
                let leaving = reported
                    .filter(|verdict| verdict.ready.as_ref().is_err_and(|b| b.reason == Reason::Deleting));
                leaving.or_else(|| Some(Blocker::new(Reason::Deleting, "cleaning up").into()))
            }
            Err(blocker) => Some(blocker.clone().into()),
            Ok(_) => reported,
        }
    };
    let summary = report::summarise(
        targets.iter().map(|(name, target)| (name.as_str(), verdict_of(name, target.as_deref()))),
    );
    let verdict = match &rendering.content {
        _ if manifest.is_deleting() => summary.verdict,
        _ if manifest.spec.suspended() => suspension().into(),
        Err(blocker) => Readiness::from(blocker.clone()),
        Ok(_) => summary.verdict,
    };
    ManagedManifestStatus {
        conditions: verdict.conditions(manifest.conditions(), manifest.generation(), Timestamp::now()),
        observed_generation: manifest.generation(),
        sources: rendering.sources.clone(),
        targets: Some(summary.counts),
        not_ready: summary.not_ready,
    }
}

pub fn suspension() -> Blocker {
    Blocker::new(Reason::Suspended, "the ManagedManifest is suspended")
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
