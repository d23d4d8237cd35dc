//! Substitutes one target's variables into a revision, including those of `targetConfigMapRef`.

use std::sync::{Arc, LazyLock, Weak};

use tokio::time::Instant;

use super::{Session, object::POLL_INTERVAL, wait_for::RETRY_INTERVAL};
use crate::{
    api::{
        Blocker, Reason,
        manifest::{ManagedManifestSpec, SourceKind},
    },
    cluster::{ServedKind, Watch, WatchScope},
    object::{Digest, ObjectId},
    render::{Revision, TargetContent, source::SourceData, substitute::TargetValues},
    task::{Alarm, Quota, Waker, run_blocking},
};

/// A revision for a whole fleet must not fill the queue for CPU work.
static SUBSTITUTING: LazyLock<Quota<Digest>> = LazyLock::new(|| Quota::new(2));

/// A revision's objects for one target. They are substituted again only when an input has changed.
#[derive(Default)]
pub struct TargetObjects(Option<Box<Substitution>>);

struct Substitution {
    revision: Weak<Revision>,
    values: TargetValues,
    /// `None` if the revision has none, or if the target was not connected.
    config_maps: Option<TargetConfigMaps>,
    objects: Result<TargetContent, Blocker>,
}

impl TargetObjects {
    /// `session` is `None` while the target is not connected. `waker` fires when a ConfigMap there changes.
    pub async fn get(
        &mut self,
        revision: &Arc<Revision>,
        target_name: &str,
        values: &TargetValues,
        session: Option<&Session>,
        waker: &Waker,
        alarm: &Alarm,
    ) -> Result<TargetContent, Blocker> {
        if let Some(objects) = revision.template.fixed() {
            self.0 = None;
            return Ok(TargetContent { objects: objects.clone(), chart: None });
        }
        let has_config_maps = revision.spec.target_config_maps().next().is_some();
        let last = self
            .0
            .as_deref()
            .filter(|last| last.revision.as_ptr() == Arc::as_ptr(revision) && last.values == *values);
        let last_config_maps = last.and_then(|last| last.config_maps.as_ref());
        let session = session.filter(|_| has_config_maps);
        let are_current = match (last_config_maps, session) {
            (Some(config_maps), Some(session)) => config_maps.is_current(session, alarm),
            (config_maps, session) => config_maps.is_none() && session.is_none(),
        };
        if let Some(last) = last.filter(|_| are_current) {
            return last.objects.clone();
        }

        let config_maps = match session {
            Some(session) => Some(TargetConfigMaps::read(session, &revision.spec, waker, alarm).await),
            None => None,
        };
        let content = match &config_maps {
            Some(config_maps) => config_maps.content.clone(),
            None if has_config_maps => {
                Err(Blocker::new(Reason::WaitingForTarget, "its variables are on the target"))
            }
            None => Ok(Vec::new()),
        };
        let is_unchanged =
            last_config_maps.zip(config_maps.as_ref()).is_some_and(|(old, new)| old.has_same_content(new));
        let objects = match (last.filter(|_| is_unchanged), content) {
            (Some(last), _) => last.objects.clone(),
            (None, Err(blocker)) => Err(blocker),
            (None, Ok(content)) => {
                let revision = revision.clone();
                let target_name = target_name.to_owned();
                let values = values.clone();
                let _place = SUBSTITUTING.acquire(revision.id, 1).await;
                run_blocking(move || revision.content_for(&target_name, &values, &content)).await
            }
        };
        let revision = Arc::downgrade(revision);
        self.0 = Some(Box::new(Substitution {
            revision,
            values: values.clone(),
            config_maps,
            objects: objects.clone(),
        }));
        objects
    }
}

/// The ConfigMaps of one manifest as they were read. They are watched for as long as this lives.
struct TargetConfigMaps {
    /// In the order of `variablesFrom`, or what there is to wait for.
    content: Result<Vec<SourceData>, Blocker>,
    session: Session,
    changed: Waker,
    watches: Vec<Arc<Watch>>,
    /// When to read again, if no watch will tell.
    poll_at: Option<Instant>,
}

impl TargetConfigMaps {
    /// `waker` fires when one of them changes.
    async fn read(session: &Session, spec: &ManagedManifestSpec, waker: &Waker, alarm: &Alarm) -> Self {
        let mut maps = Self {
            content: Ok(Vec::new()),
            session: session.clone(),
            changed: waker.child(),
            watches: Vec::new(),
            poll_at: None,
        };
        maps.content = maps.read_all(spec).await;
        if let Some(at) = maps.poll_at {
            alarm.set(at);
        }
        maps
    }

    fn is_current(&self, session: &Session, alarm: &Alarm) -> bool {
        self.session.is_same(session)
            && !self.changed.has_fired()
            && self.poll_at.is_none_or(|at| !alarm.is_due_or_set(at))
    }

    /// Whether both were read without failure, and at the same resource versions.
    fn has_same_content(&self, other: &Self) -> bool {
        let (Ok(ours), Ok(theirs)) = (&self.content, &other.content) else { return false };
        self.session.is_same(&other.session)
            && ours.iter().map(|map| &map.resource_version).eq(theirs.iter().map(|map| &map.resource_version))
    }

    async fn read_all(&mut self, spec: &ManagedManifestSpec) -> Result<Vec<SourceData>, Blocker> {
        let kind = ServedKind::config_maps();
        let mut content = Vec::new();
        for reference in spec.target_config_maps() {
            let id = ObjectId::new("", "ConfigMap", &reference.namespace, &reference.name);
            let watch = self.watches.push_mut(self.session.watch(&kind, WatchScope::One(id.clone())));
            watch.subscribe(&id.namespace, &id.name, &self.changed);
            let found = self.session.object(&kind, &id).get().await;
            if watch.has_failed() {
                self.poll_at = Some(Instant::now() + RETRY_INTERVAL);
            } else if found.is_err() {
                self.poll_at.get_or_insert(Instant::now() + POLL_INTERVAL);
            }
            let waiting =
                |state: &str| Blocker::new(Reason::WaitingForVariable, format!("{id} on the target {state}"));
            let found =
                found.map_err(|error| waiting(&format!("cannot be read: {}", error.describe(false))))?;
            let data = SourceData::of_object(
                SourceKind::ConfigMap,
                found.ok_or_else(|| waiting("not found"))?.json(),
            );
            if data.is_empty() {
                return Err(waiting("is empty"));
            }
            content.push(data);
        }
        Ok(content)
    }
}
