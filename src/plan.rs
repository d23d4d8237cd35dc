//! Every decision that the engine and the controllers make, as a pure function with a table test.
//!
//! | Question | Module |
//! |---|---|
//! | Does a wanted object need an apply, a repair or nothing? | [`action`] |
//! | Is it created or adopted, and what follows a refused apply? | [`apply`] |
//! | In which order, and how many at a time? | [`schedule`] |
//! | Does another manifest hold or want it? | [`claim`] |
//! | Is an object that is no longer wanted pruned or kept? | [`removal`] |
//! | Would a change remove too much at once? | [`limit`] |
//! | What happens when a Delivery is deleted? | [`teardown`] |
//! | Which Helm hook runs next, and what happens to its object? | [`hooks`] |
//! | Which target gets which revision, and when? | [`rollout`] |
//! | Which targets does a generator create, update and delete? | [`generator`] |
//! | When is a failed request tried again? | [`retry`] |

pub mod dependencies;
pub mod generator;
pub mod rollout;
pub mod summary;
pub mod teardown;

pub use self::{
    dependencies::{SAME_CHANGE_WITHIN, Sighting},
    generator::{Generator, Plan, Source, Step},
    rollout::{
        UNKNOWN_REVISION,
        target::{Access, Progress, Target},
    },
    summary::Summary,
    teardown::{DeletionCause, LeaveReason, ManifestState, TargetAccess, TeardownStep},
};
