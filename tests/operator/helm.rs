//! Charts, from their download to their hooks.

mod commands;
mod deletion;
mod downloads;
mod failures;
mod hooks;
mod passwords;
mod renders;
