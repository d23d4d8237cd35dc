//! Holds a Delivery's deletions while they are over the manifest's `removalLimit`.

use super::{Inputs, Reconciler};
use crate::{
    api::{APPROVE_REMOVAL_ANNOTATION, Blocker, HeldRemoval, Key, Lifecycle, Reason},
    engine::{Findings, RemovalPolicy, Report, limit},
    operator::{error::Error, runtime::store::IndexKey},
};

impl Reconciler {
    /// The deletions that are held, with what to say about them.
    pub(super) async fn held_objects(
        &mut self,
        inputs: Inputs<'_>,
        policy: RemovalPolicy,
    ) -> Option<(HeldRemoval, Blocker)> {
        let newest = inputs.resolved.newest();
        let limits = self.context.settings.limits_of(&newest.manifest);
        let approval = newest.manifest.annotation(APPROVE_REMOVAL_ANNOTATION);
        let held = self.engine.held_removal(
            inputs.session,
            policy,
            limits.objects,
            &newest.input_versions,
            approval,
        );
        let held = Box::pin(held).await?;
        // Another manifest may take some of them over, and so bring the rest under the limit.
        self.context.deliveries.find(&IndexKey::ToTarget(Key::of(inputs.target)), &self.waker);
        let blocker = limits.explain_objects(&Key::of(&*newest.manifest), &held.message);
        Some((held, blocker))
    }

    /// What to report instead of cleaning a target that the manifest no longer selects. Its objects are repaired
    /// meanwhile.
    pub(super) async fn held_departure(
        &mut self,
        inputs: Inputs<'_>,
        policy: RemovalPolicy,
    ) -> Result<Option<Report>, Error> {
        if policy.keep_all.is_some() || !self.record.delivery().has_objects() {
            return Ok(None);
        }
        if self.context.settings.limits_of(&inputs.resolved.manifest).targets.is_some() {
            let Some(blocker) = self.departure_blocker(inputs) else { return Ok(None) };
            self.engine.hold_prune();
            self.repair_delivered(inputs, &blocker).await?;
            return Ok(Some(blocker.into()));
        }
        self.engine.want_nothing();
        if self.engine.has_held_removals() {
            let blocker = Blocker::new(Reason::RemovalHeld, "repairing the objects whose removal is held");
            self.repair_delivered(inputs, &blocker).await?;
        }
        let Some(held) = self.held_objects(inputs, policy).await else { return Ok(None) };
        let mut findings = Findings::default();
        findings.held_removal = Some(held);
        Ok(Some(findings.into_teardown_report()))
    }

    /// Only the manifest's task can count the targets, so this one waits until that has stored a decision.
    fn departure_blocker(&self, inputs: Inputs<'_>) -> Option<Blocker> {
        let (key, target) = (self.record.delivery().manifest_key(), &self.record.delivery().spec.target_name);
        let manifest = self.context.manifests.get(&key, &self.waker);
        let status = manifest.as_ref().and_then(|manifest| manifest.status.as_ref());
        let status =
            status.filter(|status| status.observed_generation == inputs.resolved.manifest.generation());
        match status.and_then(|status| status.departures.as_ref()) {
            Some(departures) if departures.allows(target) => None,
            Some(departures) if departures.recent.contains(target) => Some(limit::explain_targets(
                &key,
                "the manifest would be removed from more targets than removalLimit.targets allows",
            )),
            _ => Some(Blocker::new(Reason::Deleting, "checking this removal against removalLimit.targets")),
        }
    }
}
