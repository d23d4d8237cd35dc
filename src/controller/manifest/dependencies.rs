//! Decides which revision of each dependency with a rollout a manifest's revision needs.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use super::resolved::ResolvedManifest;
use crate::{
    api::{
        Key, ManagedManifest,
        condition::{APPLIED, Condition},
        rollout::{Requirement, RolloutStatus},
    },
    controller::Context,
    plan::dependencies::{self, Sighting},
    render::revision::Revision,
    task::{Alarm, Waker},
};

/// Manifests that change together arrive one after the other, in any order.
const SETTLE_TIME: Duration = Duration::from_secs(2);

/// How each dependency's rollout stood when a revision first waited for it, until the requirement is settled.
#[derive(Default)]
pub struct Requirements(HashMap<(String, String), (Sighting, Instant)>);

impl Requirements {
    /// What the manifest's status should say. `manifest` has the latest status.
    pub fn refresh(
        &mut self,
        context: &Context,
        manifest: &ManagedManifest,
        resolved: &ResolvedManifest,
        waker: &Waker,
        alarm: &Alarm,
    ) -> Vec<Requirement> {
        let key = Key::of(manifest);
        let mut all = manifest.requirements().to_vec();
        if let Ok(newest) = &resolved.revision
            && !manifest.spec.suspended()
        {
            let has_rollout = |name: &&String| {
                context.manifests.get(&key.sibling(name), waker).is_some_and(|it| it.spec.rollout.is_some())
            };
            let names = newest.spec.depends_on.iter().map(|dependency| &dependency.name).filter(has_rollout);
            let id = newest.rollout_id.to_string();
            dependencies::require(&mut all, &id, names, manifest.rollout(), is_applied(manifest, newest));
        }
        let mut known = std::mem::take(&mut self.0);
        for requirement in all.iter_mut().filter(|requirement| requirement.revision.is_none()) {
            let Some(dependency) = context.manifests.get(&key.sibling(&requirement.name), waker) else {
                continue;
            };
            let pair = (requirement.for_revision.clone(), requirement.name.clone());
            let first = || (Sighting::of(dependency.rollout()), Instant::now());
            let (sighting, since) = known.remove(&pair).unwrap_or_else(first);
            if let Some(rollout) = current_rollout(context, &dependency, waker)
                && alarm.is_due_or_set(since + SETTLE_TIME)
            {
                sighting.settle(requirement, rollout);
            }
            self.0.insert(pair, (sighting, since));
        }
        all
    }
}

/// Why the manifest's newest revision must not go on, if a revision that it needs was rolled back.
pub fn halt(
    context: &Context,
    manifest: &Key,
    requirements: &[Requirement],
    id: &str,
    waker: &Waker,
) -> Option<String> {
    requirements.iter().filter(|requirement| requirement.for_revision == id).find_map(|requirement| {
        let dependency = context.manifests.get(&manifest.sibling(&requirement.name), waker)?;
        dependencies::rolled_back(requirement, dependency.rollout()?)
    })
}

fn is_applied(manifest: &ManagedManifest, revision: &Revision) -> bool {
    manifest.status.as_ref().is_some_and(|status| {
        status.revision == Some(revision.id.to_string())
            && Condition::find(&status.conditions, APPLIED).is_some_and(Condition::holds)
    })
}

/// `None` while the dependency's last edit has yet to become a revision.
fn current_rollout<'a>(
    context: &Context,
    dependency: &'a ManagedManifest,
    waker: &Waker,
) -> Option<&'a RolloutStatus> {
    let resolved = context.resolved.get(&Key::of(dependency), waker)?;
    let (rollout, newest) = (dependency.rollout()?, resolved.revision.as_ref().ok()?);
    let is_current = resolved.manifest.metadata.generation == dependency.metadata.generation
        && rollout.history.last()?.id == newest.rollout_id.to_string();
    is_current.then_some(rollout)
}
