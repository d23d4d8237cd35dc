//! One manifest on one target.

mod bundle;
mod cache;
mod content;
mod context;
mod converge;
mod delivered;
pub mod dependencies;
pub mod error;
mod fleet;
mod gates;
mod hooks;
mod limit;
mod outputs;
mod peer_index;
mod peers;
mod progress;
mod record;
mod release;
mod repair;
pub mod resolved;
mod state;
mod steps;
mod wait_for;

pub use self::{
    bundle::{Bundle, TargetContent},
    cache::{Cache, IndexKey, Indexed, Replaced},
    context::{Goal, Stop},
    dependencies::{SAME_CHANGE_WITHIN, Sighting},
    error::Error,
    fleet::{ALL_NAMESPACES, Fleet},
    outputs::OutputValues,
    peer_index::PeerIndexes,
    progress::Progress,
    record::{Record, StoredRender},
    resolved::{Assignment, ResolvedManifest, Standing},
    state::{Shared, State},
    steps::{remove, run},
};
