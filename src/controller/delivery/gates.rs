//! `dependsOn` and `waitFor`: what must be healthy before a manifest is applied or changed.

use tokio::time::Instant;

use super::{
    item::{POLL_INTERVAL, assess},
    pass::Pass,
    retry::Kinds,
};
use crate::{
    api::{Blocker, Lifecycle, Reason},
    cluster::WatchScope,
    controller::runtime::store::{IndexKey, manager_of},
    object::ObjectId,
    render,
};

pub async fn check(pass: &Pass<'_>, kinds: &mut Kinds) -> Result<(), Blocker> {
    for dependency in &pass.spec().depends_on {
        let name = &dependency.name;
        let waiting =
            |state| Blocker::new(Reason::WaitingForDependency, format!("ManagedManifest {name}{state}"));
        dependency_state(pass, name).map_err(waiting)?;
    }
    for (id, version) in render::awaited(pass.spec())? {
        object_state(pass, kinds, id, &version).await?;
    }
    Ok(())
}

fn dependency_state(pass: &Pass<'_>, name: &str) -> Result<(), String> {
    let key = pass.manifest.sibling(name);
    let Some(rendering) = pass.context.renderings.get(&key, &pass.cues.waker) else {
        return Err(" not found".to_owned());
    };
    if rendering.manifest.is_deleting() {
        return Err(" is being deleted".to_owned());
    }
    if !rendering.selects(&pass.target, Some(pass.resource)) {
        return Err(" is not delivered to this target".to_owned());
    }
    // An edit that the cache shows may not be rendered yet.
    let is_current = pass
        .context
        .manifests
        .peek(&key)
        .is_some_and(|own| own.generation() == rendering.manifest.generation());
    let mut deliveries =
        pass.context.deliveries.find(&IndexKey::ManagedAs(manager_of(&key, &pass.target)), &pass.cues.waker);
    // Its verdict may be about the cluster that this one has replaced.
    deliveries.retain(|own| {
        pass.cluster.id.is_none()
            || own.status.as_ref().is_some_and(|status| status.cluster_id == pass.cluster.id)
    });
    match deliveries
        .iter()
        .find_map(|delivery| delivery.readiness_on(&rendering.revision_for(Some(pass.resource))))
        .filter(|_| is_current)
    {
        Some(verdict) => verdict.ready.map(drop).map_err(|blocker| format!(": {}", blocker.message)),
        None => Err(": applying".to_owned()),
    }
}

async fn object_state(
    pass: &Pass<'_>,

    kinds: &mut Kinds,
    id: ObjectId,
    version: &str,
) -> Result<(), Blocker> {
    let waiting = |id: &ObjectId, state: &str| Blocker::new(Reason::WaitingForObject, state).within(id);
    let resource = kinds.resolve(&id.at_version(version), pass).await;
    let resource = resource.map_err(|blocker| waiting(&id.scoped(false), &blocker.message))?;
    let id = id.scoped(resource.namespaced);

    // The watch only wakes us. The object is read, because a health check may need all of it.
    let watch = pass.watch(&resource, WatchScope::One(id.clone()));
    watch.get(&id.namespace, &id.name, &pass.cues.waker);
    let (handle, sensitive) = (pass.cluster.object(&resource, &id), id.is_secret());
    let state = match handle.get().await {
        Ok(Some(live)) => assess(handle, pass.check(&id), live, sensitive).await,
        Ok(None) => Ok(Err(Blocker::new(Reason::WaitingForObject, "not found"))),
        Err(error) => Err(error),
    };
    if state.is_err() || watch.has_failed() {
        pass.alarm.set(Instant::now() + POLL_INTERVAL / 5);
    }
    state
        .map_err(|error| waiting(&id, &error.describe(sensitive)))?
        .map_err(|blocker| waiting(&id, &blocker.message))
}
