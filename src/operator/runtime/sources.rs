//! The Secrets and ConfigMaps that resources refer to.
//!
//! The watches see metadata only and keep nothing. Content is read, and held, by whoever refers to it.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    fmt::Debug,
    sync::Arc,
};

use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject, PartialObjectMeta},
    runtime::watcher::Event,
};

use super::{changes::changes, watches::Watches};
use crate::{
    api::{Key, SourceVersion, manifest::source::SourceKind},
    manifest::MAX_SOURCE_BYTES,
    operator::error::Error,
    source,
    source::SourceData,
    task::{Signal, Waker},
};

pub struct SourceReader {
    client: Client,
    changes: Signal<(SourceKind, Key)>,
}

/// The sources of one resource, as they were last read.
#[derive(Default)]
pub struct SourceCache(BTreeMap<(SourceKind, String), CachedSource>);

struct CachedSource {
    changed: Waker,
    /// `None` if it did not exist.
    data: Option<SourceData>,
    size: usize,
}

impl SourceCache {
    /// Those of the `wanted` siblings of `owner` that exist. `waker` fires when any changes, appears or goes.
    pub async fn refresh<'a>(
        &mut self,
        sources: &SourceReader,
        owner: &Key,
        wanted: impl IntoIterator<Item = (SourceKind, &'a String)>,
        waker: &Waker,
    ) -> Result<source::Sources, Error> {
        let wanted: BTreeSet<_> = wanted.into_iter().map(|(kind, name)| (kind, name.clone())).collect();
        self.0.retain(|source, cached| wanted.contains(source) && !cached.changed.has_fired());
        let mut bytes = 0;
        for source in wanted {
            let cached = match self.0.entry(source) {
                Entry::Occupied(cached) => cached.into_mut(),
                Entry::Vacant(slot) => {
                    let (kind, name) = slot.key();
                    let changed = waker.child();
                    let data = sources.read(*kind, owner.sibling(name), &changed).await?;
                    slot.insert(CachedSource {
                        size: data.as_ref().map_or(0, SourceData::size),
                        data,
                        changed,
                    })
                }
            };
            bytes += cached.size;
            // What has been read is enough for the manifest to be refused.
            if bytes > MAX_SOURCE_BYTES {
                break;
            }
        }
        Ok(self
            .0
            .iter()
            .filter_map(|(source, cached)| Some((source.clone(), cached.data.clone()?)))
            .collect())
    }
}

impl SourceReader {
    pub fn new(client: Client) -> Self {
        Self { client, changes: Signal::default() }
    }

    pub fn watch(self: &Arc<Self>, watches: &mut Watches) {
        self.watch_kind::<Secret>(SourceKind::Secret, watches);
        self.watch_kind::<ConfigMap>(SourceKind::ConfigMap, watches);
    }

    fn watch_kind<K>(self: &Arc<Self>, kind: SourceKind, watches: &mut Watches)
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Send + Sync + 'static,
    {
        watches.add(changes, |_| {
            let sources = self.clone();
            move |event: Event<PartialObjectMeta<K>>| match event {
                Event::Apply(source) | Event::Delete(source) => {
                    sources.changes.notify(&(kind, Key::of(&source)));
                }
                // Anything may have changed while the watch was down.
                Event::InitDone => sources.changes.notify_all(),
                Event::Init | Event::InitApply(_) => {}
            }
        });
    }

    /// `waker` fires when it changes, appears or goes.
    pub fn subscribe(&self, kind: SourceKind, key: Key, waker: &Waker) {
        self.changes.subscribe(&(kind, key), waker);
    }

    /// Asks the server whether these siblings of `owner` are still at these versions.
    pub async fn are_current(&self, owner: &Key, versions: &[SourceVersion]) -> Result<bool, Error> {
        for source in versions {
            let now = read_source(&self.client, source.kind, &owner.sibling(&source.name)).await?;
            if now.is_none_or(|data| data.resource_version != source.resource_version) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `None` if it does not exist. `waker` fires when it changes, appears or goes.
    pub async fn read(&self, kind: SourceKind, key: Key, waker: &Waker) -> Result<Option<SourceData>, Error> {
        self.subscribe(kind, key.clone(), waker);
        Box::pin(read_source(&self.client, kind, &key)).await
    }
}

/// `None` if it does not exist.
pub async fn read_source(client: &Client, kind: SourceKind, key: &Key) -> Result<Option<SourceData>, Error> {
    let step = if kind == SourceKind::Secret { "read a Secret" } else { "read a ConfigMap" };
    let found = source_api(client, kind, &key.namespace).get_opt(&key.name).await;
    Ok(found
        .map_err(Error::during(step))?
        .map(|object| SourceData::of_object(kind, &serde_json::json!(object))))
}

pub fn source_api(client: &Client, kind: SourceKind, namespace: &str) -> Api<DynamicObject> {
    let resource = match kind {
        SourceKind::Secret => ApiResource::erase::<Secret>(&()),
        SourceKind::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
    };
    Api::namespaced_with(client.clone(), namespace, &resource)
}
