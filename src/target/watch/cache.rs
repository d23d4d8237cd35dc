//! What one watch has seen. All watches of a target together stay within a limit.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use compact_str::CompactString;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    object::ObjectId,
    target::{error::Error, observed::Observed},
    task::{Limits, Signal},
};

/// Enough for about 80,000 objects.
const MAX_BYTES_PER_TARGET: usize = 32 << 20;
/// Each target may use this much whatever the others do.
const GUARANTEED_BYTES: usize = 4 << 20;
/// What all targets together may use beyond that.
const MAX_SHARED_BYTES: usize = 64 << 20;

/// Namespace and name.
pub type Name = (CompactString, CompactString);

pub struct ObjectCache {
    objects: HashMap<Name, Box<Observed>>,
    bytes: usize,
    /// Of all caches of the target.
    total_bytes: Arc<AtomicUsize>,
    limits: &'static Limits,
}

impl ObjectCache {
    pub fn new(total_bytes: Arc<AtomicUsize>, limits: &'static Limits) -> Self {
        Self { objects: HashMap::new(), bytes: 0, total_bytes, limits }
    }

    pub fn get(&self, name: &Name) -> Option<&Observed> {
        self.objects.get(name).map(Box::as_ref)
    }

    pub fn insert(&mut self, name: Name, observed: Observed) -> Result<(), Error> {
        self.remove(&name);
        let bytes = size(&name, &observed);
        self.bytes += bytes;
        self.objects.insert(name, Box::new(observed));
        let total = self.total_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        let shared = shared_part(total, bytes);
        let all_shared = self.limits.watched_bytes.fetch_add(shared, Ordering::Relaxed).wrapping_add(shared);
        if total > MAX_BYTES_PER_TARGET || (shared > 0 && all_shared > MAX_SHARED_BYTES) {
            return Err(Error::TooLarge("there are too many objects to watch on this target"));
        }
        Ok(())
    }

    pub fn remove(&mut self, name: &Name) -> Option<Observed> {
        let observed = self.objects.remove(name)?;
        self.release(size(name, &observed));
        Some(*observed)
    }

    fn release(&mut self, bytes: usize) {
        self.bytes -= bytes;
        let total = self.total_bytes.fetch_sub(bytes, Ordering::Relaxed);
        self.limits.watched_bytes.fetch_sub(shared_part(total, bytes), Ordering::Relaxed);
    }
}

impl Drop for ObjectCache {
    fn drop(&mut self) {
        self.release(self.bytes);
    }
}

/// How many of the last `bytes` of a target's `total` are beyond what is guaranteed.
fn shared_part(total: usize, bytes: usize) -> usize {
    total.saturating_sub(GUARANTEED_BYTES).min(bytes)
}

fn size((namespace, name): &Name, observed: &Observed) -> usize {
    // The map is between half full and full.
    let slot = size_of::<(Name, Box<Observed>)>() * 3 / 2;
    slot + namespace.len() + name.len() + size_of::<Observed>() + observed.heap_bytes()
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WatchScope {
    /// The objects that carry whenready's label, in one namespace or in all.
    Managed(Option<String>),
    /// One object of somebody else's.
    One(ObjectId),
    /// The objects of this name, in all namespaces.
    Named(String),
    /// All objects in this namespace, which is empty for a kind that has none.
    Namespace(String),
    /// All objects, as metadata.
    Names,
    /// The objects that match a label selector, as metadata. See [`Watch::subscribe_to_all`].
    Selected(String),
    /// All CRDs or APIServices, as metadata. Changes are signalled under the group that they serve.
    Groups,
}

#[derive(Default)]
pub struct Shared {
    pub state: Mutex<WatchState>,
    pub changes: Signal<Name>,
}

#[derive(Default)]
pub struct WatchState {
    pub phase: Phase,
    /// Whether its last failure is likely to last.
    pub is_refused: bool,
    /// `None` unless it is running.
    pub objects: Option<ObjectCache>,
    /// Of the list, or of the last event since.
    pub resource_version: String,
    /// The last state of Jobs that left, by UID. A TTL may remove one before any reconcile has seen it end.
    pub deleted_jobs: HashMap<String, (Observed, Instant)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Starting,
    Running,
    Failed,
}
