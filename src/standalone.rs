//! Delivers manifests to one cluster without an operator, for `whenready apply` and `whenready delete`.
//!
//! ```text
//! kubeconfig ─▶ cluster ─▶ records ─▶ locks ─▶ one `delivery::run` for each manifest, until all are Ready
//! (connection.rs)          (plan.rs)  (locks.rs) (member.rs, record.rs)
//! ```
//!
//! Whatever interrupts an attempt, the next one starts from the records, as it would in a new process.

mod connection;
mod events;
mod kubeconfig;
mod locks;
mod member;
mod plan;
mod record;
mod run;

pub use self::{
    connection::Connection,
    events::{Event, Events},
    kubeconfig::Kubeconfig,
    locks::unwritable,
    plan::{Manifest, Member, Plan, Verb},
    run::Run,
};
