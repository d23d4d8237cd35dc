//! Holds a Delivery's deletions while they are over the manifest's `removalLimit`.

use super::{Inputs, Reconciler};
use crate::{
    api::{
        Blocker, Key, Lifecycle, Reason,
        amount::Amount,
        removal::{APPROVE_REMOVAL_ANNOTATION, HeldRemoval, RemovalLimit},
    },
    controller::runtime::store::IndexKey,
    plan::{
        removal::RemovalPolicy,
        report::{Findings, Report},
    },
};

impl Reconciler {
    pub(super) fn removal_limit(&self, inputs: Inputs<'_>) -> RemovalLimit {
        RemovalLimit::effective(
            inputs.resolved.manifest.spec.removal_limit,
            self.context.settings.removal_limit,
        )
    }

    pub(super) async fn held_objects(
        &mut self,
        inputs: Inputs<'_>,
        policy: RemovalPolicy,
        limit: Option<Amount>,
    ) -> Option<HeldRemoval> {
        let newest = inputs.resolved.newest();
        let approval = newest.manifest.annotation(APPROVE_REMOVAL_ANNOTATION);
        let held = self.engine.held_removal(inputs.session, policy, limit?, &newest.input_versions, approval);
        let held = Box::pin(held).await?;
        // Another manifest may take some of them over, and so bring the rest under the limit.
        self.context.deliveries.find(&IndexKey::ToTarget(Key::of(inputs.target)), &self.waker);
        Some(held)
    }

    /// What to report instead of cleaning a target that the manifest no longer selects.
    pub(super) async fn held_departure(
        &mut self,
        inputs: Inputs<'_>,
        policy: RemovalPolicy,
    ) -> Option<Report> {
        let limit = self.removal_limit(inputs);
        let delivery = self.record.delivery();
        if policy.keep_all.is_some() || !delivery.has_objects() {
            return None;
        }
        if limit.targets.is_some() {
            // Only the manifest's task can count the targets, so this one waits until that has stored a decision.
            let manifest = self.context.manifests.get(&delivery.manifest_key(), &self.waker);
            let status = manifest.as_ref().and_then(|manifest| manifest.status.as_ref());
            let status =
                status.filter(|status| status.observed_generation == inputs.resolved.manifest.generation());
            let blocker = match status.and_then(|status| status.departures.as_ref()) {
                Some(departures) if departures.allows(&delivery.spec.target_name) => return None,
                Some(departures) if departures.recent.contains(&delivery.spec.target_name) => Blocker::new(
                    Reason::RemovalHeld,
                    "the manifest would be removed from more targets than removalLimit.targets allows",
                ),
                _ => Blocker::new(Reason::Deleting, "checking this removal against removalLimit.targets"),
            };
            self.engine.hold_prune();
            return Some(blocker.into());
        }
        let limit = limit.objects_when_leaving()?;
        self.engine.want_nothing();
        let mut findings = Findings::default();
        findings.held_removal = Some(self.held_objects(inputs, policy, Some(limit)).await?);
        Some(findings.into_teardown_report())
    }
}
