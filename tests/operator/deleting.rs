//! What is deleted, and what must not be.

mod pruning;
mod removal_limit;
mod teardown;
