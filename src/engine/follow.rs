//! Reads objects by name, and remembers what came of that until one of them changes.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{kinds::KindResolver, retry::Retries, session::Session};
use crate::{
    object::{Live, ObjectId},
    target::{ServedKind, Watch, WatchScope},
    task::{Alarm, Waker},
};

/// How soon an object is read again when a request has failed, or when it cannot be watched.
pub const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// Dropping it ends the watches.
pub struct Follower<T> {
    pub session: Session,
    /// Fires when one of the objects that were read changes.
    changed: Waker,
    kinds: KindResolver,
    retries: Retries,
    watches: Vec<Arc<Watch>>,
    /// Those of the last round are held until this one has asked for its own, so that none starts over.
    old_watches: Vec<Arc<Watch>>,
    /// When this round has to be repeated if nothing changes.
    retry: Alarm,
    last: Option<(T, Option<Instant>)>,
}

pub struct Found {
    pub kind: Arc<ServedKind>,
    /// Without a namespace, if its kind has none.
    pub id: ObjectId,
    pub live: Live,
}

impl<T: Clone> Follower<T> {
    pub fn new(session: Session, waker: &Waker) -> Self {
        Self {
            session,
            changed: waker.child(),
            kinds: KindResolver::default(),
            retries: Retries::default(),
            watches: Vec::new(),
            old_watches: Vec::new(),
            retry: Alarm::default(),
            last: None,
        }
    }

    /// The result of the last round, unless another is due.
    pub fn current(&self, alarm: &Alarm) -> Option<T> {
        let (result, retry_at) = self.last.as_ref()?;
        (!self.changed.has_fired() && retry_at.is_none_or(|at| !alarm.is_due_or_set(at)))
            .then(|| result.clone())
    }

    pub fn start_round(&mut self) {
        self.last = None;
        self.changed.reset();
        self.retries.start_round();
        self.old_watches.append(&mut self.watches);
    }

    /// The error names the object, and says why it is not at hand.
    pub async fn read(&mut self, id: &ObjectId, version: &str) -> Result<Found, String> {
        let retrier = self.retries.retrier(&self.session, &self.changed, &self.retry);
        let kind = self.kinds.resolve(&id.at_version(version), &self.session, retrier).await;
        let kind = kind.map_err(|blocker| format!("{}: {}", id.scoped(false), blocker.message))?;
        let id = id.scoped(kind.namespaced);

        // The watch only wakes us. The object is read, because the watch does not keep its content.
        let watch = self.watches.push_mut(self.session.watch(&kind, WatchScope::One(id.clone())));
        watch.subscribe(&id.namespace, &id.name, &self.changed);
        let live = self.session.object(&kind, &id).get().await;
        if live.is_err() || watch.has_failed() {
            self.retry_soon();
        }
        match live {
            Ok(Some(live)) => Ok(Found { kind, id, live }),
            Ok(None) => Err(format!("{id}: not found")),
            Err(error) => Err(format!("{id}: {}", error.describe(id.is_secret()))),
        }
    }

    /// For a result that may change although no object does.
    pub fn retry_soon(&self) {
        self.retry.set(Instant::now() + RETRY_INTERVAL);
    }

    pub fn finish_round(&mut self, result: T, alarm: &Alarm) -> T {
        self.old_watches.clear();
        let retry_at = std::mem::take(&mut self.retry).earliest().inspect(|at| alarm.set(*at));
        self.last = Some((result.clone(), retry_at));
        result
    }
}
