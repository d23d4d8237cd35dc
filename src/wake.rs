//! Wake-ups: whatever a task read during a pass wakes it when it changes.
//!
//! ```text
//! task ── get(key, &waker) ──▶ Board ◀── set(key) ── watch, or another task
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
    time::Instant,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Wakes one task. Wake-ups that come while the task is busy merge into one.
#[derive(Clone, Debug, Default)]
pub struct Waker(Arc<Bell>);

#[derive(Debug, Default)]
struct Bell {
    notify: Notify,
    fired: AtomicBool,
    parent: Option<Waker>,
}

impl Waker {
    /// A waker that also wakes this one, and tells afterwards that it was the cause.
    pub fn child(&self) -> Self {
        Self(Arc::new(Bell { parent: Some(self.clone()), ..Bell::default() }))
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

/// Collects the times at which parts of a pass want the next one, and keeps the earliest.
#[derive(Debug, Default)]
pub struct Alarm(Mutex<Option<Instant>>);

impl Alarm {
    pub fn set(&self, at: Instant) {
        let mut earliest = self.0.lock();
        *earliest = Some(earliest.map_or(at, |earliest| earliest.min(at)));
    }

    /// Whether `at` has come. If not, the alarm is set for it.
    pub fn has_reached(&self, at: Instant) -> bool {
        let reached = Instant::now() >= at;
        if !reached {
            self.set(at);
        }
        reached
    }

    pub async fn rung(self) {
        match self.0.into_inner() {
            Some(at) => tokio::time::sleep_until(at.into()).await,
            None => std::future::pending().await,
        }
    }
}

/// Who waits for which key. Subscribe before reading the state, and notify after changing it.
#[derive(Debug)]
pub struct Signal<K>(Mutex<Subscribers<K>>);

#[derive(Debug)]
struct Subscribers<K> {
    /// The inner key is the bell's address, which the `Weak` keeps from being reused.
    waiting: HashMap<K, HashMap<usize, Weak<Bell>>>,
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
        if subscribers.waiting.get(key).is_some_and(|bells| bells.contains_key(&address)) {
            return;
        }
        subscribers.sweep_if_due();
        subscribers.waiting.entry(key.clone()).or_default().insert(address, Arc::downgrade(&waker.0));
    }

    pub fn notify(&self, key: &K) {
        let bells = self.0.lock().waiting.remove(key);
        bells.into_iter().for_each(ring);
    }

    pub fn notify_all(&self) {
        let waiting = std::mem::take(&mut self.0.lock().waiting);
        waiting.into_values().for_each(ring);
    }
}

fn ring(bells: HashMap<usize, Weak<Bell>>) {
    bells.into_values().filter_map(|bell| bell.upgrade()).for_each(|bell| Waker(bell).wake());
}

impl<K> Subscribers<K> {
    /// Forgets dropped wakers, at a constant cost per subscription.
    fn sweep_if_due(&mut self) {
        if self.until_sweep == 0 {
            self.waiting.retain(|_, bells| {
                bells.retain(|_, bell| bell.strong_count() > 0);
                !bells.is_empty()
            });
            self.until_sweep = self.waiting.values().map(HashMap::len).sum::<usize>() + 16;
        }
        self.until_sweep -= 1;
    }
}

/// Values that one task publishes and others follow.
#[derive(Debug)]
pub struct Board<K, V> {
    values: Mutex<HashMap<K, V>>,
    changes: Signal<K>,
}

impl<K, V> Default for Board<K, V> {
    fn default() -> Self {
        Self { values: Mutex::default(), changes: Signal::default() }
    }
}

impl<K: Hash + Eq + Clone, V: Clone> Board<K, V> {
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
        let (board, task) = (Board::default(), Waker::default());
        let (a, b) = (task.child(), task.child());
        assert_eq!(board.get(&"a", &a), None);
        assert_eq!(board.get(&"b", &b), None);
        board.set(&"a", 1);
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
