//! Holds a Delivery's deletions while they are over the manifest's `removalLimit`.

use super::{
    cache::IndexKey,
    context::{Run, Stop},
    record::Record,
};
use crate::{
    api::{APPROVE_REMOVAL_ANNOTATION, Blocker, HeldRemoval, Key, Lifecycle, Reason},
    engine::{Findings, RemovalLimits, RemovalPolicy, limit},
};

impl<R: Record> Run<'_, R> {
    fn removal_limits(&self) -> RemovalLimits {
        RemovalLimits::new(self.resolved.newest().manifest.spec.removal_limit, self.work.shared.removal_limit)
    }

    /// The deletions that are held, with what to say about them.
    pub(super) async fn held_objects(&mut self, policy: RemovalPolicy) -> Option<(HeldRemoval, Blocker)> {
        if self.session.is_dry_run() {
            return None;
        }
        let newest = self.resolved.newest();
        let limits = self.removal_limits();
        let approval = newest.manifest.annotation(APPROVE_REMOVAL_ANNOTATION);
        let held =
            self.engine.held_removal(self.session, policy, limits.objects, &newest.input_versions, approval);
        let held = Box::pin(held).await?;
        // Another manifest may take some of them over, and so bring the rest under the limit.
        self.fleet().deliveries.find(&IndexKey::ToTarget(Key::of(self.target)), self.waker());
        let blocker = limits.explain_objects(&Key::of(&*newest.manifest), &held.message);
        Some((held, blocker))
    }

    /// Stops while a target that the manifest no longer selects may not be cleaned. Its objects are repaired meanwhile.
    pub(super) async fn check_departure(&mut self, policy: RemovalPolicy) -> Result<(), Stop> {
        if policy.keep_all.is_some() || !self.record.delivery().has_objects() || self.session.is_dry_run() {
            return Ok(());
        }
        if self.removal_limits().targets.is_some() {
            let Some(blocker) = self.departure_blocker() else { return Ok(()) };
            self.engine.hold_prune();
            return Err(self.blocked_by(blocker, None).await);
        }
        self.engine.want_nothing();
        if self.engine.has_held_removals() {
            let blocker = Blocker::new(Reason::RemovalHeld, "repairing the objects whose removal is held");
            self.repair_delivered(&blocker).await?;
        }
        let Some(held) = self.held_objects(policy).await else { return Ok(()) };
        let mut findings = Findings::default();
        findings.held_removal = Some(held);
        Err(Stop::Waiting(Box::new(findings.into_teardown_report())))
    }

    /// Only the manifest's task can count the targets, so this one waits until that has stored a decision.
    fn departure_blocker(&self) -> Option<Blocker> {
        let (key, target) = (self.record.delivery().manifest_key(), &self.record.delivery().spec.target_name);
        let manifest = self.fleet().manifests.get(&key, self.waker());
        let status = manifest.as_ref().and_then(|manifest| manifest.status.as_ref());
        let status =
            status.filter(|status| status.observed_generation == self.resolved.manifest.generation());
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
