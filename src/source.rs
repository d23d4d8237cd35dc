//! Fetches, stores and unpacks whatever a manifest refers to.

mod address;
pub mod artifact;
pub mod client;
pub mod data;
pub mod error;
pub mod fetch;
pub mod https;
mod login;
mod oci;
pub mod stored;
pub mod tarball;

pub use self::{
    address::SourceHosts,
    artifact::{Artifact, Artifacts, Download, MAX_DOWNLOAD_BYTES},
    client::{Client, Response},
    data::{SourceData, Sources},
    fetch::Fetch,
    https::USER_AGENT,
    tarball::Allowance,
};
