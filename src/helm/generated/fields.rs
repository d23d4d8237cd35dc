//! Finds the fields in which two renders of one object differ, and what each of them held before.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::object::items;

/// It may hold a password, so it has no `Debug`.
pub struct Field {
    /// A JSON Pointer into the first render.
    pub pointer: String,
    pub first: Value,
    pub second: Value,
    /// Null if there is none.
    pub earlier: Value,
    /// It is in a Secret's `data`.
    pub is_base64: bool,
}

impl Field {
    /// Charts annotate a pod template with a checksum of its configuration, so that the pods restart when that changes.
    pub fn is_pod_checksum(&self) -> bool {
        let is_checksum = |text: &str| text.len() >= 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        self.pointer.starts_with("/spec/template/metadata/annotations/")
            && self.first.as_str().is_some_and(is_checksum)
    }
}

pub fn generated(first: &Value, second: &Value, earlier: &Value) -> Vec<Field> {
    let mut fields = Vec::new();
    visit("", [first, second, earlier], &mut fields);
    for field in &mut fields {
        field.is_base64 = first["kind"] == "Secret" && field.pointer.starts_with("/data/");
    }
    fields
}

fn visit(pointer: &str, [first, second, earlier]: [&Value; 3], fields: &mut Vec<Field>) {
    match (first, second) {
        _ if first == second => {}
        (Value::Object(ours), Value::Object(theirs)) if ours.keys().eq(theirs.keys()) => {
            for (name, child) in ours {
                let pointer = format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"));
                visit(&pointer, [child, &second[name], &earlier[name]], fields);
            }
        }
        // The keys of a map reach a template in random order. Any order will do, but a new one may restart pods.
        _ if is_reordering(first, second) && !is_reordering(first, earlier) => {}
        (Value::Array(ours), Value::Array(theirs))
            if ours.len() == theirs.len() && !is_reordering(first, second) =>
        {
            for (index, counterparts) in align(ours, theirs, items(earlier)) {
                visit(
                    &format!("{pointer}/{index}"),
                    [&ours[index], counterparts[0], counterparts[1]],
                    fields,
                );
            }
        }
        _ => fields.push(Field {
            pointer: pointer.to_owned(),
            first: first.clone(),
            second: second.clone(),
            earlier: earlier.clone(),
            is_base64: false,
        }),
    }
}

/// Whether both have the same items, or the same words.
pub fn is_reordering(a: &Value, b: &Value) -> bool {
    let sorted_parts = |value: &Value| {
        let mut parts: Vec<_> = match value {
            Value::Array(list) => list.iter().map(Value::to_string).collect(),
            Value::String(text) => {
                text.split(|c: char| c.is_whitespace() || c == ',').map(str::to_owned).collect()
            }
            _ => return None,
        };
        parts.sort();
        Some(parts)
    };
    sorted_parts(a).is_some_and(|parts| sorted_parts(b) == Some(parts))
}

/// For the items of `first` that may differ: the index, and the counterparts in `second` and in `earlier`.
fn align<'a>(first: &[Value], second: &'a [Value], earlier: &'a [Value]) -> Vec<(usize, [&'a Value; 2])> {
    fn by_name(list: &[Value]) -> HashMap<&str, &Value> {
        list.iter().filter_map(|item| Some((item["name"].as_str()?, item))).collect()
    }
    let (ours, theirs, old) = (by_name(first), by_name(second), by_name(earlier));
    if ours.len() == first.len() && ours.keys().all(|name| theirs.contains_key(name)) {
        let names = first.iter().filter_map(|item| item["name"].as_str());
        return names
            .map(|name| [theirs[name], old.get(name).copied().unwrap_or(&Value::Null)])
            .enumerate()
            .collect();
    }

    let differing: Vec<_> = (0..first.len()).filter(|index| first[*index] != second[*index]).collect();
    let fixed: HashSet<_> = first.iter().zip(second).filter(|(a, b)| a == b).map(|(item, _)| item).collect();
    let others: Vec<_> = earlier.iter().filter(|item| !fixed.contains(item)).collect();
    let counterparts = differing.iter().enumerate().map(|(rank, &index)| {
        let earlier = if others.len() == differing.len() {
            others[rank]
        } else if earlier.len() == first.len() {
            &earlier[index]
        } else {
            &Value::Null
        };
        (index, [&second[index], earlier])
    });
    counterparts.collect()
}
