//! A manifest's objects for one target: with its variables filled in.

use std::{sync::Arc, time::Instant};

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::ResourceExt;

use super::{item::POLL_INTERVAL, pass::Held};
use crate::{
    api::{Blocker, ClusterTarget, Key, Reason, manifest::TargetConfigMapRef},
    cluster::{Cluster, Resource, Scope},
    controller::{Context, off_thread, rendering::Rendering},
    manifest::{Objects, source::SourceData},
    object::{Live, ObjectId},
    wake::{Alarm, Waker},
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
        let content = rendering.content.clone()?;
        if let Some(objects) = content.template.fixed() {
            return Ok(objects.clone());
        }
        let revision = rendering.revision_for(Some(target));
        let references: Vec<_> = rendering
            .manifest
            .spec
            .variables_from
            .iter()
            .filter_map(|own| own.target_config_map_ref.as_ref())
            .collect();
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
                off_thread(move || {
                    let name = target.name_any();
                    content
                        .template
                        .fill(&content.variables(&manifest.spec, &name, &target, &maps), &manifest.spec, &key)
                        .map(Arc::new)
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
        let (resource, mut maps) = (Resource::config_maps(), Vec::new());
        for TargetConfigMapRef { namespace, name } in references {
            let id = ObjectId::new("", "ConfigMap", namespace, name);
            let watch = own.watches.push_mut(cluster.watch(&resource, Scope::One(id.clone())));
            watch.get(namespace, name, &own.changed);
            let found = cluster.object(&resource, &id).get().await;
            if found.is_err() || watch.has_failed() {
                alarm.set(*own.poll_at.insert(Instant::now() + POLL_INTERVAL / 5));
            }
            let state = match found.map(|live| live.as_ref().map(data_of)) {
                Ok(Some(data)) if !data.is_empty() => {
                    maps.push(data);
                    continue;
                }
                Ok(Some(_)) => "is empty".to_owned(),
                Ok(None) => "not found".to_owned(),
                Err(error) => format!("cannot be read: {}", error.describe(false)),
            };
            return Self {
                maps: Err(Blocker::new(Reason::WaitingForVariable, format!("{id} on the target {state}"))),
                ..own
            };
        }
        Self { maps: Ok(maps), ..own }
    }
}

fn data_of(map: &Live) -> SourceData {
    let values = |field: &str| {
        map.json()[field]
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(key, value)| Some((key.clone(), value.as_str()?)))
    };
    let binary = values("binaryData").filter_map(|(key, text)| Some((key, STANDARD.decode(text).ok()?)));
    SourceData::new(
        map.resource_version().to_owned(),
        values("data").map(|(key, text)| (key, text.into())).chain(binary),
    )
}
