//! Keeps a process whose term has ended from writing, even one that was frozen and has not noticed yet.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::task::Waker;

/// It is open until it is given an end.
#[derive(Clone, Default)]
pub struct Fence {
    end: Arc<Mutex<Option<Instant>>>,
    /// Fires when it keeps a write from going out.
    pub refused: Waker,
}

impl Fence {
    pub fn open_until(&self, end: Instant) {
        *self.end.lock() = Some(end);
    }

    pub fn admits_write(&self) -> bool {
        let is_open = self.end.lock().is_none_or(|end| Instant::now() < end);
        if !is_open {
            self.refused.wake();
        }
        is_open
    }
}
