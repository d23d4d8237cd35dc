//! Watches on a target. Each is shared by all who hold it, and ends with its last holder.

pub mod cache;
mod task;

use std::{
    collections::HashMap,
    sync::{Arc, Weak, atomic::AtomicUsize},
    time::Duration,
};

use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::{
    cache::{Name, Phase, Shared, WatchScope, WatchState},
    task::WatchTask,
};
use super::{kind::ServedKind, observed::Observed, transport::Transport};
use crate::{
    object::{ObjectId, is_later},
    task::Waker,
};

/// How long a reconcile waits for a first list before it reads objects one by one.
const SYNC_TIMEOUT: Duration = Duration::from_secs(5);

/// A watch by name is the cheapest for a few objects, because a shared one also carries all of their neighbours.
const MAX_WATCHED_ALONE: usize = 8;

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

/// The watches of one cluster.
pub struct Registry {
    transport: Arc<Transport>,
    closed: CancellationToken,
    running: Mutex<HashMap<WatchKey, Weak<Watch>>>,
    cached_bytes: Arc<AtomicUsize>,
}

type WatchKey = (Arc<ServedKind>, WatchScope);

impl Registry {
    pub fn new(transport: Arc<Transport>, closed: CancellationToken) -> Self {
        Self { transport, closed, running: Mutex::default(), cached_bytes: Arc::default() }
    }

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
        let others: Vec<_> = (self.running.lock().iter())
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

    /// The scope that an object shares with many others that are watched by name, if there is one.
    pub fn shared_scope(&self, served: &Arc<ServedKind>, id: &ObjectId) -> Option<WatchScope> {
        let running = self.running.lock();
        let scopes = running.iter().filter(|((kind, _), watch)| kind == served && watch.strong_count() > 0);
        let is_worth_it = |shared: &WatchScope, is_in_it: &dyn Fn(&ObjectId) -> bool| {
            let alone = scopes.clone().filter(
                |((_, scope), _)| matches!(scope, WatchScope::One(other) if other != id && is_in_it(other)),
            );
            alone.count() >= MAX_WATCHED_ALONE || scopes.clone().any(|((_, scope), _)| scope == shared)
        };
        Some(WatchScope::Named(id.name.to_string()))
            .filter(|scope| is_worth_it(scope, &|other| other.name == id.name))
            .or_else(|| {
                Some(WatchScope::Namespace(id.namespace.to_string()))
                    .filter(|scope| is_worth_it(scope, &|other| other.namespace == id.namespace))
            })
    }

    pub fn watch(&self, served: &Arc<ServedKind>, scope: WatchScope) -> Arc<Watch> {
        let mut watches = self.running.lock();
        let key = (served.clone(), scope);
        if let Some(watch) = watches.get(&key).and_then(Weak::upgrade) {
            return watch;
        }
        let shared = Arc::<Shared>::default();
        let stop = self.closed.child_token();
        let task = WatchTask {
            cached_bytes: self.cached_bytes.clone(),
            transport: self.transport.clone(),
            served: key.0.clone(),
            scope: key.1.clone(),
            shared: shared.clone(),
        };
        // Boxed, because the wrapper would otherwise hold room for two copies of the future.
        tokio::spawn(stop.clone().run_until_cancelled_owned(Box::pin(task.run())));

        let watch = Arc::new(Watch { shared, _stop: stop.drop_guard() });
        watches.retain(|_, watch| watch.strong_count() > 0);
        watches.insert(key, Arc::downgrade(&watch));
        watch
    }
}

impl Watch {
    /// A watch that never runs, so that its holders read objects from the server.
    pub fn disabled() -> Self {
        let state = Mutex::new(WatchState { phase: Phase::Failed, ..WatchState::default() });
        let shared = Arc::new(Shared { state, ..Shared::default() });
        Self { shared, _stop: CancellationToken::new().drop_guard() }
    }

    /// `waker` fires when the object changes, and when the watch starts or stops running.
    pub fn subscribe(&self, namespace: &str, name: &str, waker: &Waker) {
        self.shared.changes.subscribe(&(namespace.into(), name.into()), waker);
    }

    /// `waker` fires when any object of a [`WatchScope::Selected`] enters, leaves or begins to be deleted.
    pub fn subscribe_to_all(&self, waker: &Waker) {
        self.shared.changes.subscribe(&Name::default(), waker);
    }

    /// Also subscribes `waker` to the object.
    pub fn get(&self, namespace: &str, name: &str, waker: &Waker) -> Cached {
        let name = (namespace.into(), name.into());
        self.shared.changes.subscribe(&name, waker);
        let state = self.shared.state.lock();
        if state.phase != Phase::Running {
            return Cached::Unknown;
        }
        state
            .objects
            .as_ref()
            .and_then(|objects| objects.get(&name))
            .cloned()
            .map_or(Cached::Absent, Cached::Present)
    }

    /// Whether it is running, and has yet to get to the write that had this resource version.
    pub fn is_behind(&self, resource_version: &str) -> bool {
        let state = self.shared.state.lock();
        state.phase == Phase::Running && is_later(resource_version, &state.resource_version)
    }

    pub fn has_failed(&self) -> bool {
        self.shared.state.lock().phase == Phase::Failed
    }

    /// Whether it has failed in a way that trying again will not mend.
    pub fn is_refused(&self) -> bool {
        let state = self.shared.state.lock();
        state.phase == Phase::Failed && state.is_refused
    }

    /// The last state of a Job that this watch saw being deleted.
    pub fn deleted_job(&self, uid: &str) -> Option<Observed> {
        self.shared.state.lock().deleted_jobs.get(uid).map(|(observed, _)| observed.clone())
    }

    /// Waits, briefly, for the first list to succeed or fail.
    pub async fn synced(&self) {
        let waker = Waker::default();
        {
            let state = self.shared.state.lock();
            if state.phase != Phase::Starting {
                return;
            }
            self.shared.changes.subscribe(&Name::default(), &waker);
        }
        tokio::time::timeout(SYNC_TIMEOUT, waker.woken()).await.ok();
    }
}
