//! Which namespaces the operator can serve just now.
//!
//! A namespace is served while all of its caches are filled and current. Otherwise none of its resources is
//! reconciled, because one that could not be read would be taken for one that is missing.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::{
    delivery::Fleet,
    operator::telemetry::metrics::Metrics,
    task::{Signal, Waker},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CacheState {
    Filling,
    Current,
    /// The API server refuses the list or the watch.
    Refused,
}

pub struct ServedNamespaces {
    /// The state of each cache, by the namespace that it covers.
    caches: Mutex<HashMap<String, Vec<CacheState>>>,
    changes: Signal<()>,
    fleet: Arc<Fleet>,
    metrics: Arc<Metrics>,
}

impl ServedNamespaces {
    pub fn new(fleet: Arc<Fleet>, metrics: Arc<Metrics>) -> Self {
        Self { caches: Mutex::default(), changes: Signal::default(), fleet, metrics }
    }

    /// Returns the new cache's number for [`Self::set`].
    pub fn add_cache(&self, namespace: &str) -> usize {
        let mut caches = self.caches.lock();
        let states = caches.entry(namespace.to_owned()).or_default();
        states.push(CacheState::Filling);
        self.fleet.served.remove(&namespace.to_owned());
        states.len() - 1
    }

    pub fn set(&self, namespace: &str, cache: usize, state: CacheState) {
        let mut caches = self.caches.lock();
        let Some(states) = caches.get_mut(namespace).filter(|states| states[cache] != state) else { return };
        states[cache] = state;
        self.metrics.note_namespace(namespace, are_current(states));
        if are_current(states) {
            self.fleet.served.set(&namespace.to_owned(), ());
        } else {
            self.fleet.served.remove(&namespace.to_owned());
        }
        drop(caches);
        self.changes.notify(&());
    }

    /// Waits until some namespace is served, and each of the others is either served or refused.
    pub async fn settled(&self) {
        let waker = Waker::default();
        loop {
            waker.reset();
            self.changes.subscribe(&(), &waker);
            if self.is_settled() {
                return;
            }
            waker.woken().await;
        }
    }

    fn is_settled(&self) -> bool {
        let caches = self.caches.lock();
        caches.values().any(|states| are_current(states))
            && caches.values().all(|states| are_current(states) || states.contains(&CacheState::Refused))
    }
}

fn are_current(states: &[CacheState]) -> bool {
    states.iter().all(|state| *state == CacheState::Current)
}
