//! One target cluster: connect, discover, apply, delete, watch.

mod account;
mod budget;
mod capabilities;
mod collection;
pub mod dial;
mod discovery;
pub mod error;
mod http2;
mod objects;
mod pool;
mod probe;
mod slots;
mod tls;
mod transport;
mod warnings;
mod watch;

use std::sync::Arc;

use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

pub use self::{
    account::Account,
    discovery::{KindState, ServedKind},
    error::Error,
    objects::{Guard, ObjectApi, Propagation},
    probe::ClusterId,
    slots::Flow,
    transport::{Fence, NOT_READY, STARTUP_TIMEOUT, Transport, TransportOptions},
    warnings::Warnings,
    watch::{Cached, Watch, WatchScope},
};

/// A cluster, from the moment it answered until it stops answering or its credentials change.
///
/// What is known about the cluster lives here, so none of it outlives an outage, across which the
/// cluster may have been restored or replaced.
pub struct Cluster {
    pub transport: Arc<Transport>,
    /// The UID of its `kube-system` namespace, if the credentials may read it.
    pub id: Option<String>,
    is_management: OnceCell<bool>,
    discovery: discovery::Cache,
    watches: watch::Registry,
    closed: CancellationToken,
}

impl Cluster {
    pub fn new(transport: Arc<Transport>, id: Option<String>) -> Self {
        Self {
            transport,
            id,
            is_management: OnceCell::new(),
            discovery: discovery::Cache::default(),
            watches: watch::Registry::default(),
            closed: CancellationToken::new(),
        }
    }

    /// Its ID and its address. ClusterTargets that share either one lead to the same cluster.
    pub fn identifiers(&self) -> Vec<String> {
        self.id.iter().cloned().chain([self.transport.server().to_owned()]).collect()
    }

    /// Stops its watches, and whoever applies to it. Requests for cleaning up still work.
    pub fn close(&self) {
        self.closed.cancel();
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }
}
