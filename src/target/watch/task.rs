//! The task behind a watch: list, follow the changes, and start over after a failure.

use std::{
    convert::Infallible,
    ops::ControlFlow,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

use super::cache::{Name, ObjectCache, Phase, Shared, WatchScope, WatchState};
use crate::{
    object::{Live, MANAGED_LABEL},
    target::{
        collection::{Collection, WatchEvent},
        discovery::group_of,
        error::Error,
        kind::ServedKind,
        objects::escape,
        observed::Observed,
        transport::Transport,
    },
    task::{Backoff, RetryPolicy},
};

/// A watch that has run for this long starts its backoff over.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// A server that ends each watch at once is not asked more often than this.
const MIN_WATCH_INTERVAL: Duration = Duration::from_millis(250);
const DELETED_JOBS_KEPT: Duration = Duration::from_mins(10);
const MAX_DELETED_JOBS: usize = 10_000;

pub(super) struct WatchTask {
    pub transport: Arc<Transport>,
    pub served: Arc<ServedKind>,
    pub scope: WatchScope,
    pub shared: Arc<Shared>,
    pub cached_bytes: Arc<AtomicUsize>,
}

impl WatchTask {
    pub async fn run(self) {
        let mut backoff = Backoff::default();
        loop {
            let started = Instant::now();
            let Err(error) = self.follow().await;
            if started.elapsed() > STABLE_AFTER {
                backoff = Backoff::default();
            }
            tracing::debug!(kind = self.served.gvk.kind, %error, "watch failed");
            // The resource version has expired, and the list that follows at once brings the cache up to date.
            if error.code() == Some(410) && !backoff.has_failed() {
                backoff.next_try(RetryPolicy::Fast);
                continue;
            }
            if error.is_connection_trouble() {
                self.transport.report_trouble();
            }
            self.transport.note_if_oversized(&format!("watching {}", self.served.plural), &error);
            let is_lasting = matches!(error, Error::TooLarge(_)) || matches!(error.code(), Some(403 | 405));
            self.mark_failed(is_lasting);
            if let Error::Throttled(pause) = error {
                tokio::time::sleep(pause).await;
            }
            backoff.wait(if is_lasting { RetryPolicy::Slow } else { RetryPolicy::Fast }).await;
        }
    }

    async fn follow(&self) -> Result<Infallible, Error> {
        let collection = self.collection();
        let mut version = Box::pin(self.list(&collection)).await?;
        let mut last_failure = None::<Instant>;
        loop {
            let started = Instant::now();
            match self.transport.watch(&collection, &mut version, |event| self.record(&event)).await {
                Ok(()) => sleep_until(started + MIN_WATCH_INTERVAL).await,
                // A broken stream resumes where it was. If that fails too, the cache may be stale.
                Err(Error::Unreachable(_)) if last_failure.is_none_or(|at| at.elapsed() > STABLE_AFTER) => {
                    last_failure = Some(Instant::now());
                    self.transport.report_trouble();
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn list(&self, collection: &Collection) -> Result<String, Error> {
        let mut listed = ObjectCache::new(self.cached_bytes.clone(), self.transport.budget.limits);
        let insert = |object: Live| {
            listed.insert(self.name_of(&object), self.observe(&object)).map(ControlFlow::Continue)
        };
        let version = self.transport.list(collection, insert).await?;
        let mut state = self.shared.state.lock();
        state.phase = Phase::Running;
        state.objects = Some(listed);
        state.resource_version.clone_from(&version);
        drop(state);
        self.shared.changes.notify_all();
        Ok(version)
    }

    fn record(&self, event: &WatchEvent) -> Result<(), Error> {
        let (WatchEvent::Changed(object) | WatchEvent::Deleted(object)) = event;
        let name = self.name_of(object);
        let observed = matches!(event, WatchEvent::Changed(_)).then(|| self.observe(object));
        let mut state = self.shared.state.lock();
        object.resource_version().clone_into(&mut state.resource_version);
        let Some(objects) = &mut state.objects else { return Ok(()) };
        let is_selectable = |observed: Option<&Observed>| observed.is_some_and(|observed| !observed.deleting);
        let changes_selection = is_selectable(objects.get(&name)) != is_selectable(observed.as_ref());
        match observed {
            Some(observed) => objects.insert(name.clone(), observed)?,
            None => self.record_deletion(objects.remove(&name), &mut state),
        }
        drop(state);
        match self.scope {
            WatchScope::Selected(_) if changes_selection => self.shared.changes.notify(&Name::default()),
            WatchScope::Selected(_) => {}
            _ => self.shared.changes.notify(&name),
        }
        Ok(())
    }

    fn record_deletion(&self, last: Option<Observed>, state: &mut WatchState) {
        let Some(last) = last.filter(|_| self.served.gvk.kind == "Job") else { return };
        state.deleted_jobs.retain(|_, (_, at)| at.elapsed() < DELETED_JOBS_KEPT);
        if state.deleted_jobs.len() < MAX_DELETED_JOBS {
            state.deleted_jobs.insert(last.uid.clone(), (last, Instant::now()));
        }
    }

    fn mark_failed(&self, is_lasting: bool) {
        let mut state = self.shared.state.lock();
        state.is_refused = is_lasting;
        state.objects = None;
        let was_failed = std::mem::replace(&mut state.phase, Phase::Failed) == Phase::Failed;
        drop(state);
        if !was_failed {
            self.shared.changes.notify_all();
        }
    }

    fn collection(&self) -> Collection {
        let named = |name: &str| {
            let name = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
            format!("fieldSelector=metadata.name%3D{}&", escape(&name))
        };
        let (namespace, query) = match &self.scope {
            WatchScope::Managed(namespace) => {
                (namespace.as_deref(), format!("labelSelector={}&", escape(MANAGED_LABEL)))
            }
            WatchScope::One(id) => (Some(id.namespace.as_str()), named(&id.name)),
            WatchScope::Named(name) => (None, named(name)),
            WatchScope::Namespace(namespace) => (Some(namespace.as_str()), String::new()),
            WatchScope::Selected(selector) => (None, format!("labelSelector={}&", escape(selector))),
            WatchScope::Names | WatchScope::Groups => (None, String::new()),
        };
        Collection {
            path: self
                .served
                .collection_path(namespace.filter(|_| self.served.namespaced).unwrap_or_default()),
            query,
            metadata_only: matches!(
                self.scope,
                WatchScope::Names | WatchScope::Groups | WatchScope::Selected(_)
            ),
        }
    }

    fn name_of(&self, object: &Live) -> Name {
        let name = if self.scope == WatchScope::Groups { group_of(object.name()) } else { object.name() };
        (object.namespace().into(), name.into())
    }

    fn observe(&self, object: &Live) -> Observed {
        Observed::of(&self.served.gvk.group, &self.served.gvk.kind, object)
    }
}
