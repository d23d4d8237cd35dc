//! What the operator holds for one Delivery, and how it turns what has happened into events and metrics.

use std::{sync::Arc, time::Duration};

use super::{deletion::LeaveReason, finished_jobs, record::StatusRecord};
use crate::{
    api::{ClusterTarget, Delivery, Key, ManagedManifest, Reason, counted, some_of},
    delivery::{Error, Record, ResolvedManifest, State},
    engine::{Report, Summary},
    operator::{context::Context, telemetry::metrics::Operation},
    target::Flow,
    task::{RateLimit, Waker},
};

/// Keeps a fight with another controller from flooding the management cluster with events.
struct RepairEvents {
    limit: RateLimit,
    unreported: usize,
}

impl Default for RepairEvents {
    fn default() -> Self {
        Self { limit: RateLimit::new(Duration::from_mins(1), 5), unreported: 0 }
    }
}

impl RepairEvents {
    /// The message of the event about these repairs, unless there have been too many events.
    fn message(&mut self, repairs: Vec<String>) -> Option<String> {
        if !self.limit.is_ready() {
            self.unreported += repairs.len();
            return None;
        }
        self.limit.count();
        let message = format!("repaired {}", some_of(repairs));
        Some(match std::mem::take(&mut self.unreported) {
            0 => message,
            count => format!("{message}; {} had no event", counted(count, "earlier repair")),
        })
    }
}

pub struct Worker {
    pub context: Arc<Context>,
    pub waker: Waker,
    /// Fires when something changes that decides which objects are wanted.
    pub goal_changed: Waker,
    pub record: StatusRecord,
    pub state: State,
    pub flow: Flow,
    repair_events: RepairEvents,
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.context.checked.remove(&Key::of(&**self.record.delivery()));
    }
}

impl Worker {
    pub fn new(context: Arc<Context>, delivery: &Arc<Delivery>, waker: Waker) -> Self {
        let goal_changed = waker.child();
        let state = State::new(
            &context.shared,
            delivery,
            &finished_jobs::initial_status(delivery),
            &waker,
            &goal_changed,
        );
        let record = StatusRecord::open(context.clone(), delivery.clone(), waker.clone());
        Self {
            context,
            waker,
            goal_changed,
            record,
            state,
            flow: Flow::default(),
            repair_events: RepairEvents::default(),
        }
    }

    pub fn follow(&mut self, resolved: &ResolvedManifest, target: Option<&ClusterTarget>, is_selected: bool) {
        self.record.follow(resolved);
        self.state.follow(resolved, target, is_selected, self.record.delivery());
    }

    /// Without a report, the stored status stays as it is.
    pub async fn save(&mut self, report: Option<Report>) -> Result<(), Error> {
        let Some(report) = report else { return Ok(()) };
        self.record.save(&self.state.progress, self.state.engine.inventory(), report).await
    }

    pub(super) fn publish_changes(&mut self, manifest: &ManagedManifest) {
        let metrics = &self.context.metrics;
        let publish = |reason, message: String| {
            let target = &self.record.delivery().spec.target_name;
            self.context.events.publish(manifest, reason, &format!("target {target}: {message}"));
        };
        self.state.work.notices.drain(..).for_each(|(reason, message)| publish(reason, message));
        let summary = Summary::of(std::mem::take(&mut self.state.work.changes));
        let counts = [
            (Operation::Applied, summary.applied),
            (Operation::Repaired, summary.repaired),
            (Operation::Deleted, summary.deleted),
            (Operation::Kept, summary.kept),
        ];
        for (operation, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
            metrics.count_objects(operation, count);
        }
        if !summary.drifts.is_empty()
            && let Some(message) = self.repair_events.message(summary.drifts)
        {
            publish(Reason::Repaired, message);
        }
        summary.notices.into_iter().for_each(|(reason, message)| publish(reason, message));
    }

    /// Forgets all objects without touching them, and records which ones stay on the target.
    pub(super) fn forget_objects(&mut self, manifest: Option<&ManagedManifest>, cause: &LeaveReason) {
        let (left, release) = self.state.forget();
        if left.is_empty() {
            if let Some(manifest) = manifest
                .filter(|_| cause.is_failure() && release.is_some_and(|release| release.is_being_deleted()))
            {
                let target = &self.record.delivery().spec.target_name;
                let message =
                    format!("target {target}: the post-delete hooks have not finished, because {cause}");
                self.context.events.publish(manifest, Reason::Abandoned, &message);
            }
            return;
        }
        let (reason, operation) = if cause.is_failure() {
            (Reason::Abandoned, Operation::Abandoned)
        } else {
            (Reason::Kept, Operation::Kept)
        };
        self.context.metrics.count_objects(operation, left.len());
        let delivery = self.record.delivery();
        let target = delivery.spec.target_name.as_str();
        let count = counted(left.len(), "object");
        let message = format!("target {target}: left {count} there: {}; because {cause}", some_of(&left));
        match manifest {
            Some(manifest) => self.context.events.publish(manifest, reason, &message),
            None => self.context.events.publish(&**delivery, reason, &message),
        }
        // An event has room for a few names only.
        let objects: Vec<_> = left.iter().map(ToString::to_string).collect();
        tracing::info!(target, ?objects, "left on the target");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn repairs_beyond_the_limit_are_counted_in_the_next_event() {
        let mut events = RepairEvents::default();
        let mut repair = || events.message(vec!["a".to_owned()]);
        assert_eq!((0..8).filter_map(|_| repair()).collect::<Vec<_>>(), ["repaired a"; 5]);
        tokio::time::sleep(Duration::from_mins(1)).await;
        assert_eq!(repair().unwrap(), "repaired a; 3 earlier repairs had no event");
        assert_eq!(repair(), None);
    }
}
