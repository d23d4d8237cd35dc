//! TODO

pub mod restrict;
