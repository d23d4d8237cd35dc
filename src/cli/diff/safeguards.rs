//! What `rollout` and `removalLimit` would make of the changes that a dry run has found.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;

use super::{inputs::ProposedState, print::Subject, simulate::DryRunDelivery};
use crate::{
    api::{Blocker, Delivery, Key, ManagedManifest, condition::some_of},
    engine::{ChangeKind, ChangeSet, Inventory, RemovalLimits, limit},
    operator::{Membership, manifest::departures},
    task::clock,
};

type Run<'a> = (&'a DryRunDelivery, &'a Result<ChangeSet, Blocker>);

/// Each note comes with its subject.
pub fn notes(
    inputs: &ProposedState<'_>,
    dry_runs: &[DryRunDelivery],
    changes: &[Result<ChangeSet, Blocker>],
) -> Vec<(Subject, String)> {
    let mut notes = Vec::new();
    for key in &inputs.proposed {
        let manifest = &inputs.manifests[key];
        let runs: Vec<_> = dry_runs.iter().zip(changes).filter(|(run, _)| run.manifest == *key).collect();
        let of_manifest = inputs.deliveries.iter().filter(|delivery| delivery.manifest_key() == *key);
        let deliveries = of_manifest.map(|delivery| (delivery.spec.target_name.as_str(), delivery)).collect();
        let default = manifest.status.as_ref().and_then(|status| status.default_removal_limit);
        let limit = RemovalLimits::new(manifest.spec.removal_limit, default.unwrap_or_default());

        let subject = Subject::new("manifest", &key.name);
        let held = |message| format!("the removal would be held until it is approved: it {message}");
        notes.extend(first_stage(inputs, manifest, &runs).map(|note| (subject.clone(), note)));
        notes.extend(
            held_targets(inputs, manifest, &deliveries, limit).map(|why| (subject.clone(), held(why))),
        );
        for run in &runs {
            let subject = subject.on(&run.0.target);
            notes.extend(held_objects(*run, &deliveries, limit).map(|why| (subject, held(why))));
        }
    }
    notes
}

fn first_stage(inputs: &ProposedState<'_>, manifest: &ManagedManifest, runs: &[Run<'_>]) -> Option<String> {
    let rollout = manifest.spec.rollout.as_ref()?;
    let mut stages = BTreeMap::<_, Vec<_>>::new();
    for (run, _) in
        runs.iter().filter(|(_, changes)| changes.as_ref().map_or(true, |changes| !changes.is_empty()))
    {
        let target = inputs.targets.get(&run.manifest.sibling(&run.target))?;
        stages.entry(rollout.stage_of(target.labels())).or_default().push(&run.target);
    }
    let describe = |index: usize| {
        let is_manual = rollout.stages.get(index).is_some_and(crate::api::rollout::Stage::is_manual);
        format!("{}{}", rollout.stage_name(index), if is_manual { " (after approval)" } else { "" })
    };
    let (first, targets) = stages.pop_first()?;
    let mut parts = vec![format!("stage {} gets this first, on {}", describe(first), some_of(targets))];
    parts.extend(stages.into_keys().map(|index| format!("then {}", describe(index))));
    if let Some(status) = manifest.rollout().filter(|status| status.is_rolled_back()) {
        parts.push(format!(
            "but nothing changes if this is revision {}, which was rolled back",
            status.revision
        ));
    }
    Some(parts.join("; "))
}

fn held_targets(
    inputs: &ProposedState<'_>,
    manifest: &ManagedManifest,
    deliveries: &BTreeMap<&str, &Delivery>,
    limit: RemovalLimits,
) -> Option<String> {
    let targets = deliveries.iter().map(|(name, delivery)| {
        (
            *name,
            inputs.targets.get(&Key::of(manifest).sibling(name)).map(ResourceExt::labels),
            delivery.has_objects(),
        )
    });
    let fleet = Membership::of(&manifest.spec, targets);
    Some(
        departures::count_departures(manifest.departures(), limit.targets?, &fleet, None, clock::now())?
            .held?
            .message,
    )
}

fn held_objects(
    (run, changes): Run<'_>,
    deliveries: &BTreeMap<&str, &Delivery>,
    limit: RemovalLimits,
) -> Option<String> {
    let limit = (run.objects.is_some() || limit.targets.is_none()).then_some(limit.objects)?;
    let inventory = Inventory::parse(deliveries.get(run.target.as_str())?.inventory());
    let pruned = changes.iter().flatten().filter(|change| matches!(change.kind, ChangeKind::Pruned));
    let is_listed = |id| run.objects.as_ref().is_some_and(|objects| objects.get(id).is_some());
    let doomed: BTreeSet<_> =
        pruned.filter(|change| !is_listed(&change.id)).map(|change| change.id.clone()).collect();
    limit::objection(limit, &Vec::from_iter(doomed), limit::objects_before(&inventory))
}
