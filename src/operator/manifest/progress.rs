//! Holds back a status that only tells of progress, because most work is over sooner than anybody could read it.
//!
//! To write a status, the API server processes the whole manifest, however large it is.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    api::{APPLIED, Condition, ManagedManifestStatus, READY, Reason, STALLED},
    task::Alarm,
};

const DELAY: Duration = Duration::from_secs(2);
/// From this many targets on, the first status is written at once, because one more write hardly counts.
const MANY_TARGETS: u32 = 10;

/// When the status that is being held back is to be written.
#[derive(Default)]
pub struct ProgressDelay(Option<Instant>);

impl ProgressDelay {
    /// `None` if `new` is to be written now. Otherwise `alarm` is set too.
    pub fn held_until(
        &mut self,
        stored: Option<&ManagedManifestStatus>,
        new: &ManagedManifestStatus,
        alarm: &Alarm,
    ) -> Option<Instant> {
        let may_wait = stored.is_some_and(|stored| stored != new && is_only_progress(stored, new));
        let is_due = !may_wait || alarm.is_due_or_set(*self.0.get_or_insert_with(|| Instant::now() + DELAY));
        if is_due {
            self.0 = None;
        }
        self.0
    }
}

/// Whether `new` takes back nothing that `stored` claims, and has nothing that a tool may be waiting for or that a
/// restart must not lose.
fn is_only_progress(stored: &ManagedManifestStatus, new: &ManagedManifestStatus) -> bool {
    let is_under_way = |status: &ManagedManifestStatus| {
        let holds = |kind| Condition::find(&status.conditions, kind).is_some_and(Condition::holds);
        ![READY, APPLIED, STALLED].into_iter().any(holds)
    };
    let counts = |status: &ManagedManifestStatus| status.targets.unwrap_or_default();
    let may_follow = if stored.conditions.is_empty() {
        counts(new).total < MANY_TARGETS
    } else {
        stored.revision == new.revision
    };
    Condition::find(&new.conditions, READY).and_then(Condition::reason) == Some(Reason::Progressing)
        && is_under_way(stored)
        && is_under_way(new)
        && may_follow
        && counts(new).ready >= counts(stored).ready
        && counts(new).applied >= counts(stored).applied
        && stored.rollout == new.rollout
        && stored.dependencies == new.dependencies
        && stored.departures == new.departures
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;
    use crate::api::{Blocker, Readiness, TargetCounts};

    fn status(reason: Reason, ready: u32) -> ManagedManifestStatus {
        let readiness = match reason {
            Reason::Ready => Readiness { applied: true, ready: Ok(String::new()) },
            Reason::InvalidManifest => Blocker::invalid("").into(),
            reason => Readiness { applied: ready == 3, ready: Err(Blocker::new(reason, "")) },
        };
        ManagedManifestStatus {
            conditions: readiness.conditions(&[], 1, Timestamp::UNIX_EPOCH),
            targets: Some(TargetCounts { total: 3, applied: ready, ready }),
            ..ManagedManifestStatus::default()
        }
    }

    #[test]
    fn only_progress_waits_and_nothing_that_has_become_untrue_stands() {
        let progress = status(Reason::Progressing, 1);
        let other_revision = ManagedManifestStatus { revision: Some("other".to_owned()), ..progress.clone() };
        let targets = Some(TargetCounts { total: 300, applied: 0, ready: 0 });
        let for_fleet = ManagedManifestStatus { targets, ..progress.clone() };
        for (stored, new, may_wait) in [
            (ManagedManifestStatus::default(), &for_fleet, false),
            (ManagedManifestStatus::default(), &other_revision, true),
            (status(Reason::WaitingForTarget, 0), &progress, true),
            (status(Reason::Progressing, 0), &progress, true),
            (status(Reason::Progressing, 0), &other_revision, false),
            (status(Reason::Progressing, 2), &progress, false),
            (status(Reason::Ready, 1), &progress, false),
            (status(Reason::InvalidManifest, 0), &progress, false),
            (progress.clone(), &status(Reason::Progressing, 3), false),
            (progress.clone(), &status(Reason::Ready, 3), false),
            (progress.clone(), &status(Reason::WaitingForKind, 1), false),
        ] {
            assert_eq!(is_only_progress(&stored, new), may_wait, "from {stored:?} to {new:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn progress_that_goes_on_is_written_every_two_seconds() {
        let (mut delay, stored) = (ProgressDelay::default(), status(Reason::Progressing, 0));
        for _ in 0..2 {
            let (alarm, started) = (Alarm::default(), Instant::now());
            assert!(delay.held_until(Some(&stored), &status(Reason::Progressing, 1), &alarm).is_some());
            alarm.expired().await;
            assert_eq!(started.elapsed(), DELAY);
            assert_eq!(
                delay.held_until(Some(&stored), &status(Reason::Progressing, 2), &Alarm::default()),
                None
            );
        }
    }
}
