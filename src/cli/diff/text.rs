//! Two states of an object as a unified diff, with secret values masked.

use std::collections::HashSet;

use serde_json::Value;
use similar::TextDiff;

use crate::{
    cli::output::{GREEN, RED, paint, yaml},
    helm::Place,
    object::Digest,
};

/// `None` if nothing differs. `before` is null for a new object. With `public`, all lines but those are masked.
pub fn diff(before: &Value, after: &Value, public: Option<&HashSet<Digest>>) -> Option<String> {
    let before = tidy(before);
    let after = tidy(after);
    if before == after {
        return None;
    }
    let show = |value: &Value, other: &Value, side| match (value, public) {
        (Value::Null, _) => String::new(),
        (_, Some(public)) => yaml(&Mask { public, side }.apply("", Place::of(value), value, other)),
        (_, None) => yaml(value),
    };
    let old = show(&before, &after, "before");
    let new = show(&after, &before, "after");
    let paint = |line: &str| match line.as_bytes().first() {
        Some(b'+') => paint(GREEN, line) + "\n",
        Some(b'-') => paint(RED, line) + "\n",
        _ => format!("{line}\n"),
    };
    Some(TextDiff::from_lines(&old, &new).unified_diff().to_string().lines().map(paint).collect())
}

/// The object with all values masked but the `public` lines.
pub fn masked(object: &Value, public: &HashSet<Digest>) -> Value {
    Mask { public, side: "" }.apply("", Place::of(object), object, &Value::Null)
}

/// Drops what the server keeps for itself.
fn tidy(object: &Value) -> Value {
    let mut object = object.clone();
    object.as_object_mut().map(|fields| fields.remove("status"));
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|key, _| {
            !["managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"]
                .contains(&key.as_str())
        });
    }
    object
}

const NEVER_MASKED: [&str; 5] = [
    "/apiVersion",
    "/kind",
    "/metadata/name",
    "/metadata/namespace",
    "/metadata/labels/whenready.dev/managed",
];

/// Keeps the keys, the identity and the public lines, and of each other value only whether it changes.
struct Mask<'a> {
    public: &'a HashSet<Digest>,
    side: &'a str,
}

impl Mask<'_> {
    fn apply(&self, path: &str, place: Place, value: &Value, other: &Value) -> Value {
        let masked = |is_same: bool| {
            if is_same || other.is_null() { "***".to_owned() } else { format!("*** ({})", self.side) }
        };
        let is_public = |line: &str| self.public.contains(&place.line(line));
        match value {
            _ if NEVER_MASKED.contains(&path) => value.clone(),
            Value::Object(map) => map
                .iter()
                .map(|(key, child)| {
                    (key.clone(), self.apply(&format!("{path}/{key}"), place.field(key), child, &other[key]))
                })
                .collect(),
            Value::Array(list) => list
                .iter()
                .enumerate()
                .map(|(index, item)| {
                    self.apply(&format!("{path}/{index}"), place.item(item), item, &other[index])
                })
                .collect(),
            Value::String(text) if text.split('\n').any(is_public) => {
                let others: HashSet<_> = other.as_str().unwrap_or_default().split('\n').collect();
                let show = |line: &str| {
                    if is_public(line) { line.to_owned() } else { masked(others.contains(line)) }
                };
                let mut lines: Vec<_> = text.split('\n').map(show).collect();
                // The number of lines would tell something about a value.
                lines.dedup_by(|a, b| a == b && a.starts_with("***"));
                lines.join("\n").into()
            }
            _ if !value.is_string() && is_public(&value.to_string()) => value.clone(),
            _ => masked(value == other).into(),
        }
    }
}
