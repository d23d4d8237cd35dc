//! Computes the health status of an object from its live state.

mod builtin;
pub mod cel;
mod custom;
mod status;
mod subject;

pub use self::{
    builtin::assess,
    cel::{
        CelCheck, CelChecks,
        query::{Query, QueryError},
    },
    status::{ExpectedStatus, Health},
};
