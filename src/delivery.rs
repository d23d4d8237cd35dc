//! One manifest on one target, from its gates to its outputs. The operator, `whenready apply` and `whenready diff` all call [`run`].
//!
//! ```text
//! content ─▶ gates ─▶ release ─▶ pre-hooks ─▶ objects ─▶ post-hooks ─▶ outputs ─▶ limit ─▶ prune
//! ```
//!
//! Nothing here has a client for the management cluster. Other manifests are read from a [`Fleet`], and what must
//! outlast a run goes to a [`Record`].

mod admission;
pub mod apply_record;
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
mod hand_over;
mod hooks;
mod limit;
mod outputs;
mod peer_index;
mod peers;
mod progress;
mod record;
mod release;
mod repair;
mod resolved;
mod state;
mod steps;
mod variants;
mod wait_for;

pub use self::{
    bundle::{Bundle, TargetContent},
    cache::{Cache, IndexKey, Indexed, Replaced},
    context::{Goal, Stop},
    dependencies::{SAME_CHANGE_WITHIN, Sighting},
    error::{Error, render_failure},
    fleet::{ALL_NAMESPACES, Fleet},
    outputs::OutputValues,
    peer_index::PeerIndexes,
    progress::Progress,
    record::{Record, StoredRender},
    resolved::{Assignment, ResolvedManifest, Standing, not_reached, suspension},
    state::{Shared, State},
    steps::{remove, run},
    variants::{Opener, Variants},
};

#[cfg(test)]
mod tests;
