//! `waitFor`: somebody else's objects that must exist and be healthy before a revision is applied.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Applier, Session, health, kinds::KindResolver, retry::Retries};
use crate::{
    api::{Blocker, Reason},
    cluster::{Watch, WatchScope},
    object::ObjectId,
    render::{self, Revision},
    task::{Alarm, Waker},
};

/// How soon an object is read again when a request has failed, or when it cannot be watched.
pub const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// One revision's wait on one cluster. Dropping it ends the watches.
pub struct WaitFor {
    session: Session,
    revision: Arc<Revision>,
    applier: Arc<Applier>,
    /// Fires when one of the objects that were read changes.
    changed: Waker,
    kinds: KindResolver,
    retries: Retries,
    watches: Vec<Arc<Watch>>,
    /// What the last check was waiting for, and when to check again if nothing changes.
    last: Option<(Blocker, Option<Instant>)>,
}

impl WaitFor {
    pub(super) fn new(session: Session, revision: Arc<Revision>, applier: Arc<Applier>) -> Self {
        Self {
            session,
            revision,
            changed: applier.waker.child(),
            applier,
            kinds: KindResolver::default(),
            retries: Retries::default(),
            watches: Vec::new(),
            last: None,
        }
    }

    pub fn is_for(&self, session: &Session, revision: &Arc<Revision>) -> bool {
        self.session.is_same(session) && Arc::ptr_eq(&self.revision, revision)
    }

    /// Sends no request while nothing has changed since the last check.
    pub async fn check(&mut self, alarm: &Alarm) -> Result<(), Blocker> {
        if let Some((blocker, retry_at)) = &self.last
            && !self.changed.has_fired()
            && retry_at.is_none_or(|at| !alarm.is_due_or_set(at))
        {
            return Err(blocker.clone());
        }
        self.last = None;
        self.changed.reset();
        self.retries.start_round();
        // The old watches are held until the new ones have been asked for, so that none starts over.
        let _old_watches = std::mem::take(&mut self.watches);
        let retry = Alarm::default();
        for (id, version) in render::awaited(&self.revision.spec)? {
            if let Err(blocker) = self.check_object(&id, &version, &retry).await {
                let retry_at = retry.earliest().inspect(|at| alarm.set(*at));
                self.last = Some((blocker.clone(), retry_at));
                return Err(blocker);
            }
        }
        Ok(())
    }

    async fn check_object(&mut self, id: &ObjectId, version: &str, alarm: &Alarm) -> Result<(), Blocker> {
        let waiting = |id: &ObjectId, state: &str| Blocker::new(Reason::WaitingForObject, state).within(id);
        let retrier = self.retries.retrier(&self.session, &self.changed, alarm);
        let kind = self.kinds.resolve(&id.at_version(version), &self.session, retrier).await;
        let kind = kind.map_err(|blocker| waiting(&id.scoped(false), &blocker.message))?;
        let id = id.scoped(kind.namespaced);

        // The watch only wakes us. The object is read, because a health check may need all of it.
        let watch = self.watches.push_mut(self.session.watch(&kind, WatchScope::One(id.clone())));
        watch.subscribe(&id.namespace, &id.name, &self.changed);
        let api = self.session.object(&kind, &id);
        let status = match api.get().await {
            Ok(Some(live)) => {
                let sensitive = self.applier.is_sensitive(&id, &live);
                health::assess(api, self.revision.checks.get(&id), live, sensitive).await
            }
            Ok(None) => Ok(Err(Blocker::new(Reason::WaitingForObject, "not found"))),
            Err(error) => Err(error),
        };
        if status.as_ref().map_or(true, |status| health::needs_polling(&id, status)) || watch.has_failed() {
            alarm.set(Instant::now() + RETRY_INTERVAL);
        }
        let status = status.map_err(|error| waiting(&id, &error.describe(id.is_secret())))?;
        status.map_err(|blocker| waiting(&id, &blocker.message))
    }
}
