//! The budget for bytes in flight, across all targets.
//!
//! It has three parts, which are always taken in this order, so that no two requests wait for each other:
//! large objects that are being applied, responses past 64 KiB, and responses past 512 KiB. Each target
//! gets only a share of each part, and small objects need none of it. So a target that stalls while it
//! holds its share stops nobody else.

use std::sync::LazyLock;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::Error;
use crate::{object::Digest, task::Quota};

/// The limit on a response and on a watch event. etcd stores no object that comes near it.
pub const MAX_RESPONSE_BYTES: usize = 8 << 20;
const SMALL_RESPONSE_BYTES: usize = 64 << 10;
const MEDIUM_RESPONSE_BYTES: usize = 512 << 10;
const SMALL_OBJECT_BYTES: usize = 16 << 10;

/// A parsed map takes about 600 bytes and any other value 32, however few they take as text.
const MAX_MAPS: usize = 150_000;
const MAX_VALUES: usize = 1_000_000;

/// In KiB of JSON. An apply that reads the live object holds about eight times as much.
const APPLYING_KIB: u32 = 8 << 10;

static APPLYING: Semaphore = Semaphore::const_new(APPLYING_KIB as usize);
static APPLYING_BY_REVISION: LazyLock<Quota<Digest>> = LazyLock::new(|| Quota::new(APPLYING_KIB / 2));
/// 32 MiB each.
static MEDIUM_RESPONSES: Semaphore = Semaphore::const_new(64);
static LARGE_RESPONSES: Semaphore = Semaphore::const_new(4);

/// One target's share of each part.
pub struct BudgetShare {
    applying: Semaphore,
    medium_responses: Semaphore,
    large_responses: Semaphore,
}

const APPLYING_SHARE_KIB: u32 = APPLYING_KIB / 8;

impl Default for BudgetShare {
    fn default() -> Self {
        Self {
            applying: Semaphore::new(APPLYING_SHARE_KIB as usize),
            medium_responses: Semaphore::new(4),
            large_responses: Semaphore::new(1),
        }
    }
}

/// Returns its bytes to the budget when it is dropped.
#[derive(Default)]
pub struct Reservation<'a> {
    permits: Vec<SemaphorePermit<'a>>,
    _revision: Option<OwnedSemaphorePermit>,
}

impl BudgetShare {
    /// Waits for room to apply an object of `bytes`. One revision takes at most half, on however many targets.
    pub async fn reserve_for_apply(&self, bytes: usize, revision: Digest) -> Reservation<'_> {
        if bytes <= SMALL_OBJECT_BYTES {
            return Reservation::default();
        }
        let kib = u32::try_from(bytes >> 10).unwrap_or(u32::MAX).min(APPLYING_KIB);
        let share = self.applying.acquire_many(kib.min(APPLYING_SHARE_KIB)).await;
        let revision = APPLYING_BY_REVISION.acquire(revision, kib).await;
        let permits = [share, APPLYING.acquire_many(kib).await].into_iter().flatten().collect();
        Reservation { permits, _revision: revision }
    }

    pub(super) fn buffer(&self) -> Buffer<'_> {
        Buffer { bytes: Vec::new(), share: self, reservation: Reservation::default() }
    }
}

/// A response or a watch event, as far as it has been read.
pub struct Buffer<'a> {
    bytes: Vec<u8>,
    share: &'a BudgetShare,
    reservation: Reservation<'a>,
}

impl Buffer<'_> {
    /// While this waits for room, flow control holds the rest back at the server.
    pub async fn push(&mut self, chunk: &[u8]) -> Result<(), Error> {
        let length = self.bytes.len() + chunk.len();
        if length > MAX_RESPONSE_BYTES {
            return Err(Error::TooLarge("the server's answer is larger than 8 MiB"));
        }
        for (threshold, semaphores) in [
            (SMALL_RESPONSE_BYTES, [&self.share.medium_responses, &MEDIUM_RESPONSES]),
            (MEDIUM_RESPONSE_BYTES, [&self.share.large_responses, &LARGE_RESPONSES]),
        ] {
            if (self.bytes.len()..length).contains(&threshold) {
                for semaphore in semaphores {
                    self.reservation.permits.extend(semaphore.acquire().await);
                }
            }
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The text, unless parsing it would take too much memory.
    pub fn json(&self) -> Result<&[u8], Error> {
        let count = |symbols: &[u8]| self.bytes.iter().filter(|byte| symbols.contains(byte)).count();
        if self.bytes.len() > MAX_MAPS && (count(b"{") > MAX_MAPS || count(b",[") > MAX_VALUES) {
            return Err(Error::TooLarge(
                "the server's answer has more than 150,000 maps or a million values",
            ));
        }
        Ok(&self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_target_that_holds_its_share_keeps_only_itself_waiting() {
        let (stalled, other) = (BudgetShare::default(), BudgetShare::default());
        let large = vec![b' '; 1 << 20];
        let mut held = stalled.buffer();
        held.push(&large).now_or_never().unwrap().unwrap();
        assert!(stalled.buffer().push(&large).now_or_never().is_none());
        assert!(stalled.buffer().push(b"small").now_or_never().is_some());
        assert!(other.buffer().push(&large).now_or_never().is_some());

        let revision = Digest::of(["a"]);
        let _applying = stalled.reserve_for_apply(3 << 20, revision).now_or_never().unwrap();
        assert!(stalled.reserve_for_apply(100 << 10, revision).now_or_never().is_none());
        assert!(stalled.reserve_for_apply(1 << 10, revision).now_or_never().is_some());
        assert!(other.reserve_for_apply(100 << 10, revision).now_or_never().is_some());
        assert!(other.reserve_for_apply(3 << 20, revision).now_or_never().is_none());
        assert!(other.reserve_for_apply(3 << 20, Digest::of(["b"])).now_or_never().is_some());
    }

    #[test]
    fn a_short_text_that_would_parse_into_a_huge_tree_is_refused() {
        let share = BudgetShare::default();
        let mut buffer = share.buffer();
        buffer.push(r#"{"":0},"#.repeat(200_000).as_bytes()).now_or_never().unwrap().unwrap();
        assert!(matches!(buffer.json(), Err(Error::TooLarge(_))));
    }
}
