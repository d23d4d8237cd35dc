//! Deletes a Delivery, as [`crate::operator::delivery::deletion`] decides. A teardown always ends, at the latest when
//! `spec.deletionTimeout` runs out.

use std::sync::Arc;

use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::ResourceExt;
use tokio::time::{Instant, timeout_at};

use super::{
    deletion::{self, DeletionCause, LeaveReason, ManifestState, TargetAccess, TeardownStep},
    worker::Worker,
};
use crate::{
    api::{
        ClusterTarget, Delivery, FINALIZER, HasConditions, Key, Lifecycle, ManagedManifest,
        ManagedManifestSpec, crd,
    },
    delivery::{self, Error, Goal, IndexKey, Record, ResolvedManifest},
    engine::{RemovalPolicy, Report, Session},
    object::Manager,
    operator::{
        context::Context,
        manifest::{is_owned_by, new_delivery},
    },
    target::Cluster,
    task::{Alarm, Waker},
};

pub struct Teardown {
    /// An approval starts the timeout again, so that a late one leaves time to delete.
    started: Instant,
    is_held: bool,
    /// The manifest, once it is confirmed that its deletion is the cause.
    confirmed: Option<Arc<ManagedManifest>>,
    /// It is used until the deadline, even if the target loses its credentials meanwhile. A share is not.
    cluster: Option<Arc<Cluster>>,
}

impl Teardown {
    pub fn start() -> Self {
        Self { started: Instant::now(), is_held: false, confirmed: None, cluster: None }
    }
}

enum Progress {
    Done,
    /// With what to report, if anything.
    Pending(Option<Report>),
}

impl Worker {
    pub(super) async fn tear_down(&mut self, teardown: &mut Teardown, alarm: &Alarm) -> Result<(), Error> {
        if !self.record.delivery().has_finalizer(FINALIZER) {
            return Ok(());
        }
        match self.advance(teardown, alarm).await? {
            Progress::Done => {
                self.context.deliveries.set_finalizer(self.record.delivery().clone(), false).await.map(drop)
            }
            Progress::Pending(report) => self.save(report).await,
        }
    }

    async fn advance(&mut self, teardown: &mut Teardown, alarm: &Alarm) -> Result<Progress, Error> {
        if !self.state.has_cleanup_left() {
            return Ok(Progress::Done);
        }
        // The policy and the timeout may be edited while the deletion runs.
        let resolved =
            self.context.fleet.resolved.get(&self.record.delivery().manifest_key(), &self.goal_changed);
        let manifest =
            resolved.as_ref().map(|resolved| resolved.manifest.clone()).or(teardown.confirmed.clone());
        let timeout = manifest
            .as_ref()
            .map_or(&ManagedManifestSpec::default(), |manifest| &manifest.spec)
            .deletion_timeout();
        let is_held = manifest
            .as_ref()
            .is_some_and(|manifest| manifest.lacks_confirmation() && !manifest.spec.suspended());
        if std::mem::replace(&mut teardown.is_held, is_held) && !is_held {
            teardown.started = Instant::now();
        }
        let deadline = teardown.started + timeout;

        if teardown.confirmed.is_none() {
            match deletion_cause(&self.context, self.record.delivery()).await {
                Ok((DeletionCause::ManifestDeleted, current)) => teardown.confirmed = current.map(Arc::new),
                Ok((DeletionCause::DeliveryDeleted, current)) => {
                    return self.hand_over(current.as_ref()).await;
                }
                Ok((DeletionCause::Leave(reason), current)) => {
                    return Ok(self.give_up(current.as_ref(), &reason));
                }
                Err(error) if !alarm.is_due_or_set(deadline) => return Err(error),
                Err(error) => {
                    return Ok(
                        self.give_up(manifest.as_deref(), &LeaveReason::CauseUnknown(error.to_string()))
                    );
                }
            }
        }
        if let Some(resolved) = resolved.as_ref().filter(|_| is_held) {
            return Ok(self.await_confirmation(resolved, alarm.is_due_or_set(deadline)));
        }
        let mut progress = Ok(Progress::Pending(None));
        if let Some(resolved) = &resolved {
            progress =
                timeout_at(deadline, self.clean_up(resolved, teardown, alarm)).await.unwrap_or(progress);
            self.publish_changes(&resolved.manifest);
        }
        if matches!(progress, Ok(Progress::Done)) || !alarm.is_due_or_set(deadline) {
            return progress;
        }
        let obstacle = match progress {
            Ok(Progress::Pending(Some(report))) => {
                report.readiness.ready.err().map(|blocker| blocker.message)
            }
            _ => self.record.delivery().ready().map(|ready| ready.message.clone()),
        };
        let manifest = manifest.or(teardown.confirmed.clone());
        Ok(self.give_up(manifest.as_deref(), &LeaveReason::TimedOut(obstacle.unwrap_or_default())))
    }

    fn await_confirmation(&mut self, resolved: &Arc<ResolvedManifest>, has_expired: bool) -> Progress {
        if has_expired {
            return self.give_up(Some(&resolved.manifest), &LeaveReason::NotConfirmed);
        }
        let target = self.context.targets.peek(&self.record.delivery().target_key());
        self.follow(&resolved.on(target.as_deref()), target.as_deref(), true);
        Progress::Pending(Some(deletion::awaiting_confirmation(&Key::of(&*resolved.manifest)).into()))
    }

    async fn clean_up(
        &mut self,
        resolved: &Arc<ResolvedManifest>,
        teardown: &mut Teardown,
        alarm: &Alarm,
    ) -> Result<Progress, Error> {
        let manifest = &*resolved.manifest;
        let target = self.context.targets.get(&self.record.delivery().target_key(), &self.goal_changed);
        let resolved = &*resolved.on(target.as_deref());
        self.follow(resolved, target.as_deref(), true);
        let reconnected = Waker::default();
        let access = self.target_access(target.as_deref(), teardown, &reconnected);
        let (cluster, target) = match (deletion::next_step(&manifest.spec, access), target) {
            (TeardownStep::Remove(cluster), Some(target)) => (cluster, target),
            (TeardownStep::Remove(_), None) => return Ok(Progress::Pending(None)),
            (TeardownStep::Wait(blocker), _) => return Ok(Progress::Pending(blocker.map(Report::from))),
            (TeardownStep::Leave(reason), _) => return Ok(self.give_up(Some(manifest), &reason)),
        };
        teardown.cluster = target.owner().is_none().then(|| cluster.clone());

        let policy = RemovalPolicy::for_deletion(&manifest.spec, self.context.limits.grace, |time| {
            alarm.is_due_or_set(teardown.started + time)
        });
        let (goal, session) =
            (Goal { resolved, target: &target }, Session::new(cluster, self.flow.clone(), false));
        let findings = tokio::select! {
            findings = delivery::remove(goal, policy, &session, &mut self.record, &mut self.state, alarm) => findings?,
            // Requests that hang on a dead connection must not keep the teardown from using a new one.
            () = reconnected.woken() => return Ok(Progress::Pending(None)),
        };
        if policy.keep_all.is_some() && !findings.is_superseded {
            // What could not be released in one try stays as it is.
            return Ok(self.give_up(Some(manifest), &LeaveReason::OrphanPolicy));
        }
        Ok(if self.state.has_cleanup_left() {
            Progress::Pending(Some(findings.into_teardown_report()))
        } else {
            Progress::Done
        })
    }

    /// `reconnected` fires when the target's connection changes.
    fn target_access(
        &self,
        target: Option<&ClusterTarget>,
        teardown: &Teardown,
        reconnected: &Waker,
    ) -> TargetAccess<Arc<Cluster>> {
        let Some(target) = target else { return TargetAccess::Gone };
        if target.spec.suspended() {
            return TargetAccess::Suspended;
        }
        let key = Key::of(target);
        self.context.connections.subscribe(&key, &self.waker);
        let Some(connection) = self.context.connections.get(&key, reconnected) else {
            return TargetAccess::Connecting;
        };
        match connection.cluster {
            Ok(cluster) => TargetAccess::Connected(cluster),
            Err(blocker) => TargetAccess::Disconnected {
                blocker,
                fallback: connection.cleanup_connection.or(teardown.cluster.clone()),
            },
        }
    }

    /// Passes the inventory on to a new Delivery. It is stored at all times, so a crash loses nothing.
    async fn hand_over(&self, manifest: Option<&ManagedManifest>) -> Result<Progress, Error> {
        let store = &self.context.deliveries;
        let delivery = self.record.delivery();
        let siblings = store.find(&IndexKey::ManagedAs(Manager::of(delivery)), &self.waker);
        if let Some(successor) = siblings.into_iter().find(|sibling| !sibling.is_deleting()) {
            self.record.hand_over(&self.state, successor).await?;
            return Ok(Progress::Done);
        }
        if let Some(manifest) = manifest {
            store
                .create(&new_delivery(
                    manifest,
                    &delivery.spec.target_name,
                    &delivery.uid().unwrap_or_default(),
                ))
                .await?;
        }
        Ok(Progress::Pending(None))
    }

    fn give_up(&mut self, manifest: Option<&ManagedManifest>, reason: &LeaveReason) -> Progress {
        self.forget_objects(manifest, reason);
        Progress::Done
    }
}

/// Reads from the API server, because the caches may see these deletions at different times.
async fn deletion_cause(
    context: &Context,
    delivery: &Delivery,
) -> Result<(DeletionCause, Option<ManagedManifest>), Error> {
    let manifest = context.manifests.fetch(&delivery.manifest_key()).await?;
    // The CRDs are read after the manifest. If deleting one of them deleted the manifest, that shows by now.
    let mut crds_are_deleting = false;
    for name in crd::essential_names() {
        crds_are_deleting |= context.is_deleting::<CustomResourceDefinition>(name).await?;
    }
    let state = match &manifest {
        Some(manifest) if !crds_are_deleting => manifest_state(context, manifest, delivery).await?,
        _ => ManifestState::Gone,
    };
    Ok((deletion::deletion_cause(state, crds_are_deleting), manifest))
}

async fn manifest_state(
    context: &Context,
    manifest: &ManagedManifest,
    delivery: &Delivery,
) -> Result<ManifestState, Error> {
    let key = Key::of(delivery);
    if !manifest.is_deleting() && !context.is_deleting::<Namespace>(&key.namespace).await? {
        return Ok(ManifestState::Staying);
    }
    // For --cascade=orphan, the garbage collector first takes the owner off the Delivery, and then takes
    // its finalizer off the manifest.
    let is_owned =
        context.deliveries.fetch(&key).await?.is_some_and(|current| is_owned_by(&current, manifest));
    Ok(if is_owned && !manifest.has_finalizer("orphan") {
        ManifestState::Deleting
    } else {
        ManifestState::DeletingWithoutCascade
    })
}
