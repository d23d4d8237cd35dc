//! What the operator tells the outside: logs, events, metrics and probes.

pub mod events;
pub mod logs;
pub mod metrics;
mod not_ready;
pub mod server;
mod target_metrics;
