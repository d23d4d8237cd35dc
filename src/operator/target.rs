//! The ClusterTarget controller connects to a cluster, probes it, and publishes the connection.

pub mod connection;
mod given_credentials;
pub mod service_account;
mod teams;
mod token_store;

use std::{sync::Arc, time::Duration};

use k8s_openapi::{api::core::v1::Namespace, jiff::Timestamp};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::{connection::Slot, given_credentials::GivenCredentials, service_account::ServiceAccountAuth};
use super::{
    context::Context,
    notify,
    runtime::{runner::Reconcile, store::Store},
};
use crate::{
    api::{
        Blocker, ClusterTarget, ClusterTargetStatus, Condition, DEGRADED, FINALIZER, HasConditions, Key,
        Lifecycle, READY, Reason, SHARED,
    },
    delivery::{Error, IndexKey},
    target::{
        self, Cluster, ClusterId, Login, NOT_READY, STARTUP_TIMEOUT, Transport, Validity, check_cluster_id,
        connect,
    },
    task::{Alarm, Backoff, RetryPolicy, Waker},
};

/// With the probe's own deadline, this notices a silent cluster within 20 s.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// A control plane behind a load balancer can be upgraded without an outage.
const VERSION_INTERVAL: Duration = Duration::from_secs(30);
/// Longer than the longest pause between retries, so that the condition stays while its cause does.
const DEGRADED_FOR: Duration = Duration::from_mins(6);

/// How long a deleted target waits to see whether its manifests are deleted too.
const DELETION_GRACE: Duration = Duration::from_secs(5);
/// How long it waits if it cannot find out whether its namespace is being deleted.
const DOUBT_GRACE: Duration = Duration::from_mins(1);

pub struct Reconciler {
    _notifier: AbortOnDropHandle<()>,
    context: Arc<Context>,
    key: Key,
    waker: Waker,
    /// Fires when the ClusterTarget or its credentials change.
    inputs: Waker,
    /// Fires when a request suggests that the cluster has gone away.
    trouble: Waker,
    slot: Slot,
    given: GivenCredentials,
    /// When the credential in the Secret is valid.
    validity: Option<Validity>,
    /// The expiry that was last warned of.
    warned_of: Option<Timestamp>,
    account_auth: ServiceAccountAuth,
    next_probe: Instant,
    failures: Backoff,
    /// Since when the API server has been answering, and saying that it is not ready.
    starting_since: Option<Instant>,
    version: Option<String>,
    next_version_check: Instant,
    deleted_at: Option<Instant>,
}

enum Reconfiguration {
    SameAddress,
    /// A connected target now has this server, or another CA.
    Moved(String),
}

impl Reconcile for Reconciler {
    type Resource = ClusterTarget;

    fn store(context: &Context) -> &Store<ClusterTarget> {
        &context.targets
    }

    fn new(context: Arc<Context>, target: &Arc<ClusterTarget>, waker: Waker) -> Self {
        let key = Key::of(&**target);
        let trouble = waker.child();
        Self {
            _notifier: notify::start(&context, &**target),
            slot: Slot::new(context.connections.clone(), key.clone()),
            inputs: waker.child(),
            given: GivenCredentials::new(),
            validity: None,
            warned_of: None,
            account_auth: ServiceAccountAuth::new(context.clone(), key.clone(), trouble.clone()),
            next_probe: Instant::now(),
            failures: Backoff::default(),
            starting_since: None,
            version: None,
            next_version_check: Instant::now(),
            deleted_at: None,
            context,
            key,
            waker,
            trouble,
        }
    }

    async fn reconcile(&mut self, target: Arc<ClusterTarget>, alarm: &Alarm) -> Result<(), Error> {
        let context = self.context.clone();
        if target.is_deleting() && (!target.has_finalizer(FINALIZER) || self.may_be_deleted(alarm).await) {
            return self.finalize(target).await;
        }
        context.targets.set_finalizer(target, true).await?;
        self.inputs.reset();
        let Some(target) = context.targets.get(&self.key, &self.inputs) else { return Ok(()) };

        let reconfiguration = self.configure(&target).await?;
        if self.given.awaits_owner {
            return Ok(());
        }
        let inputs = self.inputs.clone();
        let cluster = if let Reconfiguration::Moved(server) = reconfiguration {
            // Ready must not refer to the old cluster while the new one is slow to answer.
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
        if let Some(at) = self.slot.cleanup_connection_expires() {
            alarm.set(at);
        }
        let shared = teams::sync(&context, &target, &self.waker).await;
        if matches!(shared, Some(Err(_))) {
            alarm.set(Instant::now() + HEARTBEAT);
        }
        // The token is stored before the status is, so that `Connected` still holds after a restart.
        self.account_auth.save().await?;

        if let Ok(cluster) = &cluster
            && (self.version.is_none() || Instant::now() >= self.next_version_check)
        {
            self.next_version_check = Instant::now() + VERSION_INTERVAL;
            self.version = cluster.transport.version().await;
        }
        let status = self.status(&target, &cluster, shared);
        let ids =
            target.status.as_ref().and_then(|old| old.cluster_id.clone()).zip(status.cluster_id.clone());
        let was_degraded = Condition::find(target.conditions(), DEGRADED).is_some();
        let target = context.report(&context.targets, target, status).await?;
        if let Some(degraded) = Condition::find(target.conditions(), DEGRADED).filter(|_| !was_degraded) {
            context.events.publish(&*target, Reason::ResponseTooLarge, &degraded.message);
        }
        if let Some((old, new)) = ids.filter(|(old, new)| old != new) {
            let message = format!("the cluster was replaced: its ID was {old}, and is {new}");
            context.events.publish(&*target, Reason::ClusterReplaced, &message);
        }
        self.warn_of_expiry(&target);
        Ok(())
    }
}

impl Reconciler {
    /// Manifests that are deleted along with their target need its connection.
    async fn may_be_deleted(&mut self, alarm: &Alarm) -> bool {
        let deleted_at = *self.deleted_at.get_or_insert_with(Instant::now);
        if !alarm.is_due_or_set(deleted_at + DELETION_GRACE) {
            return false;
        }
        let Context { deliveries, manifests, .. } = &*self.context;
        let mut unfinished = deliveries.find(&IndexKey::ToTarget(self.key.clone()), &self.waker);
        unfinished.retain(|delivery| delivery.has_finalizer(FINALIZER));
        let is_cleaning_up = unfinished.iter().any(|delivery| {
            let manifest = manifests.get(&delivery.manifest_key(), &self.waker);
            delivery.is_deleting() || manifest.is_some_and(|manifest| manifest.is_deleting())
        });
        if unfinished.is_empty() || is_cleaning_up {
            return !is_cleaning_up;
        }
        // Kubernetes empties a namespace kind by kind, in any order, and a busy cluster takes long to reach the manifests.
        match self.context.is_deleting::<Namespace>(&self.key.namespace).await {
            Ok(is_deleting) => !is_deleting,
            Err(_) => alarm.is_due_or_set(deleted_at + DOUBT_GRACE),
        }
    }

    async fn finalize(&mut self, target: Arc<ClusterTarget>) -> Result<(), Error> {
        self.slot.close();
        if target.has_finalizer(FINALIZER) {
            teams::remove(&self.context, &target).await;
            self.account_auth.remove(&target, self.given.transport.as_ref().ok()).await?;
        }
        self.context.targets.set_finalizer(target, false).await.map(drop)
    }

    /// Takes in changes of the spec and the Secrets, and stops using a connection that they rule out.
    async fn configure(&mut self, target: &ClusterTarget) -> Result<Reconfiguration, Error> {
        self.account_auth.load(target).await?;
        if !self.given.refresh(&self.context, target, &self.inputs, &self.trouble).await? {
            return Ok(Reconfiguration::SameAddress);
        }
        self.next_probe = Instant::now();
        self.failures = Backoff::default();
        self.renew_token().await;
        let Ok(from_secret) = self.given.transport.clone() else {
            self.validity = None;
            self.close_unless_allowed(target, None);
            return Ok(Reconfiguration::SameAddress);
        };
        self.validity = from_secret.validity(Timestamp::now());
        let has_moved = self.has_moved(target, &from_secret);
        let transport = self.account_auth.transport(target, &from_secret);
        self.close_unless_allowed(target, Some(transport.as_ref().unwrap_or(&from_secret)));
        Ok(if has_moved {
            Reconfiguration::Moved(from_secret.server().to_owned())
        } else {
            Reconfiguration::SameAddress
        })
    }

    /// Some provisioners write a new token every few minutes. If it leads to the same cluster, the connection and its
    /// watches stay.
    async fn renew_token(&mut self) {
        let (Some(cluster), Ok(new)) = (self.slot.cluster(), &self.given.transport) else { return };
        let Some(token) = new.token().filter(|_| cluster.transport.may_take_token_of(new)) else { return };
        let is_same = tokio::select! {
            id = new.identify() => id.is_ok_and(|id| id.is_some() && id == cluster.id),
            () = self.inputs.woken() => false,
        };
        if is_same {
            cluster.transport.set_token(token);
            self.given.transport = Ok(cluster.transport.clone());
        }
    }

    /// Whether a connected target now has another server or another CA.
    fn has_moved(&self, target: &ClusterTarget, new: &Transport) -> bool {
        let has_new_server =
            target.status.as_ref().is_some_and(|status| status.server.as_deref() != Some(new.server()));
        let has_new_ca = self
            .slot
            .last()
            .is_some_and(|old| old.transport.settings.address.trust != new.settings.address.trust);
        target.is_connected() && (has_new_server || has_new_ca)
    }

    /// `transport` is the one to use from now on, if there is one.
    fn close_unless_allowed(&mut self, target: &ClusterTarget, transport: Option<&Arc<Transport>>) {
        let Some(cluster) = self.slot.last() else { return };
        let is_withdrawn = transport.is_none_or(|transport| !Arc::ptr_eq(transport, &cluster.transport));
        // A share that has ended must not even serve to clean up.
        let was_shared = is_withdrawn && matches!(cluster.transport.settings.login, Login::Shared(_));
        if was_shared || target.spec.suspended() || check_cluster_id(target, cluster.id.as_deref()).is_err() {
            self.slot.close();
        } else if is_withdrawn {
            self.slot.keep_for_cleanup(Instant::now());
        }
    }

    async fn connect(&mut self, target: &ClusterTarget, alarm: &Alarm) -> Result<Arc<Cluster>, Blocker> {
        let from_secret = self.given.transport.clone()?;
        if self.trouble.reset() && self.slot.cluster().is_some() {
            self.next_probe = Instant::now();
        }
        if let Some(state) = self.slot.state()
            && !alarm.is_due_or_set(self.next_probe)
        {
            return state.clone();
        }
        let cluster = self.probe(target, &from_secret).await;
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
        from_secret: &Arc<Transport>,
    ) -> Result<Arc<Cluster>, Blocker> {
        let (transport, id) = self.sign_in(target, from_secret).await?;
        if let Some(same) = self
            .slot
            .cluster()
            .filter(|cluster| cluster.id == id && Arc::ptr_eq(&cluster.transport, &transport))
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
        from_secret: &Arc<Transport>,
    ) -> Result<(Arc<Transport>, ClusterId), Blocker> {
        let is_missing = from_secret.settings.login == Login::Missing;
        if let Some(as_account) = self.account_auth.transport(target, from_secret) {
            match self.identify(target, &as_account).await {
                Ok(id) => {
                    self.account_auth.renew_if_due(target).await;
                    return Ok((as_account, id));
                }
                Err(blocker) if blocker.reason != Reason::Unauthorized || is_missing => return Err(blocker),
                Err(_) => {}
            }
        }
        if is_missing {
            return Err(self.account_auth.explain(target, from_secret, connect::no_credential(target)));
        }
        let id = self.identify(target, from_secret).await;
        let id = id.map_err(|blocker| self.account_auth.explain(target, from_secret, blocker))?;
        if target.is_deleting() {
            return Ok((from_secret.clone(), id));
        }
        match self.account_auth.set_up(target, from_secret).await? {
            same if Arc::ptr_eq(&same, from_secret) => Ok((same, id)),
            as_account => self.identify(target, &as_account).await.map(|id| (as_account, id)),
        }
    }

    async fn identify(
        &mut self,
        target: &ClusterTarget,
        transport: &Transport,
    ) -> Result<ClusterId, Blocker> {
        let (id, is_starting) = if let Some(cluster) = self.slot.cluster() {
            (confirm(cluster, transport).await, false)
        } else {
            tokio::join!(transport.identify(), transport.is_starting())
        };
        self.starting_since =
            (is_starting && id.is_ok()).then(|| self.starting_since.unwrap_or_else(Instant::now));
        let id = id.map_err(|error| transport.diagnose(&error))?;
        if self.starting_since.is_some_and(|since| since.elapsed() < STARTUP_TIMEOUT) {
            return Err(Blocker::new(Reason::Unreachable, NOT_READY).within(transport.server()));
        }
        check_cluster_id(target, id.as_deref()).map(|()| id)
    }

    fn validity(&self) -> Option<Validity> {
        self.account_auth.validity().or(self.validity)
    }

    fn warn_of_expiry(&mut self, target: &ClusterTarget) {
        let validity = self.validity();
        self.context.metrics.note_expiry(&self.key, validity);
        if let Some(Validity { until, .. }) =
            validity.filter(|validity| Timestamp::now() >= validity.warn_at())
            && self.warned_of.replace(until) != Some(until)
        {
            let message = format!(
                "the credential expires at {until:.0} and has not been renewed; update the Secret, or set spec.auth"
            );
            self.context.events.publish(target, Reason::CredentialsExpiring, &message);
        }
    }

    fn status(
        &self,
        target: &ClusterTarget,
        cluster: &Result<Arc<Cluster>, Blocker>,
        shared: Option<Result<String, Blocker>>,
    ) -> ClusterTargetStatus {
        let before = target.status.clone().unwrap_or_default();
        let condition = |kind, holds, reason, message: &str| {
            Condition::new(kind, holds, reason, message, target.generation(), Timestamp::now())
        };
        let outcome = |kind, reason, result: Result<String, Blocker>| match result {
            Ok(message) => condition(kind, true, reason, &message),
            Err(blocker) => condition(kind, false, blocker.reason, &blocker.message),
        };
        let ready = cluster.clone().and_then(|cluster| {
            let is_valid = target.spec.check_schedule().and_then(|()| teams::check(&self.context, target));
            is_valid.map_err(|mistake| Blocker::new(Reason::InvalidTarget, mistake))?;
            Ok(format!("connected to {}", cluster.transport.server()))
        });
        let oversized =
            cluster.as_ref().ok().and_then(|cluster| cluster.transport.oversized_within(DEGRADED_FOR));
        let conditions = [
            Some(outcome(READY, Reason::Connected, ready)),
            oversized.map(|message| condition(DEGRADED, true, Reason::ResponseTooLarge, &message)),
            shared.map(|shared| outcome(SHARED, Reason::Ready, shared)),
        ];
        ClusterTargetStatus {
            conditions: conditions
                .into_iter()
                .flatten()
                .map(|condition| condition.following(target.conditions()))
                .collect(),
            observed_generation: target.generation(),
            server: self
                .given
                .transport
                .as_ref()
                .ok()
                .map(|transport| transport.server().to_owned())
                .or(before.server),
            notifications: before.notifications,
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

/// The ID of whatever answers at the address of a connected cluster.
async fn confirm(cluster: &Cluster, transport: &Transport) -> Result<ClusterId, target::Error> {
    match transport.identify_again().await {
        // A cluster that throttles is alive, and nothing says that it is another one.
        Err(target::Error::Throttled(_)) => Ok(cluster.id.clone()),
        result => result,
    }
}

/// Waits for `minReadyNodes`, on the first connection to a cluster only.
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
