//! The built operator, with the chart's RBAC, against real API servers. One file for each topic.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod accounts;
mod arrival;
mod bad_input;
mod chart_commands;
mod chart_deletion;
mod chart_failures;
mod chart_hooks;
mod chart_renders;
mod chart_support;
mod clouds;
mod commands;
mod connection;
mod diff;
mod diff_agrees;
mod downloads;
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
mod patches;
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
