//! TODO

pub mod annotations;
pub mod runner;
pub mod steps;
