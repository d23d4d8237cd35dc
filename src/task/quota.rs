//! A semaphore for each key, so that no one user of a shared resource can fill the queue for it.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Quota<K> {
    permits: u32,
    in_use: Mutex<HashMap<K, Weak<Semaphore>>>,
}

impl<K: Hash + Eq> Quota<K> {
    /// Each key has this many permits.
    pub fn new(permits: u32) -> Self {
        Self { permits, in_use: Mutex::default() }
    }

    /// A request for more permits than a key has takes all of them.
    pub async fn acquire(&self, key: K, permits: u32) -> Option<OwnedSemaphorePermit> {
        self.semaphore(key).acquire_many_owned(permits.min(self.permits)).await.ok()
    }

    fn semaphore(&self, key: K) -> Arc<Semaphore> {
        let mut in_use = self.in_use.lock();
        if let Some(semaphore) = in_use.get(&key).and_then(Weak::upgrade) {
            return semaphore;
        }
        if in_use.len() == in_use.capacity() {
            in_use.retain(|_, semaphore| semaphore.strong_count() > 0);
        }
        let semaphore = Arc::new(Semaphore::new(self.permits as usize));
        in_use.insert(key, Arc::downgrade(&semaphore));
        semaphore
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_key_waits_only_for_itself() {
        let quota = Quota::new(2);
        let all = quota.acquire("a", 5).now_or_never().unwrap();
        assert!(quota.acquire("a", 1).now_or_never().is_none());
        assert!(quota.acquire("b", 2).now_or_never().is_some());
        drop(all);
        assert!(quota.acquire("a", 1).now_or_never().is_some());
    }
}
