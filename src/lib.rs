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
//! Each group of modules imports only from the groups above it. `scripts/layers.sh` reads the groups from
//! this file and checks that. `docs/architecture.md` follows one manifest through them.

// Layer: the four kinds and their conditions.
mod api;

// Layer: pure code, with no async and no client, and with time as an argument.
mod health;
mod object;

// Layer: target clusters. Nothing here knows of the management cluster.
mod engine;
mod helm;
mod task;

// Layer: the management cluster.
mod cli;

mod text;

mod target;

mod source;

mod sandbox;

mod manifest;

mod operator;

mod delivery;

pub use cli::main;
