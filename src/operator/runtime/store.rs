//! Keeps the cache of one of whenready's kinds in line with the management cluster.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    fmt::Debug,
    ops::Deref,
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

use super::watches::{Watches, list_and_watch};
use crate::{
    api::{
        ClusterTarget, Condition, DEGRADED, Delivery, HasConditions, Key, LAST_APPLIED_ANNOTATION,
        ManagedManifest, Reason, TargetGenerator,
    },
    delivery::{ALL_NAMESPACES, Cache, Indexed, Replaced},
    object::is_later,
    operator::telemetry::metrics::Metrics,
    task::Waker,
};

pub trait StoredKind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + HasStatus<Status: Serialize + PartialEq + Send + Sync>
    + Indexed
    + HasConditions
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    const NAME: &str;

    /// Its last chance to read kubectl's copy of the resource, which the store does not keep, and to become smaller.
    fn prepare_for_cache(&mut self) {}

    /// The resources of a kind that have the same one take their turns at the management cluster together.
    fn flow(&self) -> Key {
        Key::of(self)
    }

    /// The ClusterTarget whose metrics count it.
    fn metrics_target(&self) -> Option<Key> {
        None
    }

    /// The reasons for which an alert may have to name it.
    fn troubles(&self) -> Vec<Reason> {
        let not_ready = self.ready().filter(|ready| !ready.holds());
        let conditions = not_ready.into_iter().chain(Condition::find(self.conditions(), DEGRADED));
        conditions.filter_map(Condition::reason).collect()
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

    fn flow(&self) -> Key {
        Key::of(self).sibling("")
    }

    fn metrics_target(&self) -> Option<Key> {
        Some(Key::of(self))
    }
}

impl StoredKind for TargetGenerator {
    const NAME: &str = "TargetGenerator";
}

impl StoredKind for ManagedManifest {
    const NAME: &str = "ManagedManifest";

    fn prepare_for_cache(&mut self) {
        self.restore_nulls();
    }
}

impl StoredKind for Delivery {
    const NAME: &str = "Delivery";

    fn prepare_for_cache(&mut self) {
        if let Some(status) = &mut self.status {
            status.conditions.shrink_to_fit();
            status.delivered.shrink_to_fit();
            status.inventory.shrink_to_fit();
        }
    }

    fn flow(&self) -> Key {
        self.manifest_key()
    }

    fn metrics_target(&self) -> Option<Key> {
        Some(self.target_key())
    }

    /// Its manifest tells of the others, but no longer counts a target that it is leaving.
    fn troubles(&self) -> Vec<Reason> {
        self.ready()
            .and_then(Condition::reason)
            .filter(|reason| *reason == Reason::Deleting)
            .into_iter()
            .collect()
    }
}

/// The keys under which a resource appeared, went or was replaced.
pub type LifecycleEvents = mpsc::UnboundedReceiver<Key>;

pub struct Store<K: StoredKind> {
    pub(super) client: Client,
    cache: Arc<Cache<K>>,
    /// When the operator last wrote each resource.
    written_at: Mutex<HashMap<Key, Instant>>,
    lifecycle: mpsc::UnboundedSender<Key>,
    /// Fires when a resource has gone back to an earlier state.
    restored: Waker,
    metrics: Arc<Metrics>,
}

impl<K: StoredKind> Store<K> {
    pub fn new(
        client: Client,
        cache: Arc<Cache<K>>,
        restored: Waker,
        metrics: Arc<Metrics>,
    ) -> (Arc<Self>, LifecycleEvents) {
        let (lifecycle, receiver) = mpsc::unbounded_channel();
        (
            Arc::new(Self { client, cache, written_at: Mutex::default(), lifecycle, restored, metrics }),
            receiver,
        )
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
        let Some(cached) = self.peek(&key).filter(|cached| cached.uid() == listed.uid()) else {
            return false;
        };
        let is_behind = follows(&*cached, listed) || listed.meta().generation < cached.meta().generation;
        is_behind && self.written_at.lock().get(&key).is_none_or(|at| *at < list_started)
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
        if self.peek(&key).is_some() {
            self.written_at.lock().insert(key.clone(), Instant::now());
        }
        self.replace(&key, Some(resource.clone()), is_news);
        resource
    }

    fn retain(&self, namespace: &str, listed: &HashSet<Key>) {
        let is_gone =
            |key: &Key| [ALL_NAMESPACES, &key.namespace].contains(&namespace) && !listed.contains(key);
        self.all()
            .iter()
            .map(|resource| Key::of(&**resource))
            .filter(is_gone)
            .for_each(|key| self.replace(&key, None, |_| true));
    }

    fn replace(&self, key: &Key, new: Option<Arc<K>>, is_news: impl FnOnce(Option<&K>) -> bool) {
        let Some(Replaced(old)) = self.cache.replace(key, new.clone(), is_news) else { return };
        new.iter().for_each(|new| new.count_in(&self.metrics, 1));
        old.iter().for_each(|old| old.count_in(&self.metrics, -1));
        let troubles = |resource: &Option<Arc<K>>| resource.as_deref().map(K::troubles).unwrap_or_default();
        self.metrics.not_ready.replace(K::NAME, key, &troubles(&old), &troubles(&new));
        if new.is_none() {
            self.written_at.lock().remove(key);
        }
        if old.and_then(|old| old.uid()) != new.and_then(|new| new.uid()) {
            self.lifecycle.send(key.clone()).ok();
        }
    }
}

impl<K: StoredKind> Deref for Store<K> {
    type Target = Cache<K>;

    fn deref(&self) -> &Cache<K> {
        &self.cache
    }
}

impl<K: StoredKind> Drop for Store<K> {
    fn drop(&mut self) {
        for resource in self.all() {
            resource.count_in(&self.metrics, -1);
            self.metrics.not_ready.replace(K::NAME, &Key::of(&*resource), &resource.troubles(), &[]);
        }
    }
}

fn follows(new: &impl Resource, old: &impl Resource) -> bool {
    is_later(&new.resource_version().unwrap_or_default(), &old.resource_version().unwrap_or_default())
}

/// Drops the metadata that is as large as the resource itself.
fn slim<K: StoredKind>(mut resource: K) -> Arc<K> {
    resource.prepare_for_cache();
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
