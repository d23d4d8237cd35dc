//! What `rollout`, windows and `removalLimit` would make of the changes that a dry run has found.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;

use super::{inputs::ProposedState, print::Subject, simulate::DryRun};
use crate::{
    api::{Key, ManagedManifest, some_of},
    engine::{ChangeKind, Inventory, RemovalLimits, limit},
    operator::{Membership, manifest::departures},
    task::clock,
};

/// Each note comes with its subject.
pub fn notes(inputs: &ProposedState<'_>, dry_runs: &[DryRun<'_>]) -> Vec<(Subject, String)> {
    let mut notes = Vec::new();
    for key in &inputs.proposed {
        let manifest = &inputs.manifests[key];
        let runs: Vec<_> = dry_runs.iter().filter(|run| run.before.manifest_key() == *key).collect();
        let default = manifest.status.as_ref().and_then(|status| status.default_removal_limit);
        let limit = RemovalLimits::new(manifest.spec.removal_limit, default.unwrap_or_default());

        let subject = Subject::new("manifest", &key.name);
        let held = |message| format!("the removal would be held until it is approved: it {message}");
        notes.extend(first_stage(manifest, &runs).map(|note| (subject.clone(), note)));
        notes.extend(held_targets(inputs, manifest, limit).map(|why| (subject.clone(), held(why))));
        for run in &runs {
            let subject = subject.on(&run.before.spec.target_name);
            let is_change =
                !run.state.work.changes.is_empty() && Inventory::lists_applied(run.before.inventory());
            let closed = run.target.spec.closed(clock::now()).filter(|_| is_change);
            notes.extend(
                closed.map(|closed| (subject.clone(), format!("the change would wait: {}", closed.message))),
            );
            notes.extend(held_objects(run, limit).map(|why| (subject, held(why))));
        }
    }
    notes
}

fn first_stage(manifest: &ManagedManifest, runs: &[&DryRun<'_>]) -> Option<String> {
    let rollout = manifest.spec.rollout.as_ref()?;
    let mut stages = BTreeMap::<_, Vec<_>>::new();
    for run in runs.iter().filter(|run| run.blocker.is_some() || !run.state.work.changes.is_empty()) {
        stages.entry(rollout.stage_of(run.target.labels())).or_default().push(&run.before.spec.target_name);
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
    limit: RemovalLimits,
) -> Option<String> {
    let of_manifest =
        inputs.deliveries.iter().filter(|delivery| delivery.manifest_key() == Key::of(manifest));
    let deliveries: BTreeMap<_, _> =
        of_manifest.map(|delivery| (delivery.spec.target_name.as_str(), delivery)).collect();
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

pub fn held_objects(run: &DryRun<'_>, limit: RemovalLimits) -> Option<String> {
    let limit = (run.is_selected() || limit.targets.is_none()).then_some(limit.objects)?;
    let inventory = Inventory::parse(run.before.inventory());
    let pruned = run.state.work.changes.iter().filter(|change| matches!(change.kind, ChangeKind::Pruned));
    let is_listed = |id| run.state.engine.inventory().get(id).is_some_and(|entry| !entry.is_removed());
    let doomed: BTreeSet<_> =
        pruned.filter(|change| !is_listed(&change.id)).map(|change| change.id.clone()).collect();
    limit::objection(limit, &Vec::from_iter(doomed), limit::objects_before(&inventory))
}
