//! The commands, and what else users install and run.

mod dashboard;
mod diff;
mod diff_agrees;
mod examples;
mod health;
mod install;
mod on_call;
mod operator_chart;
mod public_names;
mod render;
mod status_and_wait;
mod ui;
mod validate_and_wrap;
