//! Server-side apply without a server, for the later steps of a dry run.
//!
//! It has no schema. Which lists are keyed and which values are atomic is read from the live object's
//! managed fields.

use serde_json::{Map, Value, json};

use super::{fields, id::ObjectId, live::Live, manager::Manager};

/// The other managers that own a field to which `body` gives another value, each with that field's path.
pub fn conflicts(live: &Live, body: &Value, manager: &Manager) -> Vec<(String, String)> {
    let others = live.owners().filter(|owner| !owner.is(manager));
    let conflicts = others.flat_map(|owner| {
        let paths = fields::disagreements(owner.fields(), body, live.json());
        paths.into_iter().map(move |path| (owner.name().to_owned(), path))
    });
    conflicts.collect()
}

/// What `live` becomes when `manager` applies `body` by force. `reference` is the result of the same apply
/// on a real server, which knows better which fields `body` owns.
pub fn apply(
    live: Option<&Live>,
    body: &Value,
    id: &ObjectId,
    manager: &Manager,
    reference: Option<&Live>,
) -> Live {
    let mut new = json!({"metadata": {"uid": "dry-run"}});
    if !id.namespace.is_empty() {
        new["metadata"]["namespace"] = json!(id.namespace);
    }
    let mut theirs = Value::Null;
    let mut owners = Vec::new();
    for owner in live.iter().flat_map(|live| live.owners()).filter(|owner| !owner.is(manager)) {
        fields::add(&mut theirs, owner.fields());
        owners.push(owner.0.clone());
    }
    match reference {
        Some(reference) => owners.extend(reference.owner(manager).map(|owner| owner.0.clone())),
        None => owners
            .push(json!({"manager": manager.as_str(), "operation": "Apply", "fieldsV1": fields_of(body)})),
    }
    let ours = live.and_then(|live| live.owner(manager)).map_or(&Value::Null, |owner| owner.fields());
    let mut merged = merge(live.map_or(&new, Live::json), body, ours, &theirs);
    merged["metadata"]["managedFields"] = owners.into();
    Live::from(merged.as_object_mut().map(std::mem::take).unwrap_or_default())
}

/// The field set of a value, with every list taken as atomic.
fn fields_of(value: &Value) -> Value {
    let children = value.as_object().into_iter().flatten();
    Value::Object(children.map(|(name, child)| (format!("f:{name}"), fields_of(child))).collect())
}

/// `applied` is null where the body does not have the value. The result is null where the value is dropped.
fn merge(live: &Value, applied: &Value, ours: &Value, theirs: &Value) -> Value {
    if applied.is_null() && (ours.is_null() || fields::is_leaf(theirs)) {
        return live.clone();
    }
    if applied.is_null() && theirs.is_null() {
        return Value::Null;
    }
    let elements = || fields::children(ours).chain(fields::children(theirs)).map(|(element, _)| element);
    let has_parts = elements().next().is_some();
    let is_atomic = !has_parts && (fields::is_leaf(ours) || fields::is_leaf(theirs));
    match live {
        Value::Object(live_fields) if !is_atomic && (applied.is_object() || applied.is_null()) => {
            let mut merged: Map<_, _> = applied.as_object().cloned().unwrap_or_default();
            for (name, child) in live_fields {
                match merge(child, &applied[name], fields::field(ours, name), fields::field(theirs, name)) {
                    Value::Null if !child.is_null() => merged.remove(name),
                    value => merged.insert(name.clone(), value),
                };
            }
            merged.into()
        }
        Value::Array(live_items) if has_parts && (applied.is_array() || applied.is_null()) => {
            let mut merged = applied.as_array().cloned().unwrap_or_default();
            let applied_count = merged.len();
            for item in live_items {
                let key = elements().find(|element| element.selects(item));
                let position =
                    key.and_then(|key| merged[..applied_count].iter().position(|other| key.selects(other)));
                let counterpart = position.map_or(&Value::Null, |index| &applied[index]);
                match (
                    merge(item, counterpart, fields::item(ours, item), fields::item(theirs, item)),
                    position,
                ) {
                    (value, Some(index)) => merged[index] = value,
                    (Value::Null, None) => {}
                    (value, None) => merged.push(value),
                }
            }
            merged.into()
        }
        _ if applied.is_null() => live.clone(),
        _ => applied.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_goes_only_if_we_alone_owned_it_and_no_longer_send_it() {
        let live =
            json!({"changed": 1, "dropped": 1, "shared": 1, "theirs": 1, "defaulted": 1, "atomic": {"a": 1}});
        let ours = json!({"f:changed": {}, "f:dropped": {}, "f:shared": {}, "f:atomic": {}});
        let theirs = json!({"f:shared": {}, "f:theirs": {}});
        assert_eq!(
            merge(&live, &json!({"changed": 2, "new": 2, "atomic": {"b": 2}}), &ours, &theirs),
            json!({"changed": 2, "new": 2, "shared": 1, "theirs": 1, "defaulted": 1, "atomic": {"b": 2}})
        );
    }

    #[test]
    fn a_keyed_list_is_merged_by_item_and_any_other_is_replaced() {
        let key = |name: &str| format!(r#"k:{{"name":"{name}"}}"#);
        let live = json!({"args": [1, 2], "env": [{"name": "a", "x": 1}, {"name": "b"}, {"name": "c"}]});
        let ours = json!({"f:args": {}, "f:env": {key("a"): {"f:name": {}}, key("b"): {"f:name": {}}}});
        let theirs = json!({"f:env": {key("c"): {"f:name": {}}}});
        assert_eq!(
            merge(&live, &json!({"args": [3], "env": [{"name": "a", "y": 2}]}), &ours, &theirs),
            json!({"args": [3], "env": [{"name": "a", "x": 1, "y": 2}, {"name": "c"}]})
        );
    }
}
