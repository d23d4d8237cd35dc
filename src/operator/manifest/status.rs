//! Sums up a manifest's Deliveries and its rollout in one status.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::{
    departures::{self, Membership},
    downloads::DownloadStates,
    summary::{self, Summary},
};
use crate::{
    api::{
        APPROVE_REMOVAL_ANNOTATION, Blocker, ClusterTarget, Condition, DEGRADED, Departures, HasConditions,
        Key, Lifecycle, ManagedManifest, ManagedManifestStatus, Rank, Readiness, Reason, RemovalLimit,
        UnknownHealth, counted, rollout::Requirement,
    },
    delivery::{ResolvedManifest, Standing, not_reached, suspension},
    engine::limit,
    manifest::annotation_digest,
    operator::{
        context::{Context, Deliveries, Targets},
        rollout::{Step, observe},
    },
    task::{Alarm, Waker, clock},
};

#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub context: &'a Context,
    pub waker: &'a Waker,
    pub alarm: &'a Alarm,
    pub manifest: &'a ManagedManifest,
    pub resolved: &'a Arc<ResolvedManifest>,
    pub targets: &'a Targets,
    pub deliveries: &'a Deliveries,
    pub rollout: Option<&'a Step>,
    pub requirements: &'a [Requirement],
    pub downloads: &'a DownloadStates,
}

impl Observed<'_> {
    pub fn status(&self) -> ManagedManifestStatus {
        let Self { manifest, resolved, rollout, .. } = *self;
        // A rollout also has the targets that it is about to clean.
        let is_counted = |name: &str, target: Option<&ClusterTarget>| {
            rollout.is_none_or(|step| step.goal.manifest.spec.selects(name, target.map(ResourceExt::labels)))
        };
        let targets = self.targets.iter().filter(|(name, target)| is_counted(name, target.as_deref()));
        let unknown_health = self.unknown_health(targets.clone().map(|(name, _)| name));
        let summary = summary::summarise(
            targets.map(|(name, target)| (name.as_str(), self.readiness_on(name, target.as_deref()))),
            unknown_health.as_ref(),
        );
        let departures = departures_of(self);
        let mut readiness = self.readiness(&summary, self.held_removal(departures.as_ref()));
        let fault = self.fault();
        if let (Err(blocker), Some(fault)) = (&mut readiness.ready, &fault)
            && !blocker.reason.is_fault()
        {
            blocker.message = format!("{}; meanwhile, {}", blocker.message, fault.message);
        }
        let (before, generation, now) = (manifest.conditions(), manifest.generation(), Timestamp::now());
        let degraded = fault.map(|fault| {
            Condition::new(DEGRADED, true, fault.reason, &fault.message, generation, now).following(before)
        });
        let last_rollout = || manifest.rollout().filter(|_| manifest.is_deleting()).cloned();
        ManagedManifestStatus {
            conditions: readiness.conditions(before, generation, now).into_iter().chain(degraded).collect(),
            notifications: manifest.status.as_ref().and_then(|status| status.notifications.clone()),
            observed_generation: manifest.generation(),
            observed_annotations: annotation_digest(manifest),
            revision: resolved.variants.as_ref().ok().map(|revision| revision.id.to_string()),
            sources: self.downloads.complete(resolved.source_statuses()),
            targets: Some(summary.counts),
            not_ready: summary.not_ready,
            unknown_health,
            rollout: rollout.map(|step| step.status.clone()).or_else(last_rollout),
            dependencies: self.requirements.to_vec(),
            departures,
            default_removal_limit: Some(self.context.settings.removal_limit)
                .filter(|limit| *limit != RemovalLimit::default()),
        }
    }

    /// What is wrong on any target, whichever revision that is on and whatever the manifest as a whole waits for.
    fn fault(&self) -> Option<Blocker> {
        let mut faults =
            self.deliveries.iter().filter_map(|(name, siblings)| Some((name, siblings.first()?.fault()?)));
        let mut fault = faults.next().map(|(name, fault)| summary::on_target(fault, name))?;
        if let more @ 1.. = faults.count() {
            fault.message = format!("{} (and faults on {})", fault.message, counted(more, "more target"));
        }
        Some(fault)
    }

    fn unknown_health<'a>(&self, targets: impl Iterator<Item = &'a String>) -> Option<UnknownHealth> {
        let of_target = |name| self.deliveries.get(name)?.first()?.status.as_ref()?.unknown_health.as_ref();
        let all: Vec<_> = targets.filter_map(of_target).collect();
        let objects = all.iter().map(|unknown| unknown.objects).fold(0, u32::saturating_add);
        UnknownHealth::of(objects, all.iter().flat_map(|unknown| unknown.kinds.iter().cloned()))
    }

    /// This also looks at the Deliveries that are leaving, which the summary does not count.
    fn held_removal(&self, departures: Option<&Departures>) -> Option<Blocker> {
        if let Some(held) = departures.and_then(|departures| departures.held.as_ref()) {
            return Some(limit::explain_targets(&Key::of(self.manifest), &held.message));
        }
        let is_current = |name: &String| {
            let delivery = self.deliveries[name].first()?;
            let target = self.context.targets.peek(&delivery.target_key());
            let resolved = self.resolved_on(name, target.as_deref());
            let has_left = !resolved.selects(name, target.as_deref());
            delivery
                .held_removal()
                .filter(|_| has_left || resolved.readiness_of(delivery, target.as_deref()).is_some())
        };
        let holding = self
            .deliveries
            .iter()
            .filter(|(_, siblings)| siblings.iter().any(|one| one.held_removal().is_some()));
        let mut held = holding.filter_map(|(name, _)| Some((name, is_current(name)?)));
        let (name, first) = held.next()?;
        let message = match held.count() {
            0 => format!("target {name}: {}", first.message),
            more => format!(
                "target {name}: {} (and deletions are held on {})",
                first.message,
                counted(more, "more target")
            ),
        };
        Some(
            self.context.settings.limits_of(self.manifest).explain_objects(&Key::of(self.manifest), &message),
        )
    }

    fn readiness(&self, summary: &Summary, held_removal: Option<Blocker>) -> Readiness {
        if self.manifest.is_deleting() {
            return summary.readiness.clone();
        }
        if self.manifest.spec.suspended() {
            return suspension().into();
        }
        if let Err(blocker) = &self.resolved.variants {
            return blocker.clone().into();
        }
        if let Some(refusal) = self.downloads.refusal() {
            return refusal.into();
        }
        let rollout = self.rollout.and_then(|step| Some((step, step.blocker.clone()?)));
        let has_failed = rollout.as_ref().is_some_and(|(_, blocker)| blocker.reason.is_fault())
            || summary.readiness.ready.as_ref().is_err_and(|blocker| blocker.stalled);
        if let Some(held) = held_removal.filter(|_| !has_failed) {
            return Readiness { applied: summary.readiness.applied, ready: Err(held) };
        }
        let Some((step, blocker)) = rollout else {
            return summary.readiness.clone();
        };
        // A soak that no other target waits for goes on while the manifest is Ready. And once the rollout has
        // completed, a fault matters more than a target that has yet to catch up.
        let is_outranked = matches!(blocker.reason, Reason::RollingOut | Reason::WaitingForWindow)
            && match &summary.readiness.ready {
                Ok(_) => self.targets.iter().all(|(name, target)| self.has_arrived(name, target.as_deref())),
                Err(other) => {
                    other.rank() <= Rank::Fault && step.status.stable_revision == Some(step.status.revision)
                }
            };
        if is_outranked {
            return summary.readiness.clone();
        }
        Readiness { applied: summary.readiness.applied && !step.status.is_rolled_back(), ready: Err(blocker) }
    }

    fn resolved_on(&self, name: &str, target: Option<&ClusterTarget>) -> Arc<ResolvedManifest> {
        self.rollout.map_or(self.resolved, |step| &step.assigned[name].resolved).on(target)
    }

    /// Whether the target has the newest content, and has been cleaned if that drops it.
    fn has_arrived(&self, name: &str, target: Option<&ClusterTarget>) -> bool {
        let resolved = self.resolved_on(name, target);
        let has_objects =
            || self.deliveries.get(name).into_iter().flatten().any(|delivery| delivery.has_objects());
        (resolved.upcoming().is_none() || resolved.has_newest_content())
            && (resolved.selects(name, target) || !has_objects())
    }

    /// `None` if the Delivery has yet to report on the revision that it should be on.
    fn readiness_on(&self, name: &str, target: Option<&ClusterTarget>) -> Option<Readiness> {
        let resolved = self.resolved_on(name, target);
        let delivery = self.deliveries.get(name).and_then(|siblings| siblings.first());
        let reported = delivery.and_then(|delivery| resolved.readiness_of(delivery, target));
        if self.manifest.is_deleting() {
            let is_deleting = |readiness: &Readiness| {
                readiness.ready.as_ref().is_err_and(|blocker| {
                    blocker.reason == Reason::Deleting
                        || (blocker.reason == Reason::RemovalHeld && self.manifest.lacks_confirmation())
                })
            };
            return reported
                .filter(is_deleting)
                .or_else(|| Some(Blocker::new(Reason::Deleting, "cleaning up").into()));
        }
        if resolved.standing() != Standing::Behind || resolved.has_newest_content() {
            return resolved.revision.as_ref().err().map(|blocker| blocker.clone().into()).or(reported);
        }
        // Whatever it has applied, that is not the newest revision.
        let blocker = reported
            .and_then(|readiness| readiness.ready.err())
            .filter(|blocker| blocker.rank() < Rank::Progress);
        let window =
            || Some(observe::closed(self.context, self.deliveries.get(name), target?, self.waker)?.blocker());
        Some(blocker.or_else(window).unwrap_or_else(not_reached).into())
    }
}

/// In a rollout, all targets that the revision drops count at once, whichever stage they are in.
fn departures_of(observed: &Observed<'_>) -> Option<Departures> {
    let Observed { context, manifest, deliveries, alarm, .. } = *observed;
    let limit = context.settings.limits_of(manifest).targets?;
    if manifest.is_deleting() {
        return None;
    }
    let goal = observed.rollout.map_or(&manifest.spec, |step| &step.goal.manifest.spec);
    let target = |name| context.targets.get(&Key::of(manifest).sibling(name), observed.waker);
    let targets: Vec<_> =
        deliveries.keys().map(|name| target(name).filter(|target| !target.is_deleting())).collect();
    let targets = deliveries.iter().zip(&targets).map(|((name, siblings), target)| {
        let has_objects = siblings.iter().any(|delivery| delivery.has_objects());
        (name.as_str(), target.as_deref().map(ResourceExt::labels), has_objects)
    });
    let fleet = Membership::of(goal, targets);
    let approval = manifest.annotation(APPROVE_REMOVAL_ANNOTATION);
    let departures =
        departures::count_departures(manifest.departures(), limit, &fleet, approval, clock::now())?;
    departures::expiry(&departures).into_iter().for_each(|time| alarm.set_for(time));
    Some(departures)
}
