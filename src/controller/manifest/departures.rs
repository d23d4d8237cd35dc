//! Counts the targets that a manifest leaves, for `removalLimit.targets`.

use kube::ResourceExt;

use super::status::Observed;
use crate::{
    api::{APPROVE_REMOVAL_ANNOTATION, Departures, Key, Lifecycle},
    engine::{Fleet, limit},
    task::clock,
};

/// In a rollout, all targets that the revision drops count at once, whichever stage they are in.
pub fn count(observed: &Observed<'_>) -> Option<Departures> {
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
    let fleet = Fleet::of(goal, targets);
    let approval = manifest.annotation(APPROVE_REMOVAL_ANNOTATION);
    let departures = limit::count_departures(manifest.departures(), limit, &fleet, approval, clock::now())?;
    limit::expiry(&departures).into_iter().for_each(|time| alarm.set_for(time));
    Some(departures)
}
