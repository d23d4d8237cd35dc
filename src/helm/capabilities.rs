//! Follows a cluster's version and the APIs that a chart asks about.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{discovery::Discovery, render::Capabilities};
use crate::{
    engine::Session,
    object::is_custom_group,
    target::{ServedKind, Watch, WatchScope},
    task::{Alarm, Waker},
};

/// A control plane can be upgraded without the connection ever failing.
const POLL_INTERVAL: Duration = Duration::from_mins(10);
/// If discovery has failed, or CRDs cannot be watched.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// Discovery shows a CRD a moment after its watch event, so it is read again after each of these.
const RECHECKS: &[Duration] = &[Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(5)];

pub struct CapabilityWatch {
    session: Session,
    apis: BTreeSet<String>,
    changed: Waker,
    /// They are held only while one of the APIs is missing.
    watches: Vec<Arc<Watch>>,
    rechecks: &'static [Duration],
    read_at: Instant,
    /// `None` until discovery has answered.
    pub current: Option<Capabilities>,
}

impl CapabilityWatch {
    /// `waker` fires when one of `apis` may have appeared.
    pub fn new(session: Session, apis: BTreeSet<String>, waker: &Waker) -> Self {
        let changed = waker.child();
        Self {
            session,
            apis,
            changed,
            watches: Vec::new(),
            rechecks: &[],
            read_at: Instant::now(),
            current: None,
        }
    }

    pub fn is_for(&self, session: &Session) -> bool {
        self.session.is_same(session)
    }

    /// Takes in discovery that was read for a render, so that this does not lag behind the render.
    pub fn observe(&mut self, discovery: &Discovery) {
        self.current = Some(discovery.capabilities(&self.apis));
    }

    /// Reads discovery if that is due, and returns it for a render that may follow.
    pub async fn refresh(&mut self, alarm: &Alarm) -> Option<Discovery> {
        if self.changed.reset() {
            (self.rechecks, self.read_at) = (RECHECKS, Instant::now());
        }
        if !alarm.is_due_or_set(self.read_at) {
            return None;
        }
        self.subscribe().await;
        let discovery = self.session.cluster().discover_all().await.ok();
        if let Some(discovery) = &discovery {
            let current = self.current.insert(discovery.capabilities(&self.apis));
            if self.apis.difference(&current.apis).all(|api| custom_group(api).is_none()) {
                (self.watches, self.rechecks) = (Vec::new(), &[]);
            }
        }
        let is_blind = discovery.is_none() || self.watches.iter().any(|watch| watch.has_failed());
        let pause = self.rechecks.split_off_first().unwrap_or(if is_blind {
            &RETRY_INTERVAL
        } else {
            &POLL_INTERVAL
        });
        self.read_at = Instant::now() + *pause;
        alarm.set(self.read_at);
        discovery
    }

    async fn subscribe(&mut self) {
        let groups: BTreeSet<_> = self.apis.iter().filter_map(|api| custom_group(api)).collect();
        if groups.is_empty() {
            return;
        }
        let kinds = ServedKind::registrations();
        self.watches = kinds.map(|kind| self.session.watch(&kind, WatchScope::Groups)).into();
        for watch in &self.watches {
            watch.synced().await;
            groups.iter().for_each(|group| watch.subscribe("", group, &self.changed));
        }
    }
}

/// A built-in API appears only with another version of Kubernetes.
fn custom_group(api: &str) -> Option<&str> {
    api.split('/').next().filter(|group| is_custom_group(group))
}
