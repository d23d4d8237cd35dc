//! Reads the objects in YAML or JSON documents, as kubectl does.

use serde_json::Value;

use super::{
    bounds::{MAX_OBJECT_BYTES, TOO_DEEP},
    location::{Location, Problem},
};

pub fn parse(json: &str, place: &Location) -> Result<Value, Problem> {
    if json.len() > MAX_OBJECT_BYTES {
        return Err(Problem::invalid(
            place,
            "the object is larger than the 3 MiB that an API server accepts",
        ));
    }
    // The text is well-formed by now. serde's messages for what is left quote no content.
    serde_json::from_str(json).map_err(|error| match error.to_string() {
        message if message.starts_with("recursion limit") => Problem::invalid(place, TOO_DEEP),
        message => Problem::invalid(place, message),
    })
}
