//! Decisions: from what is wanted, recorded and seen, to what to apply, release and delete.

pub mod dependencies;
pub mod drift;
pub mod ignore;
pub mod inventory;
pub mod ownership;
pub mod removal;
pub mod report;
pub mod retry;
pub mod step;
