//! ClusterTarget: from a Secret to a live connection, and keeping an eye on it.

pub mod connection;
mod secret_credentials;
mod service_account;
mod token_store;

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

pub use self::service_account::stored_token;
use self::{connection::Slot, secret_credentials::SecretCredentials, service_account::ServiceAccountAuth};
use super::{
    Context, Error,
    runtime::{
        runner::Reconcile,
        store::{IndexKey, Store, StoredKind},
    },
};
use crate::{
    api::{
        Blocker, ClusterTarget, FINALIZER, Key, Lifecycle, Reason,
        condition::{Condition, READY},
        target::ClusterTargetStatus,
    },
    cluster::{self, Cluster, ClusterId, Transport},
    credentials::{Login, NO_CREDENTIAL, expiry::Validity},
    plan::retry::RetryPolicy,
    task::{Alarm, Backoff, Waker},
};

/// With the probe's own deadline, this notices a silent cluster within 20 s.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// How long a deleted target waits to see whether its manifests are deleted too.
const DELETION_GRACE: Duration = Duration::from_secs(5);

pub struct Reconciler {
    context: Arc<Context>,
    key: Key,
    waker: Waker,
    /// Fires when the ClusterTarget or one of its Secrets changes.
    inputs: Waker,
    /// Fires when a request suggests that the cluster has gone away.
    trouble: Waker,
    slot: Slot,
    given: SecretCredentials,
    /// Of the credential in the Secret.
    validity: Option<Validity>,
    /// The expiry that was last warned of.
    warned_of: Option<Timestamp>,
    account_auth: ServiceAccountAuth,
    next_probe: Instant,
    failures: Backoff,
    version: Option<String>,
    deleted_at: Option<Instant>,
}

impl Reconcile for Reconciler {
    type Resource = ClusterTarget;

    fn store(context: &Context) -> &Store<ClusterTarget> {
        &context.targets
    }

    fn new(context: Arc<Context>, key: Key, waker: Waker) -> Self {
        let trouble = waker.child();
        Self {
            slot: Slot::new(context.connections.clone(), key.clone()),
            inputs: waker.child(),
            given: SecretCredentials::new(),
            validity: None,
            warned_of: None,
            account_auth: ServiceAccountAuth::new(context.clone(), key.clone(), trouble.clone()),
            next_probe: Instant::now(),
            failures: Backoff::default(),
            version: None,
            deleted_at: None,
            context,
            key,
            waker,
            trouble,
        }
    }

    async fn reconcile(&mut self, target: Arc<ClusterTarget>, alarm: &Alarm) -> Result<(), Error> {
        let context = self.context.clone();
        if target.is_deleting() && (!target.has_finalizer(FINALIZER) || self.may_go(alarm)) {
            return self.leave(target).await;
        }
        context.targets.set_finalizer(target, true).await?;
        self.inputs.reset();
        let Some(target) = context.targets.get(&self.key, &self.inputs) else { return Ok(()) };

        let moved_to = self.configure(&target).await?;
        let inputs = self.inputs.clone();
        let cluster = if let Some(server) = moved_to {
            // Ready must not speak of the old cluster while the new one is slow to answer.
            self.waker.wake();
            Err(Blocker::new(Reason::Unreachable, format!("{server}: connecting")))
        } else {
            tokio::select! {
                cluster = self.connect(&target, alarm) => cluster,
                // A cluster that hangs must not delay new credentials, or their withdrawal.
                () = inputs.woken() => return Ok(()),
            }
        };
        self.slot.publish(cluster.clone(), Instant::now());
        self.slot.cleanup_connection_expires().into_iter().for_each(|at| alarm.set(at));
        // Before the status, so that `Connected` means that a restart will connect too.
        self.account_auth.save().await?;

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
        self.watch_expiry(&target);
        Ok(())
    }
}

impl Reconciler {
    /// Manifests that are deleted along with their target need its connection.
    fn may_go(&mut self, alarm: &Alarm) -> bool {
        let deleted_at = *self.deleted_at.get_or_insert_with(Instant::now);
        let Context { deliveries, manifests, .. } = &*self.context;
        alarm.has_reached(deleted_at + DELETION_GRACE)
            && !deliveries.find(&IndexKey::ToTarget(self.key.clone()), &self.waker).iter().any(|delivery| {
                let manifest = manifests.get(&delivery.manifest_key(), &self.waker);
                delivery.has_finalizer(FINALIZER)
                    && (delivery.is_deleting() || manifest.is_some_and(|own| own.is_deleting()))
            })
    }

    async fn leave(&mut self, target: Arc<ClusterTarget>) -> Result<(), Error> {
        self.slot.vacate();
        if target.has_finalizer(FINALIZER) {
            self.account_auth.dismiss(&target, self.given.transport.as_ref().ok()).await?;
        }
        self.context.targets.set_finalizer(target, false).await.map(drop)
    }

    /// Takes in changes of the spec and the Secrets, and stops using a connection that they rule out.
    /// Returns the server, if a connected target now has another one or another CA.
    async fn configure(&mut self, target: &ClusterTarget) -> Result<Option<String>, Error> {
        self.account_auth.load(target).await?;
        if !self.given.refresh(&self.context, target, &self.inputs, &self.trouble).await? {
            return Ok(None);
        }
        (self.next_probe, self.failures) = (Instant::now(), Backoff::default());
        let given = self.given.transport.as_ref().ok();
        self.validity = given.and_then(|given| Validity::of_login(&given.settings.login, Timestamp::now()));
        let transport =
            given.map(|given| self.account_auth.transport(target, given).unwrap_or_else(|| given.clone()));
        let has_moved = |given: &&Arc<Transport>| {
            target.status.as_ref().is_some_and(|status| status.server.as_deref() != Some(given.server()))
                || self
                    .slot
                    .last()
                    .is_some_and(|old| old.transport.settings.address.trust != given.settings.address.trust)
        };
        let moved_to = given.filter(has_moved).filter(|_| target.ready().is_some_and(Condition::holds));
        if let Some(cluster) = self.slot.last() {
            let is_allowed = !target.spec.suspended() && check_pin(target, cluster.id.as_deref()).is_ok();
            match (is_allowed, transport.is_some_and(|transport| Arc::ptr_eq(&transport, &cluster.transport)))
            {
                (true, true) => {}
                (true, false) => self.slot.retire(Instant::now()),
                (false, _) => self.slot.vacate(),
            }
        }
        Ok(moved_to.map(|given| given.server().to_owned()))
    }

    async fn connect(&mut self, target: &ClusterTarget, alarm: &Alarm) -> Result<Arc<Cluster>, Blocker> {
        let given = self.given.transport.clone()?;
        if self.trouble.reset() && self.slot.cluster().is_some() {
            self.next_probe = Instant::now();
        }
        if let Some(state) = self.slot.state()
            && !alarm.has_reached(self.next_probe)
        {
            return state.clone();
        }
        let cluster = self.probe(target, &given).await;
        self.next_probe = if cluster.is_ok() {
            self.failures = Backoff::default();
            Instant::now() + HEARTBEAT
        } else {
            self.failures.next_try(RetryPolicy::Fast)
        };
        alarm.set(self.next_probe);
        cluster
    }

    async fn probe(
        &mut self,
        target: &ClusterTarget,
        given: &Arc<Transport>,
    ) -> Result<Arc<Cluster>, Blocker> {
        let (transport, id) = self.sign_in(target, given).await?;
        if let Some(same) =
            self.slot.cluster().filter(|own| own.id == id && Arc::ptr_eq(&own.transport, &transport))
        {
            return Ok(same.clone());
        }
        await_nodes(target, &transport, id.as_ref()).await?;
        self.version = None;
        Ok(Arc::new(Cluster::new(transport, id)))
    }

    /// As the account of `auth.serviceAccount` if that works, and otherwise with what the Secret gives.
    async fn sign_in(
        &mut self,
        target: &ClusterTarget,
        given: &Arc<Transport>,
    ) -> Result<(Arc<Transport>, ClusterId), Blocker> {
        let is_missing = given.settings.login == Login::Missing;
        if let Some(own) = self.account_auth.transport(target, given) {
            match self.identify(target, &own).await {
                Ok(id) => {
                    self.account_auth.renew_if_due(target).await;
                    return Ok((own, id));
                }
                Err(blocker) if blocker.reason != Reason::Unauthorized || is_missing => return Err(blocker),
                Err(_) => {}
            }
        }
        if is_missing {
            let message = format!("Secret {}: {NO_CREDENTIAL}", target.spec.secret_ref.name);
            return Err(Blocker::new(Reason::CredentialsIncomplete, message));
        }
        let id = self.identify(target, given).await?;
        if target.is_deleting() {
            return Ok((given.clone(), id));
        }
        match self.account_auth.enrol(target, given).await? {
            same if Arc::ptr_eq(&same, given) => Ok((same, id)),
            own => self.identify(target, &own).await.map(|id| (own, id)),
        }
    }

    async fn identify(&self, target: &ClusterTarget, transport: &Transport) -> Result<ClusterId, Blocker> {
        let id = match (transport.identify().await, self.slot.cluster()) {
            // A cluster that throttles is alive, and nothing says that it is another one.
            (Err(cluster::Error::Throttled(_)), Some(cluster)) => cluster.id.clone(),
            (result, _) => result.map_err(|error| transport.diagnose(&error))?,
        };
        check_pin(target, id.as_deref()).map(|()| id)
    }

    fn validity(&self) -> Option<Validity> {
        self.account_auth.validity().or(self.validity)
    }

    fn watch_expiry(&mut self, target: &ClusterTarget) {
        let validity = self.validity();
        self.context.metrics.note_expiry(&self.key, validity.map(|validity| validity.until));
        if let Some(Validity { until, .. }) =
            validity.filter(|validity| Timestamp::now() >= validity.warn_at())
            && self.warned_of.replace(until) != Some(until)
        {
            let message = format!(
                "the credential runs out at {until:.0}, and nothing has renewed it; update the Secret, or set spec.auth"
            );
            self.context.events.publish(target, Reason::CredentialsExpiring, &message);
        }
    }

    fn status(&self, target: &ClusterTarget, cluster: &Result<Arc<Cluster>, Blocker>) -> ClusterTargetStatus {
        let before = target.status.clone().unwrap_or_default();
        let (reason, message) = match cluster {
            Ok(cluster) => (Reason::Connected, format!("connected to {}", cluster.transport.server())),
            Err(blocker) => (blocker.reason, blocker.message.clone()),
        };
        let ready =
            Condition::new(READY, cluster.is_ok(), reason, &message, target.generation(), Timestamp::now());
        ClusterTargetStatus {
            conditions: vec![ready.following(target.conditions())],
            observed_generation: target.generation(),
            server: self
                .given
                .transport
                .as_ref()
                .ok()
                .map(|transport| transport.server().to_owned())
                .or(before.server),
            server_version: self.version.clone().or(before.server_version),
            cluster_id: cluster.as_ref().ok().and_then(|cluster| cluster.id.clone()).or(before.cluster_id),
            credentials_expire_at: self.validity().map(|validity| format!("{:.0}", validity.until)),
            service_account: self
                .account_auth
                .account()
                .map(|account| format!("{}/{}", account.namespace, account.name)),
        }
    }
}

impl Drop for Reconciler {
    fn drop(&mut self) {
        self.context.metrics.note_expiry(&self.key, None);
    }
}

/// An ID that cannot be read fails the check too: a pin is asked for by those who need to be sure.
pub fn check_pin(target: &ClusterTarget, id: Option<&str>) -> Result<(), Blocker> {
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

/// Holds only the first connection to a cluster, which is the one that its status does not know of.
async fn await_nodes(
    target: &ClusterTarget,
    transport: &Transport,
    id: Option<&String>,
) -> Result<(), Blocker> {
    let wanted = target.spec.min_ready_nodes.unwrap_or(0) as usize;
    let is_known = |status: &ClusterTargetStatus| {
        id.map_or(status.server_version.is_some(), |id| status.cluster_id.as_ref() == Some(id))
    };
    if wanted == 0 || target.status.as_ref().is_some_and(is_known) {
        return Ok(());
    }
    let message = match transport.ready_nodes(wanted).await {
        Ok(ready) if ready >= wanted => return Ok(()),
        Ok(ready) => format!("{ready} of {wanted} nodes are Ready"),
        Err(error) => format!("cannot count the nodes: {}", error.describe(false)),
    };
    Err(Blocker::new(Reason::WaitingForNodes, message))
}
