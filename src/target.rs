//! One target cluster: its credentials, the connection to it, its discovery and its watches.
//!
//! ```text
//! Secret ─credentials─▶ ConnectionSettings ─connect─▶ Transport ─probe─▶ Cluster
//! ```

mod account;
mod auth;
mod budget;
mod cluster;
mod collection;
pub mod connect;
pub mod credentials;
pub mod dial;
pub mod discovery;
pub mod error;
mod http2;
pub mod objects;
mod observed;
mod pool;
mod probe;
mod slots;
mod tls;
mod transport;
mod warnings;
mod watch;

pub use self::{
    account::Account,
    auth::{local::LocalCluster, service::Environment},
    cluster::Cluster,
    collection::Collection,
    connect::Secrets,
    credentials::{
        ConnectionSettings, Input, Login,
        address::{Address, Trust},
        expiry::Validity,
        policy::{Caller, Policy},
    },
    discovery::{KindState, ServedKind},
    error::{Cause, Error, Refusal},
    objects::{Guard, ObjectApi, Propagation},
    observed::{JobOutcome, Observed},
    probe::ClusterId,
    slots::Flow,
    transport::{Call, Fence, NOT_READY, STARTUP_TIMEOUT, Transport, TransportOptions},
    warnings::Warnings,
    watch::{Cached, Watch, WatchScope},
};
