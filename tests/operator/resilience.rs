//! Faults, restarts, restores, upgrades and bad neighbours.

mod busy;
mod distance;
mod failover;
mod faults;
mod isolation;
mod model;
mod model_of_faults;
mod restore;
mod upgrade;
