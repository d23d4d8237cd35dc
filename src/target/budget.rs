//! The budget for bytes in flight, across all targets.
//!
//! Its parts are always taken in the same order, so that no two requests wait for each other: first room
//! for a large object that is being applied, and then room for a response, each time that it outgrows a
//! size. Each target gets only a share of each part, and small objects need none of it. So a target that
//! stalls while it holds its share stops nobody else.

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::{error::Error, slots::run_and_if_slow};
use crate::{
    object::Digest,
    task::{APPLYING_KIB, Limits, SLOW_APPLYING_KIB},
};

/// The limit on a response and on a watch event. etcd stores no object that comes near it.
pub const MAX_RESPONSE_BYTES: usize = 8 << 20;
/// A response that outgrows one of these sizes needs a permit for the next, or for the limit.
const RESPONSE_SIZES: [usize; 3] = [64 << 10, 512 << 10, 2 << 20];
const SMALL_OBJECT_BYTES: usize = 16 << 10;

/// A parsed map takes about 600 bytes and any other value 32, however few they take as text.
const MAX_MAPS: usize = 150_000;
const MAX_VALUES: usize = 1_000_000;

const APPLYING_SHARE_KIB: u32 = APPLYING_KIB / 8;

/// One target's share of each part.
pub struct BudgetShare {
    pub limits: &'static Limits,
    applying: Semaphore,
    slow_applying: Semaphore,
    responses: [Semaphore; 3],
    wide_connections: Semaphore,
}

/// Returns its bytes to the budget when it is dropped.
#[derive(Default)]
struct Reservation<'a> {
    permits: Vec<SemaphorePermit<'a>>,
    _revision: Option<OwnedSemaphorePermit>,
}

impl BudgetShare {
    pub fn new(limits: &'static Limits) -> Self {
        Self {
            limits,
            applying: Semaphore::new(APPLYING_SHARE_KIB as usize),
            slow_applying: Semaphore::new(SLOW_APPLYING_KIB / 2),
            responses: [4, 1, 1].map(Semaphore::new),
            wide_connections: Semaphore::new(1),
        }
    }

    /// Runs `apply` when there is room for an object of `bytes`.
    pub async fn run_apply<T>(&self, bytes: usize, revision: Digest, apply: impl Future<Output = T>) -> T {
        if bytes <= SMALL_OBJECT_BYTES {
            return apply.await;
        }
        let kib = u32::try_from(bytes >> 10).unwrap_or(u32::MAX).min(APPLYING_KIB / 2);
        let mut held = Some(Box::pin(self.reserve(kib, revision)).await);
        let become_slow = async {
            let permits = [
                self.slow_applying.acquire_many(kib).await,
                self.limits.slow_applying.acquire_many(kib).await,
            ];
            held.replace(Reservation { permits: permits.into_iter().flatten().collect(), _revision: None });
        };
        run_and_if_slow(apply, become_slow).await
    }

    /// One revision takes at most half, on however many targets.
    async fn reserve(&self, kib: u32, revision: Digest) -> Reservation<'_> {
        let share = self.applying.acquire_many(kib.min(APPLYING_SHARE_KIB)).await;
        let revision = self.limits.applying_by_revision.acquire(revision, kib).await;
        let permits = [share, self.limits.applying.acquire_many(kib).await].into_iter().flatten().collect();
        Reservation { permits, _revision: revision }
    }

    /// Nothing waits for this room, because a response arrives without it too.
    pub(super) fn try_reserve_wide_connection(&self) -> Option<[SemaphorePermit<'_>; 2]> {
        Some([self.wide_connections.try_acquire().ok()?, self.limits.wide_connections.try_acquire().ok()?])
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
        for (index, size) in RESPONSE_SIZES.iter().enumerate() {
            if (self.bytes.len()..length).contains(size) {
                for semaphore in [&self.share.responses[index], &self.share.limits.responses[index]] {
                    self.reservation.permits.extend(semaphore.acquire().await);
                }
            }
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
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
    use crate::task::Limits;

    #[test]
    fn a_target_that_holds_its_share_keeps_only_itself_waiting() {
        let [stalled, other] = [Limits::without_grace(); 2].map(BudgetShare::new);
        let large = vec![b' '; 1 << 20];
        let mut held = stalled.buffer();
        held.push(&large).now_or_never().unwrap().unwrap();
        assert!(stalled.buffer().push(&large).now_or_never().is_none());
        assert!(stalled.buffer().push(b"small").now_or_never().is_some());
        assert!(other.buffer().push(&large).now_or_never().is_some());
        let _wide = stalled.try_reserve_wide_connection().unwrap();
        assert!(
            stalled.try_reserve_wide_connection().is_none() && other.try_reserve_wide_connection().is_some()
        );
    }

    #[tokio::test(start_paused = true)]
    async fn large_applies_queue_by_target_and_by_revision_until_those_ahead_turn_out_to_hang() {
        let [hanging, other] = [Limits::without_grace(); 2].map(BudgetShare::new);
        let starts = |share: &BudgetShare, bytes, revision| {
            share.run_apply(bytes, Digest::of([revision]), async {}).now_or_never().is_some()
        };
        let mut hung =
            std::pin::pin!(hanging.run_apply(3 << 20, Digest::of(["a"]), std::future::pending::<()>()));
        assert!(hung.as_mut().now_or_never().is_none());
        assert!(!starts(&hanging, 100 << 10, "b") && starts(&hanging, 1 << 10, "b"));
        assert!(!starts(&other, 3 << 20, "a") && starts(&other, 3 << 20, "b"));

        tokio::time::timeout(std::time::Duration::from_secs(2), hung.as_mut()).await.unwrap_err();
        assert!(starts(&hanging, 100 << 10, "b") && starts(&other, 3 << 20, "a"));
    }

    #[test]
    fn a_short_text_that_would_parse_into_a_huge_tree_is_refused() {
        let share = BudgetShare::new(Limits::without_grace());
        let mut buffer = share.buffer();
        buffer.push(r#"{"":0},"#.repeat(200_000).as_bytes()).now_or_never().unwrap().unwrap();
        assert!(matches!(buffer.json(), Err(Error::TooLarge(_))));
    }
}
