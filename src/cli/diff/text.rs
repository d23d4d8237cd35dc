//! Two states of an object as a unified diff, with secret values masked.

use serde_json::{Value, json};
use similar::TextDiff;

use crate::cli::output::{GREEN, RED, paint, yaml};

/// `None` if nothing differs. `before` is null for a new object.
pub fn diff(before: &Value, after: &Value, sensitive: bool) -> Option<String> {
    let before = tidy(before);
    let after = tidy(after);
    if before == after {
        return None;
    }
    let show = |value: &Value, other: &Value, side| match value {
        Value::Null => String::new(),
        _ if sensitive => yaml(&mask("", value, other, side)),
        _ => yaml(value),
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

/// Keeps the keys and the identity, and of each value only whether it changes.
fn mask(path: &str, value: &Value, other: &Value, side: &str) -> Value {
    match value {
        _ if ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"].contains(&path) => {
            value.clone()
        }
        Value::Object(map) => map
            .iter()
            .map(|(key, child)| (key.clone(), mask(&format!("{path}/{key}"), child, &other[key], side)))
            .collect(),
        Value::Array(list) => list
            .iter()
            .enumerate()
            .map(|(index, item)| mask(&format!("{path}/{index}"), item, &other[index], side))
            .collect(),
        _ if value == other || other.is_null() => json!("***"),
        _ => json!(format!("*** ({side})")),
    }
}
