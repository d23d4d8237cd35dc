//! ClusterTarget: from a Secret to a live connection, and keeping an eye on it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;

use super::{
    Context, Error,
    runner::Reconcile,
    sources::Reading,
    store::{Kind, Store, Term},
};
use crate::{
    api::{
        Blocker, ClusterTarget, Key, Lifecycle, Reason,
        condition::{Condition, READY},
        manifest::SourceKind,
        target::ClusterTargetStatus,
    },
    cluster::{self, Cluster, Transport},
    credentials,
    fleet::Seat,
    plan::backoff::{Pace, Streak},
    wake::{Alarm, Waker},
};

/// With the probe's own deadline, this notices a silent cluster within 20 s.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// How long a deleted target waits to see whether its manifests are deleted too.
const DELETION_GRACE: Duration = Duration::from_secs(5);

pub struct Reconciler {
    context: Arc<Context>,
    key: Key,
    waker: Waker,
    /// Fires when the ClusterTarget or its Secret changes.
    inputs: Waker,
    /// Fires when a request suggests that the cluster has gone away.
    trouble: Waker,
    seat: Seat,
    secret: Option<Reading>,
    /// The generation and the Secret version that `transport` was made from.
    configured_from: Option<(i64, Option<String>)>,
    transport: Result<Arc<Transport>, Blocker>,
    next_probe: Instant,
    failures: Streak,
    version: Option<String>,
    deleted_at: Option<Instant>,
}

impl Reconcile for Reconciler {
    type Resource = ClusterTarget;

    fn store(context: &Context) -> &Store<ClusterTarget> {
        &context.targets
    }

    fn new(context: Arc<Context>, key: Key, waker: Waker) -> Self {
        Self {
            seat: Seat::new(context.fleet.clone(), key.clone()),
            inputs: waker.child(),
            trouble: waker.child(),
            secret: None,
            configured_from: None,
            transport: Err(Blocker::new(Reason::SecretNotFound, "not read yet")),
            next_probe: Instant::now(),
            failures: Streak::default(),
            version: None,
            deleted_at: None,
            context,
            key,
            waker,
        }
    }

    async fn reconcile(&mut self, target: Arc<ClusterTarget>, alarm: &Alarm) -> Result<(), Error> {
        let context = self.context.clone();
        if target.is_deleting() && self.may_go(alarm) {
            self.seat.vacate();
            return context.targets.set_finalizer(target, false).await.map(drop);
        }
        context.targets.set_finalizer(target, true).await?;
        self.inputs.reset();
        let Some(target) = context.targets.get(&self.key, &self.inputs) else { return Ok(()) };

        self.configure(&target).await?;
        let inputs = self.inputs.clone();
        let cluster = tokio::select! {
            cluster = self.connect(&target, alarm) => cluster,
            // A cluster that hangs must not delay new credentials, or their withdrawal.
            () = inputs.woken() => return Ok(()),
        };
        self.seat.publish(target.clone(), cluster.clone(), Instant::now());
        self.seat.spare_expires().into_iter().for_each(|at| alarm.set(at));

        if let (Ok(cluster), None) = (&cluster, &self.version) {
            self.version = cluster.transport.version().await;
        }
        let status = self.status(&target, &cluster);
        let ids =
            target.status.as_ref().and_then(|old| old.cluster_id.clone()).zip(status.cluster_id.clone());
        let target = context.report(&context.targets, target, status).await?;
        if let Some((old, new)) = ids.filter(|(old, new)| old != new) {
            let message = format!("the cluster was replaced: its ID was {old}, and is {new}");
            context.events.publish(&*target, Reason::ClusterReplaced, &message);
        }
        Ok(())
    }
}

impl Reconciler {
    /// Manifests that are deleted along with their target need its connection.
    fn may_go(&mut self, alarm: &Alarm) -> bool {
        let deleted_at = *self.deleted_at.get_or_insert_with(Instant::now);
        let Context { deliveries, manifests, .. } = &*self.context;
        alarm.has_reached(deleted_at + DELETION_GRACE)
            && !deliveries.find(&Term::ToTarget(self.key.clone()), &self.waker).iter().any(|delivery| {
                let manifest = manifests.get(&delivery.manifest_key(), &self.waker);
                delivery.has_finalizer(crate::api::FINALIZER)
                    && (delivery.is_deleting() || manifest.is_some_and(|manifest| manifest.is_deleting()))
            })
    }

    /// Brings `transport` up to date with the spec and the Secret.
    async fn configure(&mut self, target: &ClusterTarget) -> Result<(), Error> {
        let name = &target.spec.secret_ref.name;
        if !self.secret.as_ref().is_some_and(|secret| secret.is_current(SourceKind::Secret, name)) {
            let key = self.key.sibling(name);
            self.secret = Some(self.context.sources.read(SourceKind::Secret, key, &self.inputs).await?);
        }
        let secret = self.secret.as_ref().and_then(|secret| secret.data.as_ref());
        let inputs = Some((target.generation(), secret.map(|secret| secret.resource_version.clone())));
        if self.configured_from == inputs {
            return Ok(());
        }
        let settings = match secret {
            _ if target.spec.suspended() => {
                Err(Blocker::new(Reason::Suspended, "the ClusterTarget is suspended"))
            }
            Some(secret) => credentials::read(&target.spec, secret, &self.context.settings.credentials),
            None => Err(Blocker::new(Reason::SecretNotFound, format!("Secret {name} not found"))),
        };
        self.transport = settings.and_then(|settings| match &self.transport {
            Ok(same) if same.settings == settings => Ok(same.clone()),
            _ => Transport::new(settings, self.trouble.clone())
                .map(Arc::new)
                .map_err(|error| Blocker::new(Reason::CredentialsInvalid, format!("Secret {name}: {error}"))),
        });
        (self.configured_from, self.next_probe, self.failures) = (inputs, Instant::now(), Streak::default());

        if let Some(cluster) = self.seat.cluster() {
            let is_allowed = !target.spec.suspended() && check_pin(target, cluster.id.as_deref()).is_ok();
            let is_same =
                self.transport.as_ref().is_ok_and(|transport| Arc::ptr_eq(transport, &cluster.transport));
            match (is_allowed, is_same) {
                (true, true) => {}
                (true, false) => self.seat.retire(Instant::now()),
                (false, _) => self.seat.vacate(),
            }
        }
        Ok(())
    }

    async fn connect(&mut self, target: &ClusterTarget, alarm: &Alarm) -> Result<Arc<Cluster>, Blocker> {
        let transport = self.transport.clone()?;
        if self.trouble.reset() && self.seat.cluster().is_some() {
            self.next_probe = Instant::now();
        }
        if let Some(state) = self.seat.state()
            && !alarm.has_reached(self.next_probe)
        {
            return state.clone();
        }
        let cluster = match (transport.identify().await, self.seat.cluster()) {
            // A cluster that throttles is alive, and nothing says that it is another one.
            (Err(cluster::Error::Throttled(_)), Some(cluster)) => Ok(cluster.clone()),
            (Err(error), _) => Err(transport.diagnose(&error)),
            (Ok(id), Some(cluster)) if cluster.id == id => Ok(cluster.clone()),
            (Ok(id), _) => check_pin(target, id.as_deref()).map(|()| {
                self.version = None;
                Arc::new(Cluster::new(transport.clone(), id))
            }),
        };
        self.next_probe = if cluster.is_ok() {
            self.failures = Streak::default();
            Instant::now() + HEARTBEAT
        } else {
            self.failures.fail(Pace::Eager, Instant::now())
        };
        alarm.set(self.next_probe);
        cluster
    }

    fn status(&self, target: &ClusterTarget, cluster: &Result<Arc<Cluster>, Blocker>) -> ClusterTargetStatus {
        let before = target.status.clone().unwrap_or_default();
        let (reason, message) = match cluster {
            Ok(cluster) => (Reason::Connected, format!("connected to {}", cluster.transport.settings.server)),
            Err(blocker) => (blocker.reason, blocker.message.clone()),
        };
        let ready =
            Condition::new(READY, cluster.is_ok(), reason, &message, target.generation(), Timestamp::now());
        ClusterTargetStatus {
            conditions: vec![ready.following(target.conditions())],
            observed_generation: target.generation(),
            server: self
                .transport
                .as_ref()
                .ok()
                .map(|transport| transport.settings.server.clone())
                .or(before.server),
            server_version: self.version.clone().or(before.server_version),
            cluster_id: cluster.as_ref().ok().and_then(|cluster| cluster.id.clone()).or(before.cluster_id),
        }
    }
}

/// An ID that cannot be read fails the check too: a pin is asked for by those who need to be sure.
fn check_pin(target: &ClusterTarget, id: Option<&str>) -> Result<(), Blocker> {
    let message = match (target.spec.cluster_id.as_deref(), id) {
        (Some(pin), Some(id)) if pin != id => {
            format!("the cluster's ID is {id}, and spec.clusterID is {pin}")
        }
        (Some(_), None) => {
            "spec.clusterID cannot be checked: the credentials may not get the kube-system namespace".into()
        }
        _ => return Ok(()),
    };
    Err(Blocker::new(Reason::ClusterMismatch, message))
}
