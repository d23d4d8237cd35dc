//! Helm hooks: the annotations that define them, the steps that follow from those, and running one step.

pub mod annotations;
pub mod runner;
pub mod steps;
