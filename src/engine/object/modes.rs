//! What differs for the modes `Patch`, `CreateOnly` and `Absent`: objects that somebody else creates or changes.

use tokio::time::Instant;

use super::{Decision, JobResult, ObjectJob, Purpose, state::ModeState};
use crate::{
    api::{Blocker, Reason},
    engine::{
        change_set::ChangeKind,
        claim::{self, Claim, Container},
        drift::RepairBackoff,
        retry::{Attempt, Failure},
    },
    health::Passed,
    object::{Live, Mode, Owner},
    target::{self, Cause, Observed, Propagation, WatchScope},
    task::{RetryPolicy, Waker},
};

impl ObjectJob {
    /// Such an object need not have our label, so the watch on our own objects may not show it.
    pub(super) fn watch_by_name(&mut self) {
        let (mode, kind) = (self.object.mode, &self.kind.served);
        self.state.mode.take_if(|state| state.mode != mode || state.kind != *kind);
        if mode == Mode::Apply {
            return;
        }
        let session = &self.context.session;
        let alone = || session.watch(kind, WatchScope::One(self.id.clone()));
        let state = self.state.mode.get_or_insert_with(|| {
            let shared = session
                .cluster()
                .watches
                .shared_scope(kind, &self.id)
                .map(|scope| session.watch(kind, scope));
            let watch = shared.clone().unwrap_or_else(alone);
            let since = Instant::now();
            Box::new(ModeState {
                mode,
                kind: kind.clone(),
                watch,
                shared,
                since,
                deletions: RepairBackoff::new(since),
            })
        });
        if state.shared.as_ref().is_some_and(|shared| shared.is_refused()) {
            state.watch = alone();
        }
        self.kind.watch = state.watch.clone();
    }

    /// `None` if the usual rules decide.
    pub(super) async fn decide_by_mode(
        &mut self,
        found: Option<&Observed>,
    ) -> Result<Option<Decision>, target::Error> {
        let status = match (self.object.mode, found) {
            (Mode::Patch, None) => {
                self.entry.forget_object();
                let blocker = Blocker::new(
                    Reason::WaitingForObject,
                    "not found; the mode Patch does not create objects",
                );
                self.report(ChangeKind::Blocked(blocker.clone()));
                Err(blocker)
            }
            (Mode::Patch, Some(found)) => {
                // Whatever the drift policy says, a new object has not been patched yet.
                if self.entry.uid.as_ref().is_some_and(|uid| *uid != found.uid) {
                    self.entry.forget_object();
                }
                return Ok(None);
            }
            (Mode::CreateOnly, Some(found)) if !found.deleting => {
                self.accept(found);
                self.status(found, false).await?
            }
            (Mode::Absent, None) => {
                self.entry.note_absent(self.object.digest);
                Ok(Passed::Healthy)
            }
            (Mode::Absent, Some(found)) => match self.deletion_delay(found) {
                Some(blocker) => Err(blocker),
                None => return Ok(Some(Decision::Apply(None, Purpose::Deliver))),
            },
            (Mode::Apply | Mode::CreateOnly, _) => return Ok(None),
        };
        Ok(Some(Decision::Settled(status)))
    }

    /// Takes an existing object as it is. It is ours to prune only if it has the label that we create it with.
    fn accept(&mut self, found: &Observed) {
        if self.entry.uid.as_ref() != Some(&found.uid) {
            self.entry.forget_object();
            self.entry.sent |= found.origin.is_some();
            self.entry.uid = Some(found.uid.clone());
            self.entry.origin = found.origin;
        }
        (self.entry.digest, self.entry.edit) = (Some(self.object.digest), None);
        self.note_job_outcome(found);
    }

    /// Why an object that should be absent is not deleted now.
    fn deletion_delay(&mut self, found: &Observed) -> Option<Blocker> {
        if found.deleting {
            return Some(Blocker::new(Reason::Progressing, "waiting for the object's deletion to finish"));
        }
        let state = self.state.mode.as_mut().filter(|_| !self.context.session.is_dry_run())?;
        // As before a prune, other manifests get the time to say that they want it.
        if !self.alarm.is_due_or_set(state.since + self.context.session.limits().grace) {
            return Some(Blocker::new(Reason::Progressing, "about to be deleted"));
        }
        self.alarm.set(state.deletions.pause_until(Instant::now())?);
        Some(Blocker::new(Reason::Drifted, "the object keeps being recreated, so it is deleted less often"))
    }

    /// Deletes an object that should be absent. The check that follows sees whether it is gone.
    pub(super) async fn delete(&mut self, attempt: Attempt) -> JobResult {
        let watch_reported = self.subscribe();
        match self.try_delete(&attempt.waker).await {
            Ok(left) => {
                self.retrier().succeeded(&attempt);
                self.remember(left.map(|live| self.observe(&live)), watch_reported);
                self.waker.wake();
                JobResult::Settled(Err(Blocker::new(Reason::Progressing, "being deleted")))
            }
            Err(failure) => self.fail(attempt, failure),
        }
    }

    /// Returns what has the object's name afterwards.
    async fn try_delete(&mut self, waker: &Waker) -> Result<Option<Live>, Failure> {
        let live = self.api().get().await.map_err(|error| self.failure(&error))?;
        let Some(live) = live else { return Ok(None) };
        if live.is_suspended() {
            return Err(Failure::suspended());
        }
        let applier = &self.context.applier;
        let others = live.owners().filter_map(Owner::whenready).filter(|other| *other != applier.manager);
        let managers = others.map(|other| applier.peers.manager_state(&other, &self.id, waker));
        let peers = applier.peers.interested_in(self.context.session.cluster(), &self.id, waker);
        let conflict = |cause: String| {
            Failure::new(
                Reason::Conflict,
                format!("the object has the mode Absent, but {cause}"),
                RetryPolicy::Slow,
            )
        };
        let container = Container::of(&self.id, &live).filter(|_| !live.is_deleting());
        if let Some(user) =
            container.and_then(|it| applier.peers.user_of(self.context.session.cluster(), &it, waker))
        {
            return Err(conflict(format!("deleting it would delete objects of ManagedManifest {user}")));
        }
        let later = |message: String| Failure::new(Reason::Progressing, message, RetryPolicy::Normal);
        match claim::claim_against_absence(&self.id, managers, peers) {
            Claim::Wanted(other) => return Err(conflict(format!("ManagedManifest {other} includes it"))),
            Claim::Held => return Err(conflict("another manifest includes it".to_owned())),
            Claim::Undecided(other) | Claim::Unrendered(other) => {
                return Err(later(format!("waiting until the operator has read ManagedManifest {other}")));
            }
            Claim::None if applier.goal_changed.has_fired() => {
                return Err(later("about to be deleted".to_owned()));
            }
            Claim::None if live.is_deleting() => return Ok(Some(live)),
            Claim::None => {}
        }
        match self.api().delete(&live, Propagation::Background).await {
            Ok(()) => {
                tracing::info!(object = %self.id, "deleted, because it should be absent");
                self.state.mode.iter_mut().for_each(|state| state.deletions.repaired(Instant::now()));
                self.report(ChangeKind::Pruned);
            }
            Err(error) if error.cause() == Cause::ObjectMissing => {}
            Err(error) => {
                let sensitive = self.entry.sensitive || applier.is_sensitive(&self.id, &live);
                return Err(Failure::of_request(&error, &self.id, &self.object.version, sensitive));
            }
        }
        self.api().get().await.map_err(|error| self.failure(&error))
    }
}
