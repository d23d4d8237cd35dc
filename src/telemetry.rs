//! What the operator tells the outside: logs, events, metrics and probes.

mod events;
pub mod logs;
mod metrics;
pub mod server;
mod target_metrics;

pub use self::{
    events::Events,
    metrics::{Metrics, Operation},
};
