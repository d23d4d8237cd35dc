//! What the operator tells the outside: logs, events, metrics and probes.

mod events;
pub mod logs;
mod metrics;
pub mod server;

pub use self::{
    events::Events,
    metrics::{Metrics, Operation},
};
