//! Wake-ups: whatever a task read during a pass wakes it when it changes.
//!
//! ```text
//! task ── get(key, &waker) ──▶ WatchMap ◀── set(key) ── watch, or another task
//!   ▲                            │
//!   └────────── wake ────────────┘
//! ```
//!
//! A subscription fires once, and the next pass renews what it still needs. So no list of "who
//! depends on what" exists to go stale.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Wakes one task. Wake-ups that come while the task is busy merge into one.
#[derive(Clone, Debug, Default)]
pub struct Waker(Arc<WakerState>);

#[derive(Debug, Default)]
struct WakerState {
    notify: Notify,
    fired: AtomicBool,
    parent: Option<Waker>,
}

impl Waker {
    /// A waker that also wakes this one, and tells afterwards that it was the cause.
    pub fn child(&self) -> Self {
        Self(Arc::new(WakerState { parent: Some(self.clone()), ..WakerState::default() }))
    }

    pub fn wake(&self) {
        self.0.fired.store(true, Ordering::Release);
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

/// Who waits for which key. Subscribe before reading the state, and notify after changing it.
#[derive(Debug)]
pub struct Signal<K>(Mutex<Subscribers<K>>);

#[derive(Debug)]
struct Subscribers<K> {
    /// The inner key is the state's address, which the `Weak` keeps from being reused.
    waiting: HashMap<K, HashMap<usize, Weak<WakerState>>>,
    until_sweep: usize,
}

impl<K> Default for Signal<K> {
    fn default() -> Self {
        Self(Mutex::new(Subscribers { waiting: HashMap::new(), until_sweep: 0 }))
    }
}

impl<K: Hash + Eq + Clone> Signal<K> {
    pub fn subscribe(&self, key: &K, waker: &Waker) {
        let address = Arc::as_ptr(&waker.0).addr();
        let mut subscribers = self.0.lock();
        if subscribers.waiting.get(key).is_some_and(|wakers| wakers.contains_key(&address)) {
            return;
        }
        subscribers.sweep_if_due();
        subscribers.waiting.entry(key.clone()).or_default().insert(address, Arc::downgrade(&waker.0));
    }

    pub fn notify(&self, key: &K) {
        let wakers = self.0.lock().waiting.remove(key);
        wakers.into_iter().for_each(wake_all);
    }

    pub fn notify_all(&self) {
        let waiting = std::mem::take(&mut self.0.lock().waiting);
        waiting.into_values().for_each(wake_all);
    }
}

fn wake_all(wakers: HashMap<usize, Weak<WakerState>>) {
    wakers.into_values().filter_map(|state| state.upgrade()).for_each(|state| Waker(state).wake());
}

impl<K> Subscribers<K> {
    /// Forgets dropped wakers, at a constant cost per subscription.
    fn sweep_if_due(&mut self) {
        if self.until_sweep == 0 {
            self.waiting.retain(|_, wakers| {
                wakers.retain(|_, state| state.strong_count() > 0);
                !wakers.is_empty()
            });
            self.until_sweep = self.waiting.values().map(HashMap::len).sum::<usize>() + 16;
        }
        self.until_sweep -= 1;
    }
}

/// Values that one task publishes and others follow.
#[derive(Debug)]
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
    pub fn get(&self, key: &K, waker: &Waker) -> Option<V> {
        self.changes.subscribe(key, waker);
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
    fn subscriptions_of_ended_tasks_do_not_pile_up() {
        let signal = Signal::default();
        (0..10_000).for_each(|key| signal.subscribe(&key, &Waker::default()));
        assert!(signal.0.lock().waiting.len() <= 32);
    }
}
