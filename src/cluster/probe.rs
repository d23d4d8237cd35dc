//! Whether a cluster answers, accepts the credentials, and which cluster it is.

use std::time::Duration;

use serde_json::Value;

use super::{Cluster, Error, Transport, objects::escape, transport::Call};
use crate::{
    api::{Blocker, Reason, condition::printable},
    credentials::{Login, Trust},
    object::{Live, live::items},
};

const DEADLINE: Duration = Duration::from_secs(10);

/// The UID of the `kube-system` namespace. `None` if the credentials may not read it.
pub type ClusterId = Option<String>;

impl Cluster {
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
        match self.call_now::<Live>(&Call::get("/api/v1/namespaces/kube-system"), DEADLINE).await {
            Ok(namespace) if namespace.uid().is_empty() => Err(Error::NotKubernetes),
            Ok(namespace) => Ok(Some(printable(namespace.uid()))),
            Err(error) if error.says("is forbidden") && !error.says("system:anonymous") => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn version(&self) -> Option<String> {
        let info = self.call_now::<Live>(&Call::get("/version"), DEADLINE).await.ok()?;
        info.json()["gitVersion"].as_str().map(printable)
    }

    /// Counts Ready nodes, and stops at `enough`.
    pub async fn ready_nodes(&self, enough: usize) -> Result<usize, Error> {
        let is_ready = |node: &&Value| {
            items(&node["status"]["conditions"]).iter().any(|c| c["type"] == "Ready" && c["status"] == "True")
        };
        let mut ready = 0;
        let mut next = String::new();
        loop {
            let page: Value = self
                .call_now(&Call::get(format!("/api/v1/nodes?limit=100&continue={}", escape(&next))), DEADLINE)
                .await?;
            ready += items(&page["items"]).iter().filter(is_ready).count();
            match page["metadata"]["continue"].as_str() {
                Some(token) if !token.is_empty() && ready < enough => token.clone_into(&mut next),
                _ => return Ok(ready),
            }
        }
    }

    /// What a failure of [`Self::identify`] means for the target.
    pub fn diagnose(&self, error: &Error) -> Blocker {
        let credential = match &self.settings.login {
            Login::Static { bearer: Some(_), identity: Some(_) } => "the token and the client certificate",
            Login::Static { bearer: Some(_), .. } => "the token",
            Login::Static { .. } => "the client certificate",
            Login::Cloud(_) => "the minted token",
            Login::Missing => "the token of auth.serviceAccount",
        };
        let blocker = match (error, error.code()) {
            (Error::Login(blocker), _) => return blocker.clone(),
            (Error::Tls(problem), _) if self.settings.address.trust == Trust::SystemRoots => Blocker::new(
                Reason::TlsFailed,
                format!("{problem} (the Secret has no CA, so the system's were used)"),
            ),
            (Error::Tls(problem), _) => Blocker::new(Reason::TlsFailed, *problem),
            (_, Some(401)) => Blocker::new(Reason::Unauthorized, format!("the server rejects {credential}")),
            (_, Some(403)) => {
                Blocker::new(Reason::Unauthorized, format!("the server does not recognise {credential}"))
            }
            (_, Some(404)) => Blocker::new(Reason::Unreachable, "no kube-system namespace there yet"),
            _ => Blocker::new(Reason::Unreachable, error.to_string()),
        };
        blocker.within(self.server())
    }
}
