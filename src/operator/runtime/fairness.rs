//! Shares the requests to the management cluster, so that one manifest's thousands hold up no other manifest.
//!
//! Each task belongs to a flow. A flow's first request takes a slot that no flow can have two of.

use std::sync::Arc;

use super::store::StoredKind;
use crate::{
    api::Key,
    target::{Flow, RequestSlots},
    task::WeakMap,
};

tokio::task_local! {
    static CURRENT: (Arc<RequestSlots>, Arc<Flow>);
}

#[derive(Default)]
pub struct Flows {
    slots: Arc<RequestSlots>,
    by_name: WeakMap<(&'static str, Key), Flow>,
}

impl Flows {
    /// Runs the task of a resource in that resource's flow.
    pub fn scope<K: StoredKind, F: Future>(
        &self,
        resource: &K,
        task: F,
    ) -> impl Future<Output = F::Output> + use<K, F> {
        let flow = self.by_name.get_or_insert_with((K::NAME, resource.flow()), Flow::default);
        CURRENT.scope((self.slots.clone(), flow), task)
    }
}

/// Makes the request when it is the turn of this task's flow. It is not even built before, because thousands may wait.
pub async fn in_turn<F: Future>(request: impl FnOnce() -> F) -> F::Output {
    let current = CURRENT.try_with(Clone::clone).ok();
    let _slot = match &current {
        Some((slots, flow)) => Some(Box::pin(slots.acquire(flow)).await),
        None => None,
    };
    Box::pin(request()).await
}
