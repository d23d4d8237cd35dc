//! Sums up a manifest's Deliveries and its rollout in one status.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::{
    Deliveries, Targets,
    resolved::{ResolvedManifest, Standing},
    rollout::Step,
    suspension,
};
use crate::{
    api::{
        Blocker, ClusterTarget, Lifecycle, ManagedManifest, Readiness, Reason, condition::Rank,
        manifest::ManagedManifestStatus,
    },
    controller::runtime::store::StoredKind,
    plan::report::{self, Summary},
};

pub struct Observed<'a> {
    pub manifest: &'a ManagedManifest,
    pub resolved: &'a ResolvedManifest,
    pub targets: &'a Targets,
    pub deliveries: &'a Deliveries,
    pub rollout: Option<&'a Step>,
}

impl Observed<'_> {
    pub fn status(&self) -> ManagedManifestStatus {
        let Self { manifest, resolved, rollout, .. } = *self;
        // A rollout also has the targets that it is about to clean.
        let is_counted = |name: &str, target: Option<&ClusterTarget>| {
            rollout.is_none_or(|step| step.goal.manifest.spec.selects(name, target.map(ResourceExt::labels)))
        };
        let targets = self.targets.iter().filter(|(name, target)| is_counted(name, target.as_deref()));
        let summary = report::summarise(
            targets.map(|(name, target)| (name.as_str(), self.readiness_on(name, target.as_deref()))),
        );
        let readiness = self.readiness(&summary);
        let last_rollout = || manifest.rollout().filter(|_| manifest.is_deleting()).cloned();
        ManagedManifestStatus {
            conditions: readiness.conditions(manifest.conditions(), manifest.generation(), Timestamp::now()),
            observed_generation: manifest.generation(),
            revision: resolved.revision.as_ref().ok().map(|revision| revision.id.to_string()),
            sources: resolved.source_statuses(),
            targets: Some(summary.counts),
            not_ready: summary.not_ready,
            rollout: rollout.map(|step| step.status.clone()).or_else(last_rollout),
        }
    }

    fn readiness(&self, summary: &Summary) -> Readiness {
        if self.manifest.is_deleting() {
            return summary.readiness.clone();
        }
        if self.manifest.spec.suspended() {
            return suspension().into();
        }
        if let Err(blocker) = &self.resolved.revision {
            return blocker.clone().into();
        }
        let Some((step, blocker)) = self.rollout.and_then(|step| Some((step, step.blocker.clone()?))) else {
            return summary.readiness.clone();
        };
        // A soak that no other target waits for goes on while the manifest is Ready. And once the rollout has
        // completed, a fault matters more than a target that has yet to catch up.
        let is_outranked = blocker.reason == Reason::RollingOut
            && match &summary.readiness.ready {
                Ok(_) => {
                    self.targets.iter().all(|(name, target)| self.has_arrived(step, name, target.as_deref()))
                }
                Err(other) => {
                    other.rank() <= Rank::Fault && step.status.stable_revision == Some(step.status.revision)
                }
            };
        if is_outranked {
            return summary.readiness.clone();
        }
        Readiness { applied: summary.readiness.applied && !step.status.is_rolled_back(), ready: Err(blocker) }
    }

    /// Whether the target has the newest content, and has been cleaned if that drops it.
    fn has_arrived(&self, step: &Step, name: &str, target: Option<&ClusterTarget>) -> bool {
        let resolved = &step.assigned[name].resolved;
        let has_objects =
            || self.deliveries.get(name).into_iter().flatten().any(|delivery| delivery.has_objects());
        resolved.upcoming().is_none() && (resolved.selects(name, target) || !has_objects())
    }

    /// `None` if the Delivery has yet to report on the revision that it should be on.
    fn readiness_on(&self, name: &str, target: Option<&ClusterTarget>) -> Option<Readiness> {
        let resolved = self.rollout.map_or(self.resolved, |step| &step.assigned[name].resolved);
        let delivery = self.deliveries.get(name).and_then(|siblings| siblings.first());
        let reported = delivery.and_then(|delivery| resolved.readiness_of(delivery, target));
        if self.manifest.is_deleting() {
            let is_deleting = |readiness: &Readiness| {
                readiness.ready.as_ref().is_err_and(|blocker| blocker.reason == Reason::Deleting)
            };
            return reported
                .filter(is_deleting)
                .or_else(|| Some(Blocker::new(Reason::Deleting, "cleaning up").into()));
        }
        if resolved.standing() != Standing::Behind {
            return resolved.revision.as_ref().err().map(|blocker| blocker.clone().into()).or(reported);
        }
        // Whatever it has applied, that is not the newest revision.
        let blocker = reported
            .and_then(|readiness| readiness.ready.err())
            .filter(|blocker| blocker.rank() < Rank::Progress);
        Some(blocker.unwrap_or_else(|| Blocker::new(Reason::RollingOut, "it waits for its turn")).into())
    }
}
