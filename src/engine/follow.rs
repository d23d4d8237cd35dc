//! Reads and watches objects, or else polls them, and remembers what came of that until one of them changes.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use tokio::time::Instant;

use super::{kinds::KindResolver, retry::Retries, session::Session};
use crate::{
    object::{Live, ObjectId},
    target::{self, ServedKind, Watch, WatchScope},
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

    pub fn is_for(&self, session: &Session) -> bool {
        self.session.is_same(session)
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

        match self.get(&kind, &id).await {
            Ok(Some(live)) => Ok(Found { kind, id, live }),
            Ok(None) => Err(format!("{id}: not found")),
            Err(error) => Err(format!("{id}: {}", error.describe(id.is_secret()))),
        }
    }

    pub async fn get(
        &mut self,
        kind: &Arc<ServedKind>,
        id: &ObjectId,
    ) -> Result<Option<Live>, target::Error> {
        let watch = self.session.watch(kind, WatchScope::One(id.clone()));
        watch.subscribe(&id.namespace, &id.name, &self.changed);
        let live = self.session.object(kind, id).get().await;
        self.hold(watch, live)
    }

    /// The names of the namespaces that match a label selector.
    pub async fn namespaces(&mut self, query: &str) -> Result<Vec<String>, target::Error> {
        let watch =
            self.session.watch(&ServedKind::of::<Namespace>(), WatchScope::Selected(query.to_owned()));
        watch.subscribe_to_all(&self.changed);
        let names = self.session.cluster().namespaces(query).await;
        self.hold(watch, names)
    }

    /// The watch only wakes us, because it keeps no content. If it or the read beside it has failed, this polls.
    fn hold<V>(&mut self, watch: Arc<Watch>, read: Result<V, target::Error>) -> Result<V, target::Error> {
        if (read.is_err() || watch.has_failed()) && !self.session.is_dry_run() {
            self.retry_soon();
        }
        self.watches.push(watch);
        read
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
