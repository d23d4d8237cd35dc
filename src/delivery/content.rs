//! Substitutes one target's variables into a revision, and reads on the target what else that takes: the
//! ConfigMaps of `targetConfigMapRef`, and the namespaces that get copies.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use tokio::time::Instant;

use crate::{
    api::{Blocker, ManagedManifestSpec, Reason, condition::root_cause, manifest::source::SourceKind},
    engine::{POLL_INTERVAL, RETRY_INTERVAL, Session},
    manifest::{Revision, TargetContent, TargetFacts, TargetValues},
    object::ObjectId,
    source::SourceData,
    target::{Cause, ServedKind, Watch, WatchScope},
    task::{Alarm, Limits, Waker},
};

/// A revision's objects for one target. They are substituted again only when an input has changed.
pub struct TargetObjects {
    limits: &'static Limits,
    last: Option<Box<Substitution>>,
    /// Fires when a ConfigMap on the target changes.
    goal_changed: Waker,
    /// Fires when other namespaces are selected. They may come and go all the time, so that interrupts no work.
    waker: Waker,
}

struct Substitution {
    revision: Weak<Revision>,
    values: TargetValues,
    /// `None` if the revision has none, or if the target was not connected.
    reads: Option<TargetReads>,
    objects: Result<TargetContent, Blocker>,
}

impl TargetObjects {
    pub fn new(limits: &'static Limits, waker: &Waker, goal_changed: &Waker) -> Self {
        Self { limits, last: None, goal_changed: goal_changed.clone(), waker: waker.clone() }
    }

    /// Lets go of the objects and the watches.
    pub fn clear(&mut self) {
        self.last = None;
    }

    /// `session` is `None` while the target is not connected.
    pub async fn get(
        &mut self,
        revision: &Arc<Revision>,
        target_name: &str,
        values: &TargetValues,
        session: Option<&Session>,
        alarm: &Alarm,
    ) -> Result<TargetContent, Blocker> {
        if let Some(objects) = revision.template.fixed() {
            self.clear();
            return Ok(TargetContent { objects: objects.clone(), chart: None });
        }
        let needs_reads =
            revision.spec.target_config_maps().next().is_some() || !revision.spec.copy.is_empty();
        let last = self
            .last
            .as_deref()
            .filter(|last| last.revision.as_ptr() == Arc::as_ptr(revision) && last.values == *values);
        let last_reads = last.and_then(|last| last.reads.as_ref());
        let session = session.filter(|_| needs_reads);
        let are_current = match (last_reads, session) {
            (Some(reads), Some(session)) => reads.is_current(session, alarm),
            (reads, session) => reads.is_none() && session.is_none(),
        };
        if let Some(last) = last.filter(|_| are_current) {
            return last.objects.clone();
        }

        let reads = match session {
            Some(session) => Some(TargetReads::read(session, revision, self, alarm).await),
            None => None,
        };
        let content = match &reads {
            Some(reads) => reads.content.clone(),
            None if needs_reads => Err(Blocker::new(
                Reason::WaitingForTarget,
                "the manifest's objects depend on data that must be read from the target",
            )),
            None => Ok(TargetFacts::default()),
        };
        let is_unchanged = last_reads.zip(reads.as_ref()).is_some_and(|(old, new)| old.has_same_content(new));
        let objects = match (last.filter(|_| is_unchanged), content) {
            (Some(last), _) => last.objects.clone(),
            (None, Err(blocker)) => Err(blocker),
            (None, Ok(content)) => {
                let revision = revision.clone();
                let target_name = target_name.to_owned();
                let values = values.clone();
                let _place = self.limits.substituting.acquire(revision.id, 1).await;
                self.limits.run_blocking(move || revision.content_for(&target_name, &values, &content)).await
            }
        };
        let revision = Arc::downgrade(revision);
        self.last = Some(Box::new(Substitution {
            revision,
            values: values.clone(),
            reads,
            objects: objects.clone(),
        }));
        objects
    }
}

/// What was read on the target for one revision. It is watched for as long as this lives.
struct TargetReads {
    /// The error is what there is to wait for.
    content: Result<TargetFacts, Blocker>,
    session: Session,
    config_map_changed: Waker,
    namespaces_changed: Waker,
    watches: Vec<Arc<Watch>>,
    /// When to read again, if no watch will tell.
    poll_at: Option<Instant>,
}

impl TargetReads {
    async fn read(session: &Session, revision: &Revision, owner: &TargetObjects, alarm: &Alarm) -> Self {
        let mut reads = Self {
            content: Ok(TargetFacts::default()),
            session: session.clone(),
            config_map_changed: owner.goal_changed.child(),
            namespaces_changed: owner.waker.child(),
            watches: Vec::new(),
            poll_at: None,
        };
        reads.content = reads.read_all(revision).await;
        if let Some(at) = reads.poll_at {
            alarm.set(at);
        }
        reads
    }

    fn is_current(&self, session: &Session, alarm: &Alarm) -> bool {
        self.session.is_same(session)
            && !self.config_map_changed.has_fired()
            && !self.namespaces_changed.has_fired()
            && self.poll_at.is_none_or(|at| !alarm.is_due_or_set(at))
    }

    /// Whether both were read without failure, and found the same.
    fn has_same_content(&self, other: &Self) -> bool {
        let (Ok(ours), Ok(theirs)) = (&self.content, &other.content) else { return false };
        self.session.is_same(&other.session)
            && ours.namespaces == theirs.namespaces
            && (ours.config_maps.iter().map(|map| &map.resource_version))
                .eq(theirs.config_maps.iter().map(|map| &map.resource_version))
    }

    async fn read_all(&mut self, revision: &Revision) -> Result<TargetFacts, Blocker> {
        let config_maps = self.read_config_maps(&revision.spec).await?;
        let mut namespaces = BTreeMap::new();
        for query in revision.template.copies.iter().filter_map(|copy| copy.query()) {
            let watch =
                self.session.watch(&ServedKind::of::<Namespace>(), WatchScope::Selected(query.to_owned()));
            watch.subscribe_to_all(&self.namespaces_changed);
            let listed = self.session.cluster().namespaces(query).await;
            self.hold(watch, listed.is_ok());
            let names = listed.map_err(|error| {
                let reason = if error.cause() == Cause::Forbidden {
                    Reason::Forbidden
                } else {
                    Reason::WaitingForNamespace
                };
                Blocker::new(
                    reason,
                    format!("cannot list the namespaces for spec.copy: {}", error.describe(false)),
                )
            })?;
            namespaces.insert(query.to_owned(), names);
        }
        let is_management = !revision.spec.copy.is_empty() && self.is_management().await?;
        Ok(TargetFacts { config_maps, namespaces, is_management })
    }

    async fn is_management(&mut self) -> Result<bool, Blocker> {
        self.session.cluster().is_management().await.map_err(|error| {
            self.poll_at = Some(Instant::now() + RETRY_INTERVAL);
            let message =
                format!("cannot check whether the target is the management cluster: {}", root_cause(&error));
            Blocker::new(Reason::Progressing, message)
        })
    }

    /// Keeps the watch running, and polls if it or the read beside it has failed.
    fn hold(&mut self, watch: Arc<Watch>, was_read: bool) {
        if watch.has_failed() {
            self.poll_at = Some(Instant::now() + RETRY_INTERVAL);
        } else if !was_read {
            self.poll_at.get_or_insert(Instant::now() + POLL_INTERVAL);
        }
        self.watches.push(watch);
    }

    async fn read_config_maps(&mut self, spec: &ManagedManifestSpec) -> Result<Vec<SourceData>, Blocker> {
        let kind = ServedKind::of::<ConfigMap>();
        let mut content = Vec::new();
        for reference in spec.target_config_maps() {
            let id = ObjectId::new("", "ConfigMap", &reference.namespace, &reference.name);
            let watch = self.session.watch(&kind, WatchScope::One(id.clone()));
            watch.subscribe(&id.namespace, &id.name, &self.config_map_changed);
            let found = self.session.object(&kind, &id).get().await;
            self.hold(watch, found.is_ok());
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
