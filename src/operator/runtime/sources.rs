//! The Secrets and ConfigMaps that resources refer to.
//!
//! The watches see metadata only and keep nothing. Content is read, and held, by whoever refers to it.

use std::{
    collections::{BTreeMap, btree_map::Entry},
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

use super::{changes::changes, fairness::in_turn, watches::Watches};
use crate::{
    api::{Key, SourceVersion, manifest::source::SourceKind},
    delivery::Error,
    source::{Siblings, SourceData},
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
}

impl SourceCache {
    /// Reads the siblings of `owner` through this cache, which keeps only the `wanted` ones. `waker` fires when one
    /// that was read changes, appears or goes.
    pub fn beside<'a>(
        &'a mut self,
        reader: &'a SourceReader,
        owner: &'a Key,
        wanted: &[(SourceKind, &String)],
        waker: &'a Waker,
    ) -> CachedSiblings<'a> {
        self.0.retain(|(kind, name), cached| wanted.contains(&(*kind, name)) && !cached.changed.has_fired());
        CachedSiblings { cache: self, reader, owner, waker }
    }
}

pub struct CachedSiblings<'a> {
    cache: &'a mut SourceCache,
    reader: &'a SourceReader,
    owner: &'a Key,
    waker: &'a Waker,
}

impl Siblings for CachedSiblings<'_> {
    type Error = Error;

    async fn read(&mut self, kind: SourceKind, name: &str) -> Result<Option<SourceData>, Error> {
        match self.cache.0.entry((kind, name.to_owned())) {
            Entry::Occupied(cached) => Ok(cached.get().data.clone()),
            Entry::Vacant(slot) => {
                let changed = self.waker.child();
                let data = self.reader.read(kind, self.owner.sibling(name), &changed).await?;
                Ok(slot.insert(CachedSource { changed, data }).data.clone())
            }
        }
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
        read_source(&self.client, kind, &key).await
    }
}

/// `None` if it does not exist.
pub async fn read_source(client: &Client, kind: SourceKind, key: &Key) -> Result<Option<SourceData>, Error> {
    let step = if kind == SourceKind::Secret { "read a Secret" } else { "read a ConfigMap" };
    let found = in_turn(async || source_api(client, kind, &key.namespace).get_opt(&key.name).await).await;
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
