//! One task for each resource, from its creation to its end.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::store::{LifecycleEvents, Store, StoredKind};
use crate::{
    api::Key,
    delivery::Error,
    operator::context::Context,
    task::{Alarm, Backoff, RetryPolicy, Waker},
};

/// Looks after one resource. What it remembers is only ever a shortcut: a new one, after a restart,
/// comes to the same decisions.
pub trait Reconcile: Send + 'static {
    type Resource: StoredKind;

    fn store(context: &Context) -> &Store<Self::Resource>;

    fn new(context: Arc<Context>, resource: &Arc<Self::Resource>, waker: Waker) -> Self;

    /// One reconcile. The next comes when the waker fires or the alarm expires.
    fn reconcile(
        &mut self,
        resource: Arc<Self::Resource>,
        alarm: &Alarm,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// The pause that it takes after a reconcile, whatever wakes it meanwhile.
    fn pause(&mut self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

pub async fn run<R: Reconcile>(context: Arc<Context>, mut lifecycle: LifecycleEvents) {
    let mut tasks = HashMap::<Key, AbortOnDropHandle<()>>::new();
    while let Some(key) = lifecycle.recv().await {
        // What the old task published is withdrawn before a new one starts.
        if let Some(old) = tasks.remove(&key) {
            old.abort();
            old.await.ok();
        }
        if let Some(resource) = R::store(&context).peek(&key) {
            let span = tracing::error_span!("reconcile", kind = R::Resource::NAME, resource = %key);
            let task = tokio::spawn(
                context.flows.scope(&*resource, run_one::<R>(context.clone(), key.clone())).instrument(span),
            );
            tasks.insert(key, AbortOnDropHandle::new(task));
        }
    }
}

async fn run_one<R: Reconcile>(context: Arc<Context>, key: Key) {
    let waker = Waker::default();
    let mut state = None;
    let mut backoff = Backoff::default();
    loop {
        waker.reset();
        if !context.fleet.is_served(&key.namespace, &waker) {
            state = None;
            waker.woken().await;
            continue;
        }
        let Some(resource) = R::store(&context).get(&key, &waker) else { return };
        let reconciler = state.get_or_insert_with(|| R::new(context.clone(), &resource, waker.clone()));
        let alarm = Alarm::default();
        let started = Instant::now();
        // Boxed, so that an idle task holds no memory for a reconcile.
        let outcome = AssertUnwindSafe(Box::pin(reconciler.reconcile(resource, &alarm))).catch_unwind().await;
        let failed = match &outcome {
            Ok(Ok(())) => false,
            Ok(Err(error)) if error.is_outdated() => {
                tracing::debug!(%error, "the resource changed meanwhile");
                false
            }
            Ok(Err(error)) => {
                tracing::warn!(%error, "will try again");
                true
            }
            Err(_) => {
                tracing::error!("the reconcile panicked, which is a bug; starting over");
                state = None;
                true
            }
        };
        context.metrics.observe_reconcile(R::Resource::NAME, started.elapsed(), failed);
        if matches!(outcome, Ok(Ok(()))) {
            backoff = Backoff::default();
        } else {
            let retry = backoff.next_try(RetryPolicy::Fast);
            alarm.set(retry);
            // A server in trouble is not asked again at every wake-up.
            if failed {
                tokio::time::sleep_until(retry).await;
            }
        }
        drop(outcome);
        if let Some(reconciler) = &mut state {
            reconciler.pause().await;
        }
        tokio::select! {
            () = waker.woken() => {}
            () = alarm.expired() => {}
        }
        // A reconcile may not have had to wait for anything, and others need the thread too.
        tokio::task::yield_now().await;
    }
}
