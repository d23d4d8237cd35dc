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
mod dial;
mod discovery;
mod error;
mod fence;
pub mod field_path;
mod http2;
mod kind;
mod objects;
mod observed;
mod pool;
mod probe;
mod refused;
mod slots;
mod tls;
mod transport;
mod warnings;
mod watch;

pub use self::{
    account::Account,
    auth::{
        local::LocalCluster,
        service::Environment,
        shared::{Grant, no_shared_account},
    },
    cluster::Cluster,
    collection::Collection,
    connect::{Secrets, check_cluster_id},
    credentials::{
        ConnectionSettings, Login,
        address::{Address, Trust},
        expiry::Validity,
        input::Input,
        policy::{Caller, Policy},
    },
    dial::dialer,
    discovery::{KindState, group_of, is_established},
    error::{Cause, Error, IMMUTABLE, Refusal},
    fence::Fence,
    kind::ServedKind,
    objects::{Guard, ObjectApi, Propagation, escape},
    observed::{JobOutcome, Observed},
    probe::ClusterId,
    slots::{Flow, RequestSlots},
    transport::{Call, NOT_READY, STARTUP_TIMEOUT, Transport, TransportOptions},
    warnings::Warnings,
    watch::{Cached, Watch, cache::WatchScope},
};
