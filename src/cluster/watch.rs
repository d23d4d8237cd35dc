//! Watches on a target. Each is shared by all who hold it, and ends with its last holder.

use std::{
    collections::HashMap,
    fmt::Debug,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, PartialObjectMeta},
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Cluster, ServedKind, Transport, discovery::group_of};
use crate::{
    object::{Live, MANAGED_LABEL, ObjectId, Observed},
    plan::retry::RetryPolicy,
    task::{Backoff, Signal, Waker},
};

/// How long a reconcile waits for a first list before it reads objects one by one.
const SYNC_TIMEOUT: Duration = Duration::from_secs(5);
/// A watch that has run for this long starts its backoff over.
const STABLE_AFTER: Duration = Duration::from_secs(10);
const DELETED_JOBS_KEPT: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WatchScope {
    /// The objects that carry whenready's label, in one namespace or in all.
    Managed(Option<String>),
    /// One object of somebody else's.
    One(ObjectId),
    /// All objects, as metadata.
    Names,
    /// All CRDs or APIServices, as metadata. Changes are signalled under the group that they serve.
    Groups,
}

pub enum Cached {
    /// The watch is not running, so it knows nothing and will wake nobody. Ask the server.
    Unknown,
    /// Not there, or no longer in scope.
    Absent,
    Present(Observed),
}

pub struct Watch {
    shared: Arc<Shared>,
    _stop: DropGuard,
}

#[derive(Default)]
struct Shared {
    state: Mutex<WatchCache>,
    changes: Signal<Name>,
}

/// Namespace and name.
type Name = (String, String);

#[derive(Default)]
struct WatchCache {
    phase: Phase,
    objects: HashMap<Name, Observed>,
    /// The last state of Jobs that left, by UID. A TTL may remove one before any reconcile has seen it end.
    deleted_jobs: HashMap<String, (Observed, Instant)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Starting,
    Running,
    Failed,
}

#[derive(Default)]
pub(super) struct Registry(Mutex<HashMap<WatchKey, Weak<Watch>>>);

type WatchKey = (Arc<ServedKind>, WatchScope);

impl Cluster {
    /// The watch for our objects of a kind. `namespace` is given if the caller's are all in one. A wider
    /// watch that has failed comes along, to be held so that it is not started over and over.
    ///
    /// A kind has one watch, which stays in one namespace for as long as all callers do. Targets that
    /// share a cluster then do not hear of each other's objects, and a Role is enough to watch.
    pub fn watch_managed(
        &self,
        served: &Arc<ServedKind>,
        namespace: Option<&str>,
    ) -> (Arc<Watch>, Option<Arc<Watch>>) {
        let narrowest = WatchScope::Managed(namespace.map(str::to_owned));
        let others: Vec<_> = (self.watches.0.lock().iter())
            .filter(|((kind, scope), _)| {
                matches!(scope, WatchScope::Managed(_)) && *scope != narrowest && kind == served
            })
            .filter_map(|(_, watch)| watch.upgrade())
            .collect();
        if others.is_empty() {
            return (self.watch(served, narrowest), None);
        }
        let wide = self.watch(served, WatchScope::Managed(None));
        if Arc::strong_count(&wide) == 1 {
            // This wakes the holders of the narrow watches, which then switch to the wide one.
            others.iter().for_each(|narrow| narrow.shared.changes.notify_all());
        }
        if wide.has_failed() { (self.watch(served, narrowest), Some(wide)) } else { (wide, None) }
    }

    pub fn watch(&self, served: &Arc<ServedKind>, scope: WatchScope) -> Arc<Watch> {
        let mut watches = self.watches.0.lock();
        let key = (served.clone(), scope);
        if let Some(watch) = watches.get(&key).and_then(Weak::upgrade) {
            return watch;
        }
        let shared = Arc::<Shared>::default();
        let stop = self.closed.child_token();
        let task = Task {
            transport: self.transport.clone(),
            served: key.0.clone(),
            scope: key.1.clone(),
            shared: shared.clone(),
        };
        tokio::spawn(stop.clone().run_until_cancelled_owned(task.run()));

        let watch = Arc::new(Watch { shared, _stop: stop.drop_guard() });
        watches.retain(|_, watch| watch.strong_count() > 0);
        watches.insert(key, Arc::downgrade(&watch));
        watch
    }
}

impl Watch {
    /// A watch that never runs, so that its holders read objects from the server.
    pub fn disabled() -> Self {
        let state = Mutex::new(WatchCache { phase: Phase::Failed, ..WatchCache::default() });
        let shared = Arc::new(Shared { state, changes: Signal::default() });
        Self { shared, _stop: CancellationToken::new().drop_guard() }
    }

    /// `waker` fires when the object changes, and when the watch starts or stops running.
    pub fn subscribe(&self, namespace: &str, name: &str, waker: &Waker) {
        self.shared.changes.subscribe(&(namespace.to_owned(), name.to_owned()), waker);
    }

    /// Also subscribes `waker` to the object.
    pub fn get(&self, namespace: &str, name: &str, waker: &Waker) -> Cached {
        let name = (namespace.to_owned(), name.to_owned());
        self.shared.changes.subscribe(&name, waker);
        let state = self.shared.state.lock();
        if state.phase != Phase::Running {
            return Cached::Unknown;
        }
        state.objects.get(&name).cloned().map_or(Cached::Absent, Cached::Present)
    }

    pub fn has_failed(&self) -> bool {
        self.shared.state.lock().phase == Phase::Failed
    }

    /// The last state of a Job that this watch saw being deleted.
    pub fn deleted_job(&self, uid: &str) -> Option<Observed> {
        self.shared.state.lock().deleted_jobs.get(uid).map(|(observed, _)| observed.clone())
    }

    /// Waits, briefly, for the first list to succeed or fail.
    pub async fn synced(&self) {
        let waker = Waker::default();
        self.shared.changes.subscribe(&Name::default(), &waker);
        if self.shared.state.lock().phase == Phase::Starting {
            tokio::time::timeout(SYNC_TIMEOUT, waker.woken()).await.ok();
        }
    }
}

struct Task {
    transport: Arc<Transport>,
    served: Arc<ServedKind>,
    scope: WatchScope,
    shared: Arc<Shared>,
}

impl Task {
    async fn run(self) {
        let mut backoff = Backoff::default();
        loop {
            let started = Instant::now();
            let code = match self.scope {
                WatchScope::Managed(_) | WatchScope::One(_) => self.follow::<DynamicObject>().await,
                WatchScope::Names | WatchScope::Groups => {
                    self.follow::<PartialObjectMeta<DynamicObject>>().await
                }
            };
            if started.elapsed() > STABLE_AFTER {
                backoff = Backoff::default();
            }
            tracing::debug!(kind = self.served.gvk.kind, code, "watch failed");
            let mut policy = RetryPolicy::Fast;
            match code {
                // Expired: the list that follows at once brings the cache up to date.
                Some(410) if !backoff.has_failed() => {
                    backoff.next_try(policy);
                    continue;
                }
                Some(403 | 405) => policy = RetryPolicy::Slow,
                Some(401) | None => self.transport.report_trouble(),
                Some(_) => {}
            }
            if std::mem::replace(&mut self.shared.state.lock().phase, Phase::Failed) != Phase::Failed {
                self.shared.changes.notify_all();
            }
            backoff.wait(policy).await;
        }
    }

    /// Lists and watches until that fails. Returns the HTTP status, if the server gave one.
    async fn follow<K>(&self) -> Option<u16>
    where
        K: kube::Resource<DynamicType = ApiResource, Scope = kube::core::DynamicResourceScope>,
        K: Clone + Debug + Serialize + DeserializeOwned + Send + 'static,
    {
        let client = self.transport.watch_client();
        let served = ApiResource::from_gvk_with_plural(&self.served.gvk, &self.served.plural);
        let api: Api<K> = match &self.scope {
            WatchScope::One(id) if self.served.namespaced => {
                Api::namespaced_with(client, &id.namespace, &served)
            }
            WatchScope::Managed(Some(namespace)) => Api::namespaced_with(client, namespace, &served),
            _ => Api::all_with(client, &served),
        };
        let config = watcher::Config::default().page_size(100);
        let config = match &self.scope {
            WatchScope::Managed(_) => config.labels(MANAGED_LABEL),
            WatchScope::One(id) => config.fields(&format!("metadata.name={}", escape_field_value(&id.name))),
            WatchScope::Names | WatchScope::Groups => config,
        };
        let mut listing = HashMap::new();
        let mut events = pin!(watcher::watcher(api, config));
        let mut last_failure = None::<Instant>;
        loop {
            let error = match events.next().await? {
                Ok(event) => {
                    self.record(event, &mut listing);
                    continue;
                }
                Err(error) => error,
            };
            // When a stream breaks, the watcher resumes where it was. If that fails too, the cache may be stale.
            let is_first_failure =
                last_failure.replace(Instant::now()).is_none_or(|at| at.elapsed() > STABLE_AFTER);
            match error {
                watcher::Error::WatchError(status)
                | watcher::Error::InitialListFailed(kube::Error::Api(status))
                | watcher::Error::WatchStartFailed(kube::Error::Api(status))
                | watcher::Error::WatchFailed(kube::Error::Api(status)) => return Some(status.code),
                watcher::Error::WatchFailed(_) if is_first_failure => self.transport.report_trouble(),
                _ => return None,
            }
        }
    }

    fn record(&self, event: Event<impl Serialize>, listing: &mut HashMap<Name, Observed>) {
        let (object, present) = match event {
            Event::Init => return listing.clear(),
            Event::InitApply(object) => return listing.extend(self.summarise(&object)),
            Event::InitDone => {
                let mut state = self.shared.state.lock();
                state.phase = Phase::Running;
                state.objects = std::mem::take(listing);
                drop(state);
                return self.shared.changes.notify_all();
            }
            Event::Apply(object) => (object, true),
            Event::Delete(object) => (object, false),
        };
        let Some((name, observed)) = self.summarise(&object) else { return };
        let mut state = self.shared.state.lock();
        if present {
            state.objects.insert(name.clone(), observed);
        } else if let Some(last) = state.objects.remove(&name).filter(|_| self.served.gvk.kind == "Job") {
            state.deleted_jobs.retain(|_, (_, at)| at.elapsed() < DELETED_JOBS_KEPT);
            state.deleted_jobs.insert(last.uid.clone(), (last, Instant::now()));
        }
        drop(state);
        self.shared.changes.notify(&name);
    }

    fn summarise(&self, object: &impl Serialize) -> Option<(Name, Observed)> {
        let serde_json::Value::Object(object) = serde_json::to_value(object).ok()? else { return None };
        let live = Live::from(object);
        let gvk = &self.served.gvk;
        let name = if self.scope == WatchScope::Groups { group_of(live.name()) } else { live.name() };
        Some(((live.namespace().to_owned(), name.to_owned()), Observed::of(&gvk.group, &gvk.kind, &live)))
    }
}

fn escape_field_value(text: &str) -> String {
    text.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=")
}
