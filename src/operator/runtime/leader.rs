//! Leader election on a Lease.
//!
//! No clock is compared with another. A standby waits `DURATION` from when it last saw the Lease
//! change. A leader stops `TERM` after it last *started* a renewal that went through, which is earlier.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ObjectMeta, PostParams, Preconditions},
};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{delivery::error::cause, target::Fence, task::Waker};

/// The command line finds the Leases by this label, to tell whether an operator runs.
pub const LEASE_LABEL: &str = "whenready.dev/operator";
/// The namespaces that the holder serves, separated by commas. It is empty for all.
const NAMESPACES_ANNOTATION: &str = "whenready.dev/namespaces";

const DURATION_SECONDS: i32 = 15;
const TERM: Duration = Duration::from_secs(10);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const REQUEST_DEADLINE: Duration = Duration::from_secs(3);

pub fn serves(lease: &Lease, namespace: &str) -> bool {
    let served = lease.annotations().get(NAMESPACES_ANNOTATION);
    served.is_some_and(|served| served.is_empty() || served.split(',').any(|name| name == namespace))
}

/// For reports only. The election itself compares no clocks.
pub fn is_held(lease: &Lease, now: Timestamp) -> bool {
    lease.spec.as_ref().is_some_and(|spec| {
        let seconds = i64::from(spec.lease_duration_seconds.unwrap_or(DURATION_SECONDS));
        spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty())
            && spec.renew_time.as_ref().is_some_and(|time| now.as_second() - time.0.as_second() <= seconds)
    })
}

/// For an operator without leader election. A Lease from the time when it had one would say that it does not run.
pub async fn delete_abandoned_lease(client: Client, name: String) {
    let api = Api::<Lease>::default_namespaced(client);
    // The previous pod's last renewal may not have expired yet.
    for _ in 0..2 {
        let Ok(Some(lease)) = api.get_opt(&name).await else { return };
        if lease.labels().contains_key(LEASE_LABEL) && !is_held(&lease, Timestamp::now()) {
            let unchanged = Preconditions { uid: lease.uid(), resource_version: lease.resource_version() };
            api.delete(&name, &DeleteParams::default().preconditions(unchanged)).await.ok();
            return;
        }
        sleep(2 * TERM).await;
    }
}

pub struct Election {
    api: Api<Lease>,
    name: String,
    namespaces: String,
    identity: String,
    fence: Fence,
}

impl Election {
    /// The client must not be the controllers', so that no renewal queues behind the controllers' requests.
    pub fn new(client: Client, name: String, namespaces: &[String], fence: Fence) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "whenready".to_owned());
        fence.open_until(Instant::now());
        Self {
            api: Api::default_namespaced(client),
            name,
            namespaces: namespaces.join(","),
            identity: format!("{host}_{:08x}", fastrand::u32(..)),
            fence,
        }
    }

    /// Returns as the leader, with the end of its term. `standing_by` fires once another is seen to lead.
    pub async fn win(&self, standing_by: &Waker) -> Instant {
        let mut seen = None::<(Option<String>, Instant)>;
        let mut failures = 0_u32;
        loop {
            let started = Instant::now();
            let attempt = async {
                let lease = self.api.get_opt(&self.name).await?;
                if let Some((version, spec)) = lease
                    .as_ref()
                    .and_then(|lease| Some((&lease.metadata.resource_version, lease.spec.as_ref()?)))
                    && spec
                        .holder_identity
                        .as_ref()
                        .is_some_and(|holder| !holder.is_empty() && *holder != self.identity)
                {
                    seen.take_if(|(known, _)| known != version);
                    let (_, since) = seen.get_or_insert_with(|| (version.clone(), Instant::now()));
                    let seconds = spec.lease_duration_seconds.unwrap_or(DURATION_SECONDS).unsigned_abs();
                    if since.elapsed() < Duration::from_secs(seconds.into()) {
                        standing_by.wake();
                        return Ok(false);
                    }
                }
                self.claim(lease).await.map(|()| true)
            };
            match timeout(REQUEST_DEADLINE, attempt).await {
                Ok(Ok(true)) => return self.extend(started),
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => {}
                Ok(Err(error)) => {
                    if failures.is_multiple_of(30) {
                        tracing::warn!(
                            lease = self.name,
                            error = cause(&error),
                            "cannot take part in the election"
                        );
                    }
                    failures += 1;
                }
                Ok(Ok(false)) | Err(_) => {}
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Renews the Lease. Returns when that has failed for too long, or another holds it.
    pub async fn hold(&self, mut term_ends: Instant) {
        loop {
            let renewal = async {
                sleep(RENEWAL_INTERVAL).await;
                let started = Instant::now();
                let attempt = async {
                    match self.api.get_opt(&self.name).await? {
                        Some(lease) if !self.holds(&lease) => Ok(false),
                        lease => self.claim(lease).await.map(|()| true),
                    }
                };
                (started, timeout(REQUEST_DEADLINE, attempt).await)
            };
            match timeout_at(term_ends, renewal).await {
                Ok((started, Ok(Ok(true)))) => term_ends = self.extend(started),
                Ok((_, Ok(Ok(false)))) | Err(_) => return self.fence.open_until(Instant::now()),
                Ok(_) => tracing::debug!("cannot renew the Lease"),
            }
        }
    }

    /// Lets a standby take over at once. The controllers must have stopped.
    pub async fn resign(&self) {
        self.fence.open_until(Instant::now());
        let release = async {
            while let Some(mut lease) = self.api.get_opt(&self.name).await?.filter(|lease| self.holds(lease))
            {
                lease.spec.get_or_insert_default().holder_identity = None;
                match self.api.replace(&self.name, &PostParams::default(), &lease).await {
                    // Our own last renewal has landed in between.
                    Err(kube::Error::Api(status)) if status.code == 409 => {}
                    result => return result.map(drop),
                }
            }
            Ok(())
        };
        timeout(REQUEST_DEADLINE, release).await.ok();
    }

    fn holds(&self, lease: &Lease) -> bool {
        lease.spec.as_ref().is_some_and(|spec| spec.holder_identity.as_ref() == Some(&self.identity))
    }

    fn extend(&self, renewal_started: Instant) -> Instant {
        self.fence.open_until(renewal_started + TERM);
        renewal_started + TERM
    }

    /// Fails if the Lease has changed since it was read.
    async fn claim(&self, lease: Option<Lease>) -> Result<(), kube::Error> {
        let exists = lease.is_some();
        let now = Some(MicroTime(Timestamp::now()));
        let mut lease = lease.unwrap_or_else(|| Lease {
            metadata: ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() },
            spec: None,
        });
        if !self.holds(&lease) {
            let transitions =
                lease.spec.and_then(|spec| spec.lease_transitions).map_or(0, |count| count.saturating_add(1));
            lease.spec = Some(LeaseSpec {
                holder_identity: Some(self.identity.clone()),
                lease_duration_seconds: Some(DURATION_SECONDS),
                lease_transitions: Some(transitions),
                acquire_time: now.clone(),
                ..LeaseSpec::default()
            });
        }
        lease.spec.get_or_insert_default().renew_time = now;
        lease.labels_mut().insert(LEASE_LABEL.to_owned(), "true".to_owned());
        lease.annotations_mut().insert(NAMESPACES_ANNOTATION.to_owned(), self.namespaces.clone());
        let params = PostParams::default();
        if exists {
            self.api.replace(&self.name, &params, &lease).await
        } else {
            self.api.create(&params, &lease).await
        }
        .map(drop)
    }
}
