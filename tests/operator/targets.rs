//! Credentials, connections and generated targets.

mod accounts;
mod clouds;
mod connection;
mod discovery;
mod generators;
mod local;
mod secret_layouts;
mod tls;
