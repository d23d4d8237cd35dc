//! The built operator, with the chart's RBAC, against real API servers. One file for each topic.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod accounts;
mod arrival;
mod bad_input;
mod clouds;
mod commands;
mod connection;
mod diff;
mod diff_agrees;
mod drift;
mod examples;
mod failover;
mod faults;
mod files;
mod fleet;
mod gates;
mod health;
mod install;
mod isolation;
mod layouts;
mod leaks;
mod limits;
mod model;
mod namespaces;
mod ownership;
mod pruning;
mod reading;
mod released;
mod restore;
mod stand_ins;
mod support;
mod teardown;
mod tls;
mod upgrade;
mod variables;
mod wakeups;
mod warnings;
