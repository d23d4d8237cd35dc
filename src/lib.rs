//! whenready is a Kubernetes operator that applies manifests to other clusters the moment they can
//! take them. This crate is its binary; the library's one entry point is [`main`].
//!
//! ```text
//! Secret ──▶ ClusterTarget ──▶ one live connection (client, discovery, watches)
//!                  │                         │
//! ManagedManifest ─┴─▶ Delivery (one per manifest and target) ──▶ objects on the target
//!         ▲                    │
//!         └──── summary ───────┘
//! ```
//!
//! Each group of modules imports only from the groups above it.

// The three kinds and their conditions.
mod api;

// Pure: no async, no client, time as an argument.
mod credentials;
mod health;
mod object;
mod plan;
mod render;

// One target cluster. Knows nothing of the three kinds.
mod auth;
mod cluster;
mod task;

// The management cluster.
mod cli;
mod controller;
mod telemetry;

pub use cli::main;
