//! The resources of one of whenready's kinds, and their indexes.

use std::{
    collections::{BTreeSet, HashMap},
    fmt::Debug,
    sync::Arc,
};

use kube::{Resource, ResourceExt};
use parking_lot::Mutex;

use crate::{
    api::{ClusterTarget, Delivery, Key, ManagedManifest, TargetGenerator},
    object::Manager,
    task::{Signal, Waker},
};

/// Something that resources can be looked up by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum IndexKey {
    Named(Key),
    /// The Deliveries of a manifest.
    OfManifest(Key),
    /// The Deliveries to a target.
    ToTarget(Key),
    /// The Delivery of one manifest to one target. While it is being replaced there are two.
    ManagedAs(Manager),
    /// The manifests that depend on one.
    DependsOn(Key),
    /// The targets in a namespace.
    InNamespace(String),
    /// The targets that last reached the cluster with this ID, or at this address.
    OnCluster(String),
}

pub trait Indexed {
    fn index_keys(&self) -> Vec<IndexKey>;
}

impl Indexed for ClusterTarget {
    fn index_keys(&self) -> Vec<IndexKey> {
        self.cluster_identifiers()
            .into_iter()
            .map(IndexKey::OnCluster)
            .chain(self.namespace().map(IndexKey::InNamespace))
            .collect()
    }
}

impl Indexed for TargetGenerator {
    fn index_keys(&self) -> Vec<IndexKey> {
        Vec::new()
    }
}

impl Indexed for ManagedManifest {
    fn index_keys(&self) -> Vec<IndexKey> {
        let key = Key::of(self);
        self.local_dependencies().map(|name| IndexKey::DependsOn(key.sibling(name))).collect()
    }
}

impl Indexed for Delivery {
    fn index_keys(&self) -> Vec<IndexKey> {
        vec![
            IndexKey::OfManifest(self.manifest_key()),
            IndexKey::ToTarget(self.target_key()),
            IndexKey::ManagedAs(Manager::of(self)),
        ]
    }
}

pub struct Cache<K> {
    state: Mutex<Content<K>>,
    changes: Signal<IndexKey>,
    /// Notified only when a resource is new under an index key.
    additions: Signal<IndexKey>,
}

struct Content<K> {
    resources: HashMap<Arc<Key>, Arc<K>>,
    /// Most sets have one key, and room for eleven.
    index: HashMap<IndexKey, BTreeSet<Arc<Key>>>,
}

/// The resource that was there before, if any.
pub struct Replaced<K>(pub Option<Arc<K>>);

impl<K> Default for Cache<K> {
    fn default() -> Self {
        let state = Mutex::new(Content { resources: HashMap::new(), index: HashMap::new() });
        Self { state, changes: Signal::default(), additions: Signal::default() }
    }
}

impl<K: Indexed + Resource> Cache<K> {
    pub fn get(&self, key: &Key, waker: &Waker) -> Option<Arc<K>> {
        self.changes.subscribe(&IndexKey::Named(key.clone()), waker);
        self.peek(key)
    }

    /// Reads without asking to be woken.
    pub fn peek(&self, key: &Key) -> Option<Arc<K>> {
        self.state.lock().resources.get(key).cloned()
    }

    /// In the order of their keys.
    pub fn find(&self, index_key: &IndexKey, waker: &Waker) -> Vec<Arc<K>> {
        self.changes.subscribe(index_key, waker);
        let state = self.state.lock();
        state
            .index
            .get(index_key)
            .into_iter()
            .flatten()
            .filter_map(|key| state.resources.get(key).cloned())
            .collect()
    }

    /// Unlike [`Self::find`], this fires `waker` only when there are more.
    pub fn keys(&self, index_key: &IndexKey, waker: &Waker) -> Vec<Key> {
        self.additions.subscribe(index_key, waker);
        self.state.lock().index.get(index_key).into_iter().flatten().map(|key| Key::clone(key)).collect()
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.state.lock().resources.values().cloned().collect()
    }

    pub fn insert(&self, resource: Arc<K>) {
        self.replace(&Key::of(&*resource), Some(resource), |_| true);
    }

    /// `None` unless the change `is_news` to what was there.
    pub fn replace(
        &self,
        key: &Key,
        new: Option<Arc<K>>,
        is_news: impl FnOnce(Option<&K>) -> bool,
    ) -> Option<Replaced<K>> {
        let mut state = self.state.lock();
        if !is_news(state.resources.get(key).map(Arc::as_ref)) {
            return None;
        }
        let old = state.resources.remove(key);
        let mut touched = vec![IndexKey::Named(key.clone())];
        for index_key in old.iter().flat_map(|old| old.index_keys()) {
            if state.index.get_mut(&index_key).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                state.index.remove(&index_key);
            }
            touched.push(index_key);
        }
        let (key, mut added) = (Arc::new(key.clone()), Vec::new());
        for index_key in new.iter().flat_map(|new| new.index_keys()) {
            state.index.entry(index_key.clone()).or_default().insert(key.clone());
            if !touched.contains(&index_key) {
                added.push(index_key);
            }
        }
        state.resources.extend(new.map(|new| (key, new)));
        drop(state);

        added.iter().for_each(|index_key| self.additions.notify(index_key));
        touched.iter().chain(&added).for_each(|index_key| self.changes.notify(index_key));
        Some(Replaced(old))
    }
}
