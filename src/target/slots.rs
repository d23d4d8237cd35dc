//! Shares the requests to one target fairly among its Deliveries.
//!
//! The slots are in two groups. A Delivery may hold one slot of the first group, so its one edit or repair
//! never queues behind another Delivery's many requests. A request that hangs, as it does on a dead
//! webhook, gives its slot up after a while and goes on among the slow ones.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Semaphore, SemaphorePermit};

const FIRST_SLOTS: usize = 8;
/// With its first slot, one Delivery can have 16 requests in flight.
const SHARED_SLOTS: usize = 15;
/// For each of the two groups.
const SLOW_SLOTS: usize = 128;
const SLOW_AFTER: Duration = Duration::from_secs(1);

/// The requests of one Delivery, as in the API server's own priority and fairness.
#[derive(Clone)]
pub struct Flow(Arc<Semaphore>);

impl Default for Flow {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(1)))
    }
}

pub struct RequestSlots {
    first: Group,
    shared: Group,
}

struct Group {
    quick: Semaphore,
    slow: Semaphore,
}

impl Default for RequestSlots {
    fn default() -> Self {
        let group = |slots| Group { quick: Semaphore::new(slots), slow: Semaphore::new(SLOW_SLOTS) };
        Self { first: group(FIRST_SLOTS), shared: group(SHARED_SLOTS) }
    }
}

impl RequestSlots {
    pub async fn acquire<'a>(&'a self, flow: &'a Flow) -> RequestSlot<'a> {
        let first = async { (flow.0.acquire().await.ok(), self.first.quick.acquire().await.ok()) };
        tokio::select! {
            biased;
            (flow, permit) = first => RequestSlot { permit, slow: Some(&self.first.slow), _flow: flow },
            permit = self.shared.quick.acquire() => RequestSlot { permit: permit.ok(), slow: Some(&self.shared.slow), _flow: None },
        }
    }
}

pub struct RequestSlot<'a> {
    permit: Option<SemaphorePermit<'a>>,
    /// `None` once the request is among the slow ones.
    slow: Option<&'a Semaphore>,
    _flow: Option<SemaphorePermit<'a>>,
}

impl RequestSlot<'_> {
    pub async fn run<T>(&mut self, request: impl Future<Output = T>) -> T {
        let Some(slow) = self.slow else { return request.await };
        let become_slow = async {
            self.permit = slow.acquire().await.ok();
            self.slow = None;
        };
        run_and_if_slow(request, become_slow).await
    }
}

/// Runs `work`. If that takes long, `when_slow` runs beside it.
pub(super) async fn run_and_if_slow<T>(
    work: impl Future<Output = T>,
    when_slow: impl Future<Output = ()>,
) -> T {
    let if_slow = async {
        tokio::time::sleep(SLOW_AFTER).await;
        when_slow.await;
        std::future::pending().await
    };
    tokio::select! {
        result = work => result,
        never = if_slow => never,
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    /// Starts `count` requests of one flow that each take `duration`.
    fn start(slots: &Arc<RequestSlots>, count: usize, duration: Duration) -> Flow {
        let flow = Flow::default();
        for _ in 0..count {
            let (slots, flow) = (slots.clone(), flow.clone());
            tokio::spawn(async move { slots.acquire(&flow).await.run(sleep(duration)).await });
        }
        flow
    }

    async fn wait_for_a_slot(slots: &RequestSlots, flow: &Flow) -> Duration {
        let started = Instant::now();
        slots.acquire(flow).await;
        started.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn one_request_does_not_queue_behind_the_thousands_of_other_flows() {
        let slots = Arc::default();
        for _ in 0..3 {
            start(&slots, 1000, Duration::from_millis(100));
        }
        sleep(Duration::from_millis(10)).await;
        assert_eq!(wait_for_a_slot(&slots, &Flow::default()).await, Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn hanging_requests_give_their_slots_up_even_to_their_own_flow() {
        let slots = Arc::default();
        let flows: Vec<_> = (0..3).map(|_| start(&slots, 16, Duration::from_secs(30))).collect();
        sleep(SLOW_AFTER * 4).await;
        assert_eq!(wait_for_a_slot(&slots, &flows[0]).await, Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn a_hundred_flows_that_hang_leave_room_for_another() {
        let slots = Arc::default();
        for _ in 0..100 {
            start(&slots, 16, Duration::from_mins(1));
        }
        sleep(SLOW_AFTER * 20).await;
        assert_eq!(wait_for_a_slot(&slots, &Flow::default()).await, Duration::ZERO);
    }
}
