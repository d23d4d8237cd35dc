//! What is remembered about one object between its jobs.

use std::{sync::Arc, time::Duration};

use compact_str::CompactString;
use tokio::time::Instant;

use super::last_response::LastResponse;
use crate::{
    engine::{drift::RepairBackoff, health::Assessment, retry::Retry},
    object::Mode,
    target::{ServedKind, Watch},
};

/// What one job leaves for the next on the same object. It is empty for an object that is in order.
#[derive(Default)]
pub struct ObjectState {
    pub last_response: Option<Box<LastResponse>>,
    pub retry: Option<Box<Retry>>,
    pub repairs: Option<Box<Repairs>>,
    /// A status that needed the whole object, with the resource version that it is for.
    pub inspection: Option<Box<(CompactString, Assessment)>>,
    pub cancelled_apply: Option<Box<CancelledApply>>,
    pub mode: Option<Box<ModeState>>,
    /// The values on the target are known to be those that the inventory records.
    pub is_verified: bool,
    /// The last check found it missing, and did not create it again.
    pub is_left_absent: bool,
}

/// An apply of older content that may still land. It would carry our own field manager, so it would not
/// look like drift. Until it cannot land any more, any write after our last one is therefore repaired.
pub struct CancelledApply {
    pub may_land_until: Instant,
    pub our_resource_version: CompactString,
}

impl ObjectState {
    pub fn after_cancelled_apply() -> Self {
        let may_land_until = Instant::now() + REQUEST_LIFETIME;
        let cancelled = CancelledApply { may_land_until, our_resource_version: CompactString::default() };
        Self { cancelled_apply: Some(Box::new(cancelled)), ..Self::default() }
    }

    /// Drops what followed from an earlier revision.
    pub fn clear_retry_and_health(&mut self) {
        self.retry = None;
        self.repairs = None;
        self.inspection = None;
    }

    pub fn has_failed(&self) -> bool {
        self.retry.is_some()
    }
}

pub struct ModeState {
    pub mode: Mode,
    pub kind: Arc<ServedKind>,
    pub watch: Arc<Watch>,
    /// The watch for many objects. It is held even if it is refused, so that it is not started over and over.
    pub shared: Option<Arc<Watch>>,
    /// When this engine first saw the object in this mode.
    pub since: Instant,
    pub deletions: RepairBackoff,
}

pub struct Repairs {
    pub backoff: RepairBackoff,
    /// What the other controller keeps changing, once the repairs have been slowed down.
    pub difference: Option<String>,
}

/// No API server works on a request for longer.
const REQUEST_LIFETIME: Duration = Duration::from_mins(1);
