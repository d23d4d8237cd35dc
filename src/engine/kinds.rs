//! Finds where kinds are served, and keeps asking for those that are not.

use std::{collections::HashMap, sync::Arc};

use compact_str::CompactString;

use super::{
    retry::{Failure, Retrier, Retry},
    session::Session,
};
use crate::{
    api::Blocker,
    object::{Desired, Gvk, Mode},
    target::{KindState, ServedKind, Watch},
};

/// The kinds that were not served when they were last asked for.
#[derive(Default)]
pub struct KindResolver(HashMap<Gvk, Retry>);

impl KindResolver {
    /// Whether [`Self::resolve`] would repeat its last answer.
    fn is_waiting(&self, gvk: &Gvk, retrier: Retrier<'_>) -> bool {
        self.0.get(gvk).is_some_and(|retry| retrier.pending(retry).is_some())
    }

    pub async fn resolve(
        &mut self,
        gvk: &Gvk,
        session: &Session,
        retrier: Retrier<'_>,
    ) -> Result<Arc<ServedKind>, Blocker> {
        if let Some(blocker) = self.0.get(gvk).and_then(|retry| retrier.pending(retry)) {
            return Err(blocker);
        }
        let attempt = retrier.begin(self.0.remove(gvk));
        let failure = match session.resolve(gvk).await {
            Ok(Some(kind)) => {
                retrier.succeeded(&attempt);
                return Ok(kind);
            }
            Ok(None) => Failure::not_served(gvk),
            Err(error) => Failure::of_discovery(&error, gvk),
        };
        let retry = retrier.failed(attempt, failure);
        let blocker = retry.blocker.clone();
        self.0.insert(gvk.clone(), retry);
        Err(blocker)
    }
}

/// A kind of the manifest, with the watch that shows its objects.
#[derive(Clone)]
pub struct WatchedKind {
    pub served: Arc<ServedKind>,
    pub watch: Arc<Watch>,
    /// A wider watch that has failed. It is held so that it is not started over and over.
    _failed_watch: Option<Arc<Watch>>,
}

impl PartialEq for WatchedKind {
    fn eq(&self, other: &Self) -> bool {
        self.served == other.served && Arc::ptr_eq(&self.watch, &other.watch)
    }
}

/// Each kind of a manifest, or why the cluster does not serve it.
pub type WatchedKinds = HashMap<Gvk, Result<WatchedKind, Blocker>>;

/// The kinds that a manifest uses.
#[derive(Default)]
pub struct ManifestKinds {
    /// Each with its namespace, if all objects of the kind are in one.
    used: Box<[(Gvk, Option<CompactString>)]>,
    resolver: KindResolver,
    /// The kinds of objects that should be absent, each with whether the cluster is known not to have it at all.
    gone: HashMap<Gvk, bool>,
}

impl ManifestKinds {
    /// How many of the kinds that are not served are known to be gone.
    pub fn gone_count(&self) -> usize {
        self.gone.values().filter(|is_gone| **is_gone).count()
    }

    pub fn is_gone(&self, gvk: &Gvk) -> bool {
        self.gone.get(gvk) == Some(&true)
    }

    pub fn of<'a>(objects: impl Iterator<Item = &'a Arc<Desired>> + Clone) -> Self {
        let mut used = HashMap::new();
        for object in objects.clone() {
            let namespace = used.entry(object.gvk()).or_insert_with(|| Some(object.id.namespace.clone()));
            namespace.take_if(|namespace| *namespace != object.id.namespace);
        }
        // In one of Kubernetes' own groups, a kind that the cluster lacks is far more likely a typo.
        let absent = objects.filter(|object| object.mode == Mode::Absent && object.id.is_custom());
        Self {
            used: used.into_iter().collect(),
            resolver: KindResolver::default(),
            gone: absent.map(|object| (object.gvk(), false)).collect(),
        }
    }

    pub async fn watch(&mut self, session: &Session, retrier: Retrier<'_>) -> WatchedKinds {
        let mut kinds = WatchedKinds::new();
        for (gvk, namespace) in &self.used {
            let is_asked = !self.resolver.is_waiting(gvk, retrier);
            let kind = self.resolver.resolve(gvk, session, retrier).await.map(|served| {
                let (watch, failed) =
                    session.watch_managed(&served, namespace.as_deref().filter(|_| served.namespaced));
                WatchedKind { served, watch, _failed_watch: failed }
            });
            if let Some(is_gone) = self.gone.get_mut(gvk).filter(|_| is_asked) {
                *is_gone = kind.is_err() && matches!(session.locate(gvk).await, Ok(KindState::Gone));
            }
            kinds.insert(gvk.clone(), kind);
        }
        kinds
    }
}
