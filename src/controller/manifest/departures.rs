//! Counts the targets that a manifest leaves, for `removalLimit.targets`.

use kube::ResourceExt;

use super::status::Observed;
use crate::{
    api::{
        self, Lifecycle,
        manifest::DeletionPolicy,
        removal::{APPROVE_REMOVAL_ANNOTATION, Departures, RemovalLimit},
    },
    plan::limit::{self, Fleet},
};

/// In a rollout, all targets that the revision drops count at once, whichever stage they are in.
pub fn count(observed: &Observed<'_>) -> Option<Departures> {
    let Observed { context, manifest, deliveries, alarm, .. } = *observed;
    let limit =
        RemovalLimit::effective(manifest.spec.removal_limit, context.settings.removal_limit).targets?;
    if manifest.is_deleting() || manifest.spec.deletion_policy == Some(DeletionPolicy::Orphan) {
        return None;
    }
    let goal = observed.rollout.map_or(&manifest.spec, |step| &step.goal.manifest.spec);
    let mut fleet = Fleet { selected: [].into(), leaving: [].into(), with_objects: 0 };
    for (name, siblings) in deliveries {
        let Some(delivery) = siblings.first() else { continue };
        let has_objects = siblings.iter().any(|delivery| delivery.has_objects());
        fleet.with_objects += usize::from(has_objects);
        // Deleting a ClusterTarget leaves its objects where they are.
        let target = context.targets.get(&delivery.target_key(), observed.waker);
        let Some(target) = target.filter(|target| !target.is_deleting()) else { continue };
        if goal.selects(name, Some(target.labels())) {
            fleet.selected.insert(name);
        } else if has_objects {
            fleet.leaving.insert(name);
        }
    }
    let approval = manifest.annotation(APPROVE_REMOVAL_ANNOTATION);
    let departures = limit::count_departures(manifest.departures(), limit, &fleet, approval, api::now())?;
    limit::expiry(&departures).into_iter().for_each(|time| alarm.set_for(time));
    Some(departures)
}
