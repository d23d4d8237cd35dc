//! A manifest's objects for one target: with its variables filled in.

use std::sync::Arc;

use tokio::time::Instant;

use super::{item::POLL_INTERVAL, pass::Held};
use crate::{
    api::{Blocker, ClusterTarget, Key, Reason, manifest::TargetConfigMapRef},
    cluster::{Cluster, ServedKind, WatchScope},
    controller::{Context, manifest::resolve::Rendering},
    object::ObjectId,
    render::{Objects, source::SourceData, substitute::Variables},
    task::{Alarm, Waker, run_blocking},
};

/// What a Delivery has made of a template. Other Deliveries to the same cluster go by it too.
#[derive(Clone)]
pub struct Filling {
    pub revision: String,
    pub objects: Result<Arc<Objects>, Blocker>,
}

/// Keeps one Delivery's filling published.
pub struct Filler {
    context: Arc<Context>,
    key: Key,
    waker: Waker,
    last: Option<Last>,
}

struct Last {
    filling: Filling,
    /// The ConfigMaps on the target, if the manifest has any and the target was reachable.
    remote: Option<Remote>,
}

struct Remote {
    cluster: Arc<Cluster>,
    changed: Waker,
    watches: Held,
    /// When to read again, if no watch will tell.
    poll_at: Option<Instant>,
    maps: Result<Vec<SourceData>, Blocker>,
}

impl Filler {
    pub fn new(context: Arc<Context>, key: Key, waker: Waker) -> Self {
        Self { context, key, waker, last: None }
    }

    pub async fn fill(
        &mut self,
        rendering: &Arc<Rendering>,
        target: &Arc<ClusterTarget>,
        cluster: Option<&Arc<Cluster>>,
        alarm: &Alarm,
    ) -> Result<Arc<Objects>, Blocker> {
        self.last.take_if(|_| rendering.is_fixed());
        let content = rendering.content.clone()?;
        if let Some(objects) = content.template.fixed() {
            return Ok(objects.clone());
        }
        let revision = rendering.revision_for(Some(target));
        let references: Vec<_> = rendering.manifest.spec.target_config_maps().collect();
        let cluster = cluster.filter(|_| !references.is_empty());
        let is_current = |remote: Option<&Remote>| match (remote, cluster) {
            (Some(own), Some(cluster)) => {
                Arc::ptr_eq(&own.cluster, cluster)
                    && !own.changed.has_fired()
                    && own.poll_at.is_none_or(|at| !alarm.has_reached(at))
            }
            (own, cluster) => own.is_none() && cluster.is_none(),
        };
        let last = self.last.as_ref().filter(|last| last.filling.revision == revision);
        if let Some(last) = last.filter(|last| is_current(last.remote.as_ref())) {
            return last.filling.objects.clone();
        }
        let remote = match cluster {
            Some(cluster) => Some(Remote::read(cluster, &references, self.waker.child(), alarm).await),
            None => None,
        };
        let maps = match &remote {
            Some(remote) => remote.maps.clone(),
            None if references.is_empty() => Ok(Vec::new()),
            None => Err(Blocker::new(Reason::WaitingForTarget, "its variables are on the target")),
        };
        let versions = |maps: &Result<Vec<SourceData>, Blocker>| {
            Some(maps.as_ref().ok()?.iter().map(|map| map.resource_version.clone()).collect::<Vec<_>>())
        };
        let unchanged = last.filter(|last| {
            last.remote.as_ref().is_some_and(|own| maps.is_ok() && versions(&own.maps) == versions(&maps))
        });
        let objects = match (unchanged, maps) {
            (Some(last), _) => last.filling.objects.clone(),
            (None, Err(blocker)) => Err(blocker),
            (None, Ok(maps)) => {
                let (manifest, target, key) =
                    (rendering.manifest.clone(), target.clone(), self.context.digest_key.clone());
                run_blocking(move || {
                    let (name, values) = (Key::of(&*target).name, content.template.target_values(&target));
                    let variables =
                        Variables::of(&manifest.spec, &content.variable_sources, &name, &values, &maps);
                    Ok(Arc::new(content.template.fill(&variables, &manifest.spec, &key)?))
                })
                .await
            }
        };
        let filling = Filling { revision, objects: objects.clone() };
        self.context.fillings.set(&self.key, filling.clone());
        self.last = Some(Last { filling, remote });
        objects
    }
}

impl Drop for Filler {
    fn drop(&mut self) {
        self.context.fillings.remove(&self.key);
    }
}

impl Remote {
    async fn read(
        cluster: &Arc<Cluster>,
        references: &[&TargetConfigMapRef],
        changed: Waker,
        alarm: &Alarm,
    ) -> Self {
        let mut own = Self {
            cluster: cluster.clone(),
            changed,
            watches: Held::new(),
            poll_at: None,
            maps: Ok(Vec::new()),
        };
        let mut maps = Vec::new();
        for reference in references {
            let TargetConfigMapRef { namespace, name } = reference;
            let scope = WatchScope::One(ObjectId::new("", "ConfigMap", namespace, name));
            let watch = own.watches.push_mut(cluster.watch(&ServedKind::config_maps(), scope));
            watch.get(namespace, name, &own.changed);
            let found = cluster.variables(reference).await;
            // No watch tells when a failed request will work.
            if found.is_err() || watch.has_failed() {
                let pause = if watch.has_failed() { POLL_INTERVAL / 5 } else { POLL_INTERVAL };
                alarm.set(*own.poll_at.insert(Instant::now() + pause));
            }
            match found {
                Ok(data) => maps.push(data),
                Err(blocker) => return Self { maps: Err(blocker), ..own },
            }
        }
        Self { maps: Ok(maps), ..own }
    }
}
