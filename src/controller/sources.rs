//! The Secrets and ConfigMaps that resources refer to.
//!
//! The watches see metadata only and keep nothing. Content is read, and held, by whoever refers to it.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    fmt::Debug,
    sync::Arc,
};

use k8s_openapi::{
    ByteString, NamespaceResourceScope,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{Api, Client, Resource, api::PartialObjectMeta, runtime::watcher::Event};

use super::{Error, watching::Watches};
use crate::{
    api::{
        Key,
        manifest::{SourceKind, SourceVersion},
    },
    manifest::{self, source::SourceData},
    wake::{Signal, Waker},
};

pub struct Sources {
    client: Client,
    changes: Signal<(SourceKind, Key)>,
}

/// The sources of one resource, as they were last read.
#[derive(Default)]
pub struct Readings(BTreeMap<(SourceKind, String), Reading>);

struct Reading {
    changed: Waker,
    /// `None` if it did not exist.
    data: Option<SourceData>,
}

impl Readings {
    /// Those of the `wanted` siblings of `owner` that exist. `waker` fires when any changes, appears or goes.
    pub async fn refresh<'a>(
        &mut self,
        sources: &Sources,
        owner: &Key,
        wanted: impl IntoIterator<Item = (SourceKind, &'a String)>,
        waker: &Waker,
    ) -> Result<manifest::Sources, Error> {
        let wanted: BTreeSet<_> = wanted.into_iter().map(|(kind, name)| (kind, name.clone())).collect();
        self.0.retain(|source, reading| wanted.contains(source) && !reading.changed.has_fired());
        for source in wanted {
            if let Entry::Vacant(slot) = self.0.entry(source) {
                let (kind, name) = slot.key();
                let reading = sources.read(*kind, owner.sibling(name), waker).await?;
                slot.insert(reading);
            }
        }
        Ok(self
            .0
            .iter()
            .filter_map(|(source, reading)| Some((source.clone(), reading.data.clone()?)))
            .collect())
    }
}

impl Sources {
    pub fn new(client: Client) -> Self {
        Self { client, changes: Signal::default() }
    }

    pub fn follow(self: &Arc<Self>, watches: &mut Watches) {
        self.follow_kind::<Secret>(SourceKind::Secret, watches);
        self.follow_kind::<ConfigMap>(SourceKind::ConfigMap, watches);
    }

    fn follow_kind<K>(self: &Arc<Self>, kind: SourceKind, watches: &mut Watches)
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Send + 'static,
    {
        watches.add(|_| {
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

    /// Asks the server whether these siblings of `owner` are still at these versions.
    pub async fn are_current(&self, owner: &Key, versions: &[SourceVersion]) -> Result<bool, Error> {
        for source in versions {
            let now = self.read(source.kind, owner.sibling(&source.name), &Waker::default()).await?;
            if now.data.is_none_or(|data| data.resource_version != source.resource_version) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn read(&self, kind: SourceKind, key: Key, waker: &Waker) -> Result<Reading, Error> {
        let (source, changed) = ((kind, key), waker.child());
        self.changes.subscribe(&source, &changed);
        let Key { namespace, name } = &source.1;
        let bytes = |(key, ByteString(bytes)): (String, ByteString)| (key, bytes);
        let data = match kind {
            SourceKind::Secret => {
                let secret = Api::<Secret>::namespaced(self.client.clone(), namespace).get_opt(name).await;
                secret.map_err(Error::during("read a Secret"))?.map(|secret| {
                    let version = secret.metadata.resource_version.unwrap_or_default();
                    SourceData::new(version, secret.data.into_iter().flatten().map(bytes))
                })
            }
            SourceKind::ConfigMap => {
                let map = Api::<ConfigMap>::namespaced(self.client.clone(), namespace).get_opt(name).await;
                map.map_err(Error::during("read a ConfigMap"))?.map(|map| {
                    let text = map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
                    let binary = map.binary_data.into_iter().flatten().map(bytes);
                    SourceData::new(map.metadata.resource_version.unwrap_or_default(), text.chain(binary))
                })
            }
        };
        Ok(Reading { changed, data })
    }
}
