//! Whether a cluster answers, accepts the credentials, and which cluster it is.

use std::{ops::ControlFlow, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use serde::de::IgnoredAny;

use super::{
    cluster::Cluster,
    collection::Collection,
    credentials::{Login, address::Trust},
    error::Error,
    transport::{Call, Transport},
};
use crate::{
    api::{Blocker, Reason, printable},
    object::{Live, items},
};

const DEADLINE: Duration = Duration::from_secs(10);

/// The UID of the `kube-system` namespace. `None` if the credentials may not read it.
pub type ClusterId = Option<String>;

impl Cluster {
    /// Whether this is the management cluster. Unless the target is `local`, both sides must be able to read its ID.
    pub async fn is_management(&self) -> Result<bool, kube::Error> {
        let compare_ids = async || {
            let Some(management) = self.transport.management.clone() else { return Ok(false) };
            let namespaces = kube::Api::<Namespace>::all(management);
            match namespaces.get("kube-system").await {
                Err(kube::Error::Api(status)) if status.code == 403 => Ok(false),
                found => Ok(self.id.is_some() && found?.metadata.uid == self.id),
            }
        };
        let login = match &self.transport.settings.login {
            Login::Shared(grant) => &grant.issuer.settings.login,
            login => login,
        };
        if matches!(login, Login::Local(_)) {
            return Ok(true);
        }
        self.is_management.get_or_try_init(compare_ids).await.copied()
    }

    /// Whether the address still leads to this cluster. If not, its ClusterTarget is woken to probe it.
    pub async fn has_same_id(&self) -> bool {
        let has_same_id = self.transport.identify().await.is_ok_and(|id| id == self.id);
        if !has_same_id {
            self.transport.report_trouble();
        }
        has_same_id
    }
}

impl Transport {
    /// `/version` would not do, because it answers anonymous callers too.
    pub async fn identify(&self) -> Result<ClusterId, Error> {
        let found = self.call_now::<Live>(&Call::get("/api/v1/namespaces/kube-system"), DEADLINE).await;
        match self.unless_starting(found).await {
            Ok(namespace) if namespace.uid().is_empty() => Err(Error::NotKubernetes),
            Ok(namespace) => Ok(Some(printable(namespace.uid()))),
            Err(error) if error.says("is forbidden") && !error.says("system:anonymous") => {
                Ok(match &self.settings.login {
                    Login::Shared(grant) => grant.cluster_id.clone(),
                    _ => None,
                })
            }
            Err(error) => Err(error),
        }
    }

    /// Like [`Self::identify`], for a cluster that has answered before. One broken connection is not an outage.
    pub async fn identify_again(&self) -> Result<ClusterId, Error> {
        match self.identify().await {
            // The watches on that connection hang too, so the cluster has to be connected anew.
            Err(Error::Timeout) => {
                self.retire_connections();
                Err(Error::Timeout)
            }
            Err(error) if matches!(error, Error::Unreachable(_)) || error.code() >= Some(500) => {
                self.retire_connections();
                self.identify().await
            }
            result => result,
        }
    }

    /// Whether the API server says that it is not ready. In its first seconds, it answers before it knows its CRDs
    /// and its RBAC rules.
    pub async fn is_starting(&self) -> bool {
        let answer = self.call_now::<IgnoredAny>(&Call::get("/readyz"), DEADLINE).await;
        // Anybody may ask this, but only once the server has read the rule that says so.
        answer.is_err_and(|error| error.code() == Some(500) || error.says("cannot get path"))
    }

    pub async fn version(&self) -> Option<String> {
        let info = self.call_now::<Live>(&Call::get("/version"), DEADLINE).await.ok()?;
        info.json()["gitVersion"].as_str().map(printable)
    }

    /// Counts Ready nodes, and stops at `enough`.
    pub async fn ready_nodes(&self, enough: usize) -> Result<usize, Error> {
        let mut ready = 0;
        let count = |node: Live| {
            let conditions = items(&node.json()["status"]["conditions"]);
            ready += usize::from(
                conditions
                    .iter()
                    .any(|condition| condition["type"] == "Ready" && condition["status"] == "True"),
            );
            Ok(if ready < enough { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        };
        self.list(
            &Collection { path: "/api/v1/nodes".to_owned(), query: String::new(), metadata_only: false },
            count,
        )
        .await?;
        Ok(ready)
    }

    /// What a failure of [`Self::identify`] means for the target.
    pub fn diagnose(&self, error: &Error) -> Blocker {
        let credential = match &self.settings.login {
            Login::Static { bearer: Some(_), identity: Some(_) } => "the token and the client certificate",
            Login::Static { bearer: Some(_), .. } => "the token",
            Login::Static { .. } => "the client certificate",
            Login::Cloud(_) => "the token issued for spec.auth",
            Login::Local(_) | Login::Shared(_) => "the ServiceAccount's token",
            Login::Missing => "the token of auth.serviceAccount",
        };
        let blocker = match (error, error.code()) {
            (Error::Login(blocker), _) => return blocker.clone(),
            (Error::Tls(problem), _) if self.settings.address.trust == Trust::SystemRoots => Blocker::new(
                Reason::TlsFailed,
                format!("{problem} (the Secret has no CA, so the system's CA certificates were used)"),
            ),
            (Error::Tls(problem), _) => Blocker::new(Reason::TlsFailed, *problem),
            (_, Some(401)) => Blocker::new(Reason::Unauthorized, format!("the server rejects {credential}")),
            (_, Some(403)) => {
                Blocker::new(Reason::Unauthorized, format!("the server does not recognise {credential}"))
            }
            (_, Some(404)) => {
                Blocker::new(Reason::Unreachable, "the cluster has no kube-system namespace yet")
            }
            _ => Blocker::new(Reason::Unreachable, error.to_string()),
        };
        blocker.within(self.server())
    }
}
