//! A live object as the rules look at it.

use serde_json::Value;

use super::status::{Detail, Health};
use crate::object::items;

/// The first rule that does not hold gives the status.
pub(super) type Assessment = Result<(), Health>;

pub(super) fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Assessment {
    if holds { Ok(()) } else { Err(Health::Progressing(Detail::new(otherwise()))) }
}

/// What a convention makes of an object that it has nothing against.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Evidence {
    None,
    Good,
    /// The controller says that the object as a whole is ready.
    Ready,
}

impl Evidence {
    pub fn good_if(holds: bool) -> Self {
        if holds { Self::Good } else { Self::None }
    }
}

/// An object, and the status or the part of it that is looked at.
#[derive(Clone, Copy)]
pub(super) struct Object<'a>(pub &'a Value, pub &'a Value);

impl<'a> Object<'a> {
    pub fn new(object: &'a Value) -> Self {
        Self(object, &object["status"])
    }

    pub fn with_status(self, status: &'a Value) -> Self {
        Self(self.0, status)
    }

    pub fn status(self, field: &str) -> &'a Value {
        &self.1[field]
    }

    pub fn is_current(self, observed: &Value) -> bool {
        // Some controllers write the number as a string.
        let observed = observed.as_i64().or_else(|| observed.as_str()?.parse().ok());
        match (observed, self.0["metadata"]["generation"].as_i64()) {
            (Some(observed), Some(generation)) => observed >= generation,
            _ => true,
        }
    }

    pub fn condition(self, kind: &str) -> &'a Value {
        items(self.status("conditions")).iter().find(|c| c["type"] == kind).unwrap_or(&Value::Null)
    }

    pub fn describe(condition: &Value, kind: &str, state: &str) -> Detail {
        let texts = ["message", "reason"].iter().filter_map(|field| condition[field].as_str());
        Detail::new(format!("{kind} is {state}"))
            .quoting(texts.into_iter().find(|text| !text.is_empty()).unwrap_or(""))
    }

    pub fn is_observed(self, must_report: bool) -> Assessment {
        let observed = self.status("observedGeneration");
        let holds = self.is_current(observed) && (observed.is_number() || !must_report);
        require(holds, || "its controller has not seen this generation yet".into())
    }
}

/// A summary must be safe to show, so a name from the object is repeated only if it is a plain one.
pub(super) fn shown_name<'a>(name: &'a str, otherwise: &'a str) -> &'a str {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'.';
    if name.len() <= 64 && name.bytes().all(is_plain) { name } else { otherwise }
}

/// The items of a list, or the values of a map.
pub(super) fn entries(value: &Value) -> impl Iterator<Item = &Value> {
    items(value).iter().chain(value.as_object().into_iter().flat_map(|map| map.values()))
}

pub(super) fn fields(value: &Value) -> impl Iterator<Item = (&str, &Value)> + Clone {
    value.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}

/// Controllers write `true`, `"True"` and `"true"`.
pub(super) fn truth(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str().filter(|text| text.len() <= 5)?.to_lowercase().parse().ok())
}

/// A client that writes the whole object leaves empty values in the status, which say nothing.
pub(super) fn is_filled(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Bool(_) | Value::Number(_) => true,
        Value::Array(_) | Value::Object(_) => entries(value).any(is_filled),
    }
}
