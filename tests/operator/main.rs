//! The built operator, with the chart's RBAC, against real API servers. One folder for each subject.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod applying;
mod cli;
mod deleting;
mod fleets;
mod helm;
mod resilience;
mod sources;
mod standalone;
mod support;
mod targets;
