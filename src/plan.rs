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

pub mod action;
pub mod apply;
pub mod claim;
pub mod dependencies;
pub mod drift;
pub mod generator;
pub mod ignore;
pub mod inventory;
pub mod limit;
pub mod ownership;
pub mod recreate;
pub mod removal;
pub mod report;
mod retained;
mod retry;
pub mod rollout;
pub mod schedule;
pub mod teardown;

pub use self::{
    action::{Action, Presence},
    apply::{ApplyPolicy, Assumption, Remedy},
    claim::{Claim, Container, DesiredState, ManagerState, Peer, Rival},
    dependencies::{SAME_CHANGE_WITHIN, Sighting},
    drift::RepairBackoff,
    generator::{Generator, Plan, Source},
    inventory::{Entry, Inventory},
    limit::{Fleet, Limits, ObjectLimit},
    removal::{GRACE, KeepReason, Removal, RemovalPolicy},
    report::{Findings, LISTED_OBJECTS, Report, Summary},
    retained::Retained,
    retry::{FAST_RETRIES, FOLLOWER_DELAY, RetryRule, WakeOn},
    rollout::{
        UNKNOWN_REVISION,
        target::{Access, Progress, Target},
    },
    schedule::{Lane, Patience, Round, SLOW_AFTER, Schedule},
    teardown::{DeletionCause, LeaveReason, ManifestState, TargetAccess, TeardownStep},
};
