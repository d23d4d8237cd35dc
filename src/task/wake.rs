//! Wake-ups: whatever a task read during a reconcile wakes it when it changes.
//!
//! ```text
//! task ── get(key, &waker) ──▶ WatchMap ◀── set(key) ── watch, or another task
//!   ▲                            │
//!   └────────── wake ────────────┘
//! ```
//!
//! A subscription fires once, and the next reconcile renews what it still needs. So no list of "who
//! depends on what" exists to go stale.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, Hash, RandomState},
    marker::PhantomData,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Wakes one task. Wake-ups that come while the task is busy merge into one.
#[derive(Clone, Default)]
pub struct Waker(Arc<WakerState>);

#[derive(Default)]
struct WakerState {
    notify: Notify,
    fired: AtomicBool,
    parent: Option<Waker>,
    /// Called each time that `fired` becomes true.
    on_fire: Option<Box<dyn Fn() + Send + Sync>>,
}

impl Waker {
    /// A waker that also wakes this one, and tells afterwards that it was the cause.
    pub fn child(&self) -> Self {
        Self(Arc::new(WakerState { parent: Some(self.clone()), ..WakerState::default() }))
    }

    pub fn wake(&self) {
        if !self.0.fired.swap(true, Ordering::AcqRel)
            && let Some(on_fire) = &self.0.on_fire
        {
            on_fire();
        }
        self.0.notify.notify_one();
        if let Some(parent) = &self.0.parent {
            parent.wake();
        }
    }

    pub fn has_fired(&self) -> bool {
        self.0.fired.load(Ordering::Acquire)
    }

    /// Tells whether it has fired, and lets it fire anew.
    pub fn reset(&self) -> bool {
        self.0.fired.swap(false, Ordering::AcqRel)
    }

    pub async fn woken(&self) {
        while !self.has_fired() {
            self.0.notify.notified().await;
        }
    }
}

/// Hands out a waker for each key, and tells which of them have fired without looking at the others.
pub struct WakerSet<K> {
    any: Waker,
    fired: Arc<Mutex<Vec<K>>>,
}

impl<K: Clone + Send + Sync + 'static> WakerSet<K> {
    /// Each of its wakers also wakes `parent`.
    pub fn new(parent: &Waker) -> Self {
        Self { any: parent.child(), fired: Arc::default() }
    }

    /// The key is listed once when the waker fires, and again only after the waker was reset.
    pub fn waker(&self, key: K) -> Waker {
        let fired = self.fired.clone();
        let on_fire: Box<dyn Fn() + Send + Sync> = Box::new(move || fired.lock().push(key.clone()));
        Waker(Arc::new(WakerState {
            parent: Some(self.any.clone()),
            on_fire: Some(on_fire),
            ..WakerState::default()
        }))
    }

    pub fn take_fired(&self) -> Vec<K> {
        self.any.reset();
        std::mem::take(&mut self.fired.lock())
    }

    pub async fn any_woken(&self) {
        self.any.woken().await;
    }
}

/// Who waits for which key. Subscribe before reading the state, and notify after changing it.
pub struct Signal<K> {
    subscribers: Mutex<Subscribers>,
    /// Only hashes of the keys are kept. In the unlikely case of a collision, a task is woken needlessly.
    hasher: RandomState,
    keys: PhantomData<fn(&K)>,
}

#[derive(Default)]
struct Subscribers {
    /// By the key's hash and the state's address, which the `Weak` keeps from being reused.
    waiting: BTreeMap<(u64, usize), Weak<WakerState>>,
    until_sweep: usize,
}

impl<K> Default for Signal<K> {
    fn default() -> Self {
        Self { subscribers: Mutex::default(), hasher: RandomState::new(), keys: PhantomData }
    }
}

impl<K: Hash> Signal<K> {
    pub fn subscribe(&self, key: &K, waker: &Waker) {
        let subscription = (self.hasher.hash_one(key), Arc::as_ptr(&waker.0).addr());
        let mut subscribers = self.subscribers.lock();
        if subscribers.waiting.insert(subscription, Arc::downgrade(&waker.0)).is_none() {
            subscribers.sweep_if_due();
        }
    }

    pub fn notify(&self, key: &K) {
        let hash = self.hasher.hash_one(key);
        let of_key = (hash, 0)..=(hash, usize::MAX);
        let wakers: Vec<_> = self.subscribers.lock().waiting.extract_if(of_key, |_, _| true).collect();
        wake_all(wakers.into_iter().map(|(_, state)| state));
    }

    pub fn notify_all(&self) {
        let waiting = std::mem::take(&mut self.subscribers.lock().waiting);
        wake_all(waiting.into_values());
    }
}

fn wake_all(wakers: impl Iterator<Item = Weak<WakerState>>) {
    wakers.filter_map(|state| state.upgrade()).for_each(|state| Waker(state).wake());
}

impl Subscribers {
    /// Forgets dropped wakers, at a constant cost per subscription.
    fn sweep_if_due(&mut self) {
        if self.until_sweep == 0 {
            self.waiting.retain(|_, state| state.strong_count() > 0);
            self.until_sweep = self.waiting.len() + 16;
        }
        self.until_sweep -= 1;
    }
}

/// Values that one task publishes and others follow.
pub struct WatchMap<K, V> {
    values: Mutex<HashMap<K, V>>,
    changes: Signal<K>,
}

impl<K, V> Default for WatchMap<K, V> {
    fn default() -> Self {
        Self { values: Mutex::default(), changes: Signal::default() }
    }
}

impl<K: Hash + Eq + Clone, V: Clone> WatchMap<K, V> {
    pub fn subscribe(&self, key: &K, waker: &Waker) {
        self.changes.subscribe(key, waker);
    }

    /// Also subscribes `waker` to the key.
    pub fn get(&self, key: &K, waker: &Waker) -> Option<V> {
        self.subscribe(key, waker);
        self.peek(key)
    }

    /// Reads without subscribing.
    pub fn peek(&self, key: &K) -> Option<V> {
        self.values.lock().get(key).cloned()
    }

    pub fn set(&self, key: &K, value: V) {
        self.values.lock().insert(key.clone(), value);
        self.changes.notify(key);
    }

    pub fn remove(&self, key: &K) {
        self.values.lock().remove(key);
        self.changes.notify(key);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_change_wakes_only_the_readers_of_its_key() {
        let (map, task) = (WatchMap::default(), Waker::default());
        let (a, b) = (task.child(), task.child());
        assert_eq!(map.get(&"a", &a), None);
        assert_eq!(map.get(&"b", &b), None);
        map.set(&"a", 1);
        assert!(a.has_fired() && !b.has_fired());
        assert!(task.woken().now_or_never().is_some(), "a wake-up before the wait is not lost");
        assert!(task.reset());
        assert!(task.woken().now_or_never().is_none());
    }

    #[test]
    fn a_set_lists_each_key_once_until_its_waker_is_reset() {
        let task = Waker::default();
        let set = WakerSet::new(&task);
        let wakers = [0, 1, 2].map(|key| set.waker(key));
        [2, 0, 2].into_iter().for_each(|key| wakers[key].child().wake());
        assert!(task.has_fired());
        assert_eq!(set.take_fired(), [2, 0]);
        wakers[0].reset();
        wakers.iter().for_each(Waker::wake);
        assert_eq!(set.take_fired(), [0, 1]);
    }

    #[test]
    fn subscriptions_of_ended_tasks_do_not_pile_up() {
        let signal = Signal::default();
        (0..10_000).for_each(|key| signal.subscribe(&key, &Waker::default()));
        assert!(signal.subscribers.lock().waiting.len() <= 32);
    }
}
