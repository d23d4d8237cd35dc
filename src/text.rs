//! From bytes to YAML and JSON documents, with the location of each mistake.
//!
//! No error quotes a value, because any text may come from a Secret.

mod bounds;
pub mod canonical;
pub mod documents;
mod lenient;
mod location;
pub mod reader;
pub mod scalar;
mod secret;
pub mod yaml;

pub use self::{
    bounds::{MAX_BYTES, MAX_DEPTH, MAX_OBJECT_BYTES, TOO_DEEP, TOO_LARGE},
    location::{Location, LocationRoot, Problem},
    reader::Reader,
    secret::SecretText,
};
