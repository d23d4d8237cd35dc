//! What one watch has seen. All watches of a target together stay within a limit.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use crate::{cluster::Error, object::Observed};

/// Enough for about 80,000 objects.
const MAX_BYTES_PER_TARGET: usize = 32 << 20;

/// Namespace and name.
pub type Name = (String, String);

#[derive(Default)]
pub struct ObjectCache {
    objects: HashMap<Name, Observed>,
    bytes: usize,
    /// Of all caches of the target.
    total_bytes: Arc<AtomicUsize>,
}

impl ObjectCache {
    pub fn new(total_bytes: Arc<AtomicUsize>) -> Self {
        Self { objects: HashMap::new(), bytes: 0, total_bytes }
    }

    pub fn get(&self, name: &Name) -> Option<&Observed> {
        self.objects.get(name)
    }

    pub fn insert(&mut self, name: Name, observed: Observed) -> Result<(), Error> {
        self.remove(&name);
        let bytes = size(&name, &observed);
        self.bytes += bytes;
        self.objects.insert(name, observed);
        if self.total_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > MAX_BYTES_PER_TARGET {
            return Err(Error::TooLarge("there are too many objects to watch on this target"));
        }
        Ok(())
    }

    pub fn remove(&mut self, name: &Name) -> Option<Observed> {
        let observed = self.objects.remove(name)?;
        let bytes = size(name, &observed);
        self.bytes -= bytes;
        self.total_bytes.fetch_sub(bytes, Ordering::Relaxed);
        Some(observed)
    }
}

impl Drop for ObjectCache {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

fn size((namespace, name): &Name, observed: &Observed) -> usize {
    // The map is between half full and full.
    size_of::<(Name, Observed)>() * 3 / 2 + namespace.len() + name.len() + observed.heap_bytes()
}
