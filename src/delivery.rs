//! One manifest on one target.

mod content;
pub mod dependencies;
mod outputs;
pub mod resolved;
mod wait_for;

pub use self::{
    content::TargetObjects,
    dependencies::{SAME_CHANGE_WITHIN, Sighting},
    outputs::{OutputReader, OutputValues},
    resolved::{Assignment, ResolvedManifest, Standing},
    wait_for::WaitFor,
};
