//! A semaphore for each key, so that no one user of a shared resource can fill the queue for it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::weak_map::WeakMap;

pub struct Quota {
    permits: u32,
    in_use: WeakMap<u64, Semaphore>,
}

impl Quota {
    /// Each key has this many permits.
    pub fn new(permits: u32) -> Self {
        Self { permits, in_use: WeakMap::default() }
    }

    /// A request for more permits than a key has takes all of them.
    pub async fn acquire(&self, key: impl Hash, permits: u32) -> Option<OwnedSemaphorePermit> {
        let semaphore = self.in_use.get_or_insert_with(hash(key), || Semaphore::new(self.permits as usize));
        semaphore.acquire_many_owned(permits.min(self.permits)).await.ok()
    }
}

pub(super) fn hash(key: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(key)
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
