//! Field sets in the `fieldsV1` format of `metadata.managedFields`.
//!
//! A set is a tree of JSON objects. `f:NAME` steps into a field, `k:{…}` into the list item with
//! those key fields, and `v:…` into the item with that value. `{}` owns what it stands for, and so
//! does `.` beside children. `null` stands for "nothing here" throughout.

use std::fmt;

use serde_json::{Map, Value};

use super::live::items;

/// More than the key of any real list has.
const MAX_KEY_FIELDS: usize = 8;

pub fn field<'a>(set: &'a Value, name: &str) -> &'a Value {
    &set[format!("f:{name}")]
}

/// The part of `set` for one item of a list.
pub fn item<'a>(set: &'a Value, item: &Value) -> &'a Value {
    children(set).find(|(element, _)| element.selects(item)).map_or(&Value::Null, |(_, child)| child)
}

/// Whether the set owns this value as a whole.
pub fn is_leaf(set: &Value) -> bool {
    set.as_object().is_some_and(Map::is_empty)
}

pub fn children(set: &Value) -> impl Iterator<Item = (PathElement<'_>, &Value)> {
    set.as_object().into_iter().flatten().filter_map(|(key, child)| Some((PathElement::parse(key)?, child)))
}

/// One step down from a value: a field, or an item of a list.
pub enum PathElement<'a> {
    Field(&'a str),
    Keyed(&'a str, Map<String, Value>),
    Valued(&'a str, Value),
}

impl<'a> PathElement<'a> {
    fn parse(key: &'a str) -> Option<Self> {
        match key.split_once(':')? {
            ("f", name) => Some(Self::Field(name)),
            ("k", fields) => Some(Self::Keyed(key, serde_json::from_str(fields).ok()?)),
            ("v", value) => Some(Self::Valued(key, serde_json::from_str(value).ok()?)),
            _ => None,
        }
    }

    /// The element as a key of a set.
    pub fn key(&self) -> String {
        match self {
            Self::Field(name) => format!("f:{name}"),
            Self::Keyed(key, _) | Self::Valued(key, _) => (*key).to_owned(),
        }
    }

    pub fn follow<'v>(&self, value: &'v Value) -> &'v Value {
        match self {
            Self::Field(name) => &value[*name],
            _ => items(value).iter().find(|item| self.selects(item)).unwrap_or(&Value::Null),
        }
    }

    pub fn selects(&self, item: &Value) -> bool {
        match self {
            Self::Field(_) => false,
            Self::Valued(_, value) => value == item,
            // A manifest may leave a key field to its default. Of ports, we know the default.
            Self::Keyed(_, fields) => fields.iter().all(|(name, value)| match item.get(name) {
                Some(actual) => actual == value,
                None => item.is_object() && (name != "protocol" || value == "TCP"),
            }),
        }
    }
}

/// As the API server writes it in a conflict, such as `.ports` or `[port=53]`.
impl fmt::Display for PathElement<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Field(name) => write!(f, ".{name}"),
            Self::Keyed(_, key) => {
                let parts: Vec<_> = key.iter().map(|(name, value)| format!("{name}={value}")).collect();
                write!(f, "[{}]", parts.join(","))
            }
            Self::Valued(_, value) => write!(f, "[={value}]"),
        }
    }
}

/// Adds `other` to `set`.
pub fn add(set: &mut Value, other: &Value) {
    let Some(other) = other.as_object() else { return };
    let Some(members) = set.as_object_mut() else {
        *set = Value::Object(other.clone());
        return;
    };
    // A leaf that gains children, or meets them, goes on owning itself.
    if members.is_empty() != other.is_empty() {
        members.insert(".".into(), Value::Object(Map::new()));
    }
    for (key, child) in other {
        add(members.entry(key).or_insert(Value::Null), child);
    }
}

/// Takes `other`, and everything below its leaves, out of `set`. A set that ends up empty is `null`.
pub fn subtract(set: &mut Value, other: &Value) {
    let (Some(members), Some(other)) = (set.as_object_mut(), other.as_object()) else { return };
    let had_children = !members.is_empty();
    members.retain(|key, child| {
        subtract(child, other.get(key).unwrap_or(&Value::Null));
        !child.is_null()
    });
    if other.is_empty() || (had_children && members.is_empty()) {
        *set = Value::Null;
    }
}

/// The part of `value` that `set` owns.
pub fn extract(value: &Value, set: &Value) -> Value {
    let owned = |value, set: &Value| Some(extract(value, set)).filter(|part| !part.is_null());
    match value {
        _ if set.is_null() => Value::Null,
        Value::Object(map) if !is_leaf(set) => map
            .iter()
            .filter_map(|(name, child)| Some((name.clone(), owned(child, field(set, name))?)))
            .collect(),
        Value::Array(list) if !is_leaf(set) => {
            list.iter().filter_map(|entry| owned(entry, item(set, entry))).collect()
        }
        _ => value.clone(),
    }
}

/// Visits the values that `set` owns as a whole. It takes linear time, unlike [`extract`], and may miss a list item whose
/// key the server has escaped.
pub fn for_each_owned(value: &Value, set: &Value, visit: &mut impl FnMut(&Value)) {
    match value {
        _ if is_leaf(set) => visit(value),
        Value::Object(map) if !set.is_null() => {
            for (name, child) in map {
                for_each_owned(child, field(set, name), visit);
            }
        }
        Value::Array(list) => {
            let Some((PathElement::Keyed(_, key), _)) = children(set).next() else { return };
            for entry in list.iter().filter(|_| key.len() <= MAX_KEY_FIELDS) {
                let key: Value = key.keys().map(|name| (name.clone(), entry[name].clone())).collect();
                for_each_owned(entry, &set[format!("k:{key}")], visit);
            }
        }
        _ => {}
    }
}

/// The paths of the fields of `set` to which `a` and `b` both give a value, and not the same one.
pub fn disagreements(set: &Value, a: &Value, b: &Value) -> Vec<String> {
    if a.is_null() || b.is_null() || a == b {
        return Vec::new();
    }
    if is_leaf(set) {
        return vec![String::new()];
    }
    let below = children(set).flat_map(|(element, child)| {
        let paths = disagreements(child, element.follow(a), element.follow(b));
        paths.into_iter().map(move |path| format!("{element}{path}"))
    });
    below.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ports() -> Value {
        json!({"f:ports": {r#"k:{"port":53,"protocol":"TCP"}"#: {".": {}, "f:port": {}, "f:name": {}}}})
    }

    #[test]
    fn a_port_without_a_protocol_is_the_tcp_one() {
        let set = ports();
        assert!(!item(field(&set, "ports"), &json!({"port": 53})).is_null());
        assert!(item(field(&set, "ports"), &json!({"port": 53, "protocol": "UDP"})).is_null());
    }

    #[test]
    fn extraction_leaves_out_what_others_own() {
        let live = json!({"type": "x", "ports": [{"port": 53, "name": "a", "nodePort": 1}, {"port": 80}]});
        assert_eq!(extract(&live, &ports()), json!({"ports": [{"port": 53, "name": "a"}]}));
    }

    #[test]
    fn only_two_different_values_for_one_field_disagree() {
        let named = |port, name| json!({"ports": [{"port": port, "name": name}]});
        assert_eq!(
            disagreements(&ports(), &named(53, "a"), &named(53, "b")),
            [r#".ports[port=53,protocol="TCP"].name"#]
        );
        assert!(disagreements(&ports(), &named(53, "a"), &named(53, "a")).is_empty());
        assert!(disagreements(&ports(), &named(53, "a"), &named(80, "b")).is_empty());
    }

    #[test]
    fn subtracting_what_was_added_gives_the_set_back() {
        let (mut set, other) = (json!({"f:data": {"f:a": {}}}), json!({"f:data": {"f:b": {}}, "f:type": {}}));
        add(&mut set, &other);
        assert_eq!(set, json!({"f:data": {"f:a": {}, "f:b": {}}, "f:type": {}}));
        subtract(&mut set, &other);
        assert_eq!(set, json!({"f:data": {"f:a": {}}}));
        subtract(&mut set, &json!({"f:data": {}}));
        assert!(set.is_null());
    }
}
