//! Whether a cluster answers, accepts the credentials, and which cluster it is.

use std::time::Duration;

use super::{Cluster, Error, Transport, transport::Call};
use crate::{
    api::{Blocker, Reason, condition::printable},
    object::Live,
};

const DEADLINE: Duration = Duration::from_secs(10);

/// The UID of the `kube-system` namespace. `None` if the credentials may not read it.
pub type Identity = Option<String>;

impl Cluster {
    /// Whether the address still leads to this cluster. If not, its target is told to look.
    pub async fn is_itself(&self) -> bool {
        let is_itself = self.transport.identify().await.is_ok_and(|id| id == self.id);
        if !is_itself {
            self.transport.report_trouble();
        }
        is_itself
    }
}

impl Transport {
    /// `/version` would not do, because it answers anonymous callers too.
    pub async fn identify(&self) -> Result<Identity, Error> {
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

    /// What a failure of [`Self::identify`] means for the target.
    pub fn diagnose(&self, error: &Error) -> Blocker {
        let credential = match (&self.settings.bearer, &self.settings.identity) {
            (Some(_), Some(_)) => "the token and the client certificate",
            (Some(_), None) => "the token",
            (None, _) => "the client certificate",
        };
        let blocker = match (error, error.code()) {
            (Error::Tls(problem), _) => Blocker::new(Reason::TlsFailed, *problem),
            (_, Some(401)) => Blocker::new(Reason::Unauthorized, format!("the server rejects {credential}")),
            (_, Some(403)) => {
                Blocker::new(Reason::Unauthorized, format!("the server does not recognise {credential}"))
            }
            (_, Some(404)) => Blocker::new(Reason::Unreachable, "no kube-system namespace there yet"),
            _ => Blocker::new(Reason::Unreachable, error.to_string()),
        };
        blocker.within(&self.settings.server)
    }
}
