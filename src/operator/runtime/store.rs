//! The cache of one of whenready's kinds, and its indexes.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap, HashSet},
    fmt::Debug,
    sync::Arc,
};

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Client, Resource, ResourceExt,
    api::ObjectMeta,
    core::object::HasStatus,
    runtime::{watcher, watcher::Event},
};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{sync::mpsc, time::Instant};

use super::{
    namespaces,
    watches::{Watches, list_and_watch},
};
use crate::{
    api::{
        ClusterTarget, Condition, Delivery, Key, LAST_APPLIED_ANNOTATION, ManagedManifest, READY,
        TargetGenerator,
    },
    object::{Manager, live::is_later},
    operator::telemetry::metrics::Metrics,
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

pub trait StoredKind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + HasStatus<Status: Serialize + PartialEq + Send + Sync>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    const NAME: &str;

    fn conditions(&self) -> &[Condition];

    fn index_keys(&self) -> Vec<IndexKey>;

    /// Takes what it needs from kubectl's copy of the resource, which the store does not keep.
    fn use_last_applied(&mut self) {}

    /// The ClusterTarget whose metrics count it.
    fn metrics_target(&self) -> Option<Key> {
        None
    }

    fn ready(&self) -> Option<&Condition> {
        Condition::find(self.conditions(), READY)
    }

    fn count_in(&self, metrics: &Metrics, change: i64) {
        metrics.count_resource(
            Self::NAME,
            self.ready().and_then(Condition::reason),
            || self.metrics_target(),
            change,
        );
    }
}

impl StoredKind for ClusterTarget {
    const NAME: &str = "ClusterTarget";

    fn metrics_target(&self) -> Option<Key> {
        Some(Key::of(self))
    }

    fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }

    fn index_keys(&self) -> Vec<IndexKey> {
        self.cluster_identifiers()
            .into_iter()
            .map(IndexKey::OnCluster)
            .chain(self.namespace().map(IndexKey::InNamespace))
            .collect()
    }
}

impl StoredKind for TargetGenerator {
    const NAME: &str = "TargetGenerator";

    fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }

    fn index_keys(&self) -> Vec<IndexKey> {
        Vec::new()
    }
}

impl StoredKind for ManagedManifest {
    const NAME: &str = "ManagedManifest";

    fn use_last_applied(&mut self) {
        self.restore_nulls();
    }

    fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }

    fn index_keys(&self) -> Vec<IndexKey> {
        let key = Key::of(self);
        self.spec.depends_on.iter().map(|other| IndexKey::DependsOn(key.sibling(&other.name))).collect()
    }
}

impl StoredKind for Delivery {
    const NAME: &str = "Delivery";

    fn metrics_target(&self) -> Option<Key> {
        Some(self.target_key())
    }

    fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }

    fn index_keys(&self) -> Vec<IndexKey> {
        vec![
            IndexKey::OfManifest(self.manifest_key()),
            IndexKey::ToTarget(self.target_key()),
            IndexKey::ManagedAs(Manager::of(self)),
        ]
    }
}

/// The keys under which a resource appeared, went or was replaced.
pub type LifecycleEvents = mpsc::UnboundedReceiver<Key>;

pub struct Store<K: StoredKind> {
    pub(super) client: Client,
    state: Mutex<Indexed<K>>,
    changes: Signal<IndexKey>,
    /// Notified only when a resource is new under an index key.
    additions: Signal<IndexKey>,
    lifecycle: mpsc::UnboundedSender<Key>,
    /// Fires when a resource has gone back to an earlier state.
    restored: Waker,
    metrics: Arc<Metrics>,
}

struct Indexed<K> {
    resources: HashMap<Key, Arc<K>>,
    index: HashMap<IndexKey, BTreeSet<Key>>,
    /// When the operator last wrote each resource.
    written_at: HashMap<Key, Instant>,
}

impl<K: StoredKind> Store<K> {
    pub fn new(client: Client, restored: Waker, metrics: Arc<Metrics>) -> (Arc<Self>, LifecycleEvents) {
        let (lifecycle, receiver) = mpsc::unbounded_channel();
        let state = Mutex::new(Indexed {
            resources: HashMap::new(),
            index: HashMap::new(),
            written_at: HashMap::new(),
        });
        (
            Arc::new(Self {
                client,
                state,
                changes: Signal::default(),
                additions: Signal::default(),
                lifecycle,
                restored,
                metrics,
            }),
            receiver,
        )
    }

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
        self.state.lock().index.get(index_key).into_iter().flatten().cloned().collect()
    }

    pub fn watch(self: &Arc<Self>, watches: &mut Watches) {
        watches.add(
            |api| list_and_watch(api, watcher::Config::default()),
            |namespace| {
                let store = self.clone();
                let mut listed = HashSet::new();
                let mut list_started = Instant::now();
                move |event: Event<Lenient<K>>| match event {
                    Event::Init => {
                        listed.clear();
                        list_started = Instant::now();
                    }
                    Event::InitApply(resource) => {
                        if store.has_gone_back(&resource, list_started) {
                            store.restored.wake();
                        }
                        listed.insert(Key::of(&resource));
                        store.observe(resource);
                    }
                    Event::InitDone => store.retain(&namespace, &std::mem::take(&mut listed)),
                    Event::Apply(resource) => store.observe(resource),
                    Event::Delete(resource) => store.replace(&Key::of(&resource), None, |_| true),
                }
            },
        );
    }

    /// A list shows the latest state. It can be behind the cache only if the operator has written since the
    /// list began, or if the management cluster was restored from a backup.
    fn has_gone_back(&self, listed: &Lenient<K>, list_started: Instant) -> bool {
        let key = Key::of(listed);
        let state = self.state.lock();
        let Some(cached) = state.resources.get(&key).filter(|cached| cached.uid() == listed.uid()) else {
            return false;
        };
        let is_behind = follows(&**cached, listed) || listed.meta().generation < cached.meta().generation;
        is_behind && state.written_at.get(&key).is_none_or(|at| *at < list_started)
    }

    fn observe(&self, resource: Lenient<K>) {
        let key = Key::of(&resource);
        match resource {
            Lenient::Read(resource) => {
                let resource = slim(resource);
                let is_news = |old: Option<&K>| {
                    old.is_none_or(|old| old.uid() != resource.uid() || follows(&*resource, old))
                };
                self.replace(&key, Some(resource.clone()), is_news);
            }
            Lenient::Unreadable(_, error) => {
                tracing::warn!(kind = K::NAME, resource = %key, error, "ignoring a resource that cannot be read");
                self.replace(&key, None, |_| true);
            }
        }
    }

    /// Takes in the answer to our own write, so that the next reconcile does not start from before it.
    /// Only the watch adds and removes resources, which keeps those changes in order.
    pub(super) fn note_write(&self, resource: K) -> Arc<K> {
        let resource = slim(resource);
        let is_news =
            |old: Option<&K>| old.is_some_and(|old| old.uid() == resource.uid() && follows(&*resource, old));
        let key = Key::of(&*resource);
        let mut state = self.state.lock();
        if state.resources.contains_key(&key) {
            state.written_at.insert(key.clone(), Instant::now());
        }
        drop(state);
        self.replace(&key, Some(resource.clone()), is_news);
        resource
    }

    fn retain(&self, namespace: &str, listed: &HashSet<Key>) {
        let is_gone =
            |key: &&Key| [namespaces::ALL, &key.namespace].contains(&namespace) && !listed.contains(*key);
        let gone: Vec<_> = self.state.lock().resources.keys().filter(is_gone).cloned().collect();
        gone.iter().for_each(|key| self.replace(key, None, |_| true));
    }

    fn replace(&self, key: &Key, new: Option<Arc<K>>, is_news: impl FnOnce(Option<&K>) -> bool) {
        let mut state = self.state.lock();
        if !is_news(state.resources.get(key).map(Arc::as_ref)) {
            return;
        }
        let old = state.resources.remove(key);
        if new.is_none() {
            state.written_at.remove(key);
        }
        let mut touched = vec![IndexKey::Named(key.clone())];
        for index_key in old.iter().flat_map(|old| old.index_keys()) {
            if state.index.get_mut(&index_key).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                state.index.remove(&index_key);
            }
            touched.push(index_key);
        }
        let mut added = Vec::new();
        for index_key in new.iter().flat_map(|new| new.index_keys()) {
            state.index.entry(index_key.clone()).or_default().insert(key.clone());
            if !touched.contains(&index_key) {
                added.push(index_key);
            }
        }
        for (resource, change) in [(&new, 1), (&old, -1)] {
            if let Some(resource) = resource {
                resource.count_in(&self.metrics, change);
            }
        }
        let is_new_life = old.and_then(|old| old.uid()) != new.as_ref().and_then(|new| new.uid());
        state.resources.extend(new.map(|new| (key.clone(), new)));
        drop(state);

        added.iter().for_each(|index_key| self.additions.notify(index_key));
        touched.iter().chain(&added).for_each(|index_key| self.changes.notify(index_key));
        if is_new_life {
            self.lifecycle.send(key.clone()).ok();
        }
    }
}

impl<K: StoredKind> Drop for Store<K> {
    fn drop(&mut self) {
        for resource in self.state.get_mut().resources.values() {
            resource.count_in(&self.metrics, -1);
        }
    }
}

fn follows(new: &impl Resource, old: &impl Resource) -> bool {
    is_later(&new.resource_version().unwrap_or_default(), &old.resource_version().unwrap_or_default())
}

/// Drops the metadata that is as large as the resource itself.
fn slim<K: StoredKind>(mut resource: K) -> Arc<K> {
    resource.use_last_applied();
    resource.meta_mut().managed_fields = None;
    resource.annotations_mut().remove(LAST_APPLIED_ANNOTATION);
    Arc::new(resource)
}

/// Lets a list or a watch go on past a resource that this version cannot read.
#[derive(Clone, Debug)]
enum Lenient<K> {
    Read(K),
    Unreadable(Box<ObjectMeta>, String),
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Lenient<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Box<ObjectMeta>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        serde_json::from_str(json.get()).map(Self::Read).or_else(|error| {
            let head: Head = serde_json::from_str(json.get()).map_err(serde::de::Error::custom)?;
            Ok(Self::Unreadable(head.metadata, format!("unexpected content at column {}", error.column())))
        })
    }
}

impl<K: StoredKind> Resource for Lenient<K> {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group((): &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version((): &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural((): &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Read(resource) => resource.meta(),
            Self::Unreadable(metadata, _) => metadata,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Read(resource) => resource.meta_mut(),
            Self::Unreadable(metadata, _) => metadata,
        }
    }
}
