//! What the controllers run on: caches, watches, writes, one task per resource, and the Lease.

pub mod blobs;
mod changes;
pub mod digest_key;
pub mod fairness;
pub mod leader;
pub mod metadata;
pub mod namespaces;
pub mod runner;
pub mod sources;
pub mod store;
pub mod watches;
pub mod writes;
