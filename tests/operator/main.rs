//! The built operator, with the chart's RBAC, against real API servers. One file for each topic.

#![expect(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod arrival;
mod bad_input;
mod connection;
mod drift;
mod health;
mod install;
mod model;
mod ownership;
mod pruning;
mod reading;
mod support;
mod teardown;
