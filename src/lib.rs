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
//! Each module imports only from those above it, which `scripts/layers.sh` checks. `docs/architecture.md` says what
//! each is for, and follows one manifest through them.

// Proving that a reconcile is `Send` follows its futures down to the HTTP client.
#![recursion_limit = "256"]

mod api;

mod text;

mod task;

mod object;

mod health;

mod sandbox;

mod source;

mod manifest;

mod target;

mod engine;

mod helm;

mod delivery;

mod operator;

mod standalone;

mod cli;

pub use cli::main;
