//! Runs untrusted programs without credentials, and within limits on files, connections, memory and time.

pub mod program;
pub mod restrict;

pub use self::program::{Sandbox, find_program};
