//! `ignoreFields`: what to send for a path that is left to others.
//!
//! Leaving a field out of an apply removes it if only we own it. So an ignored field is left out
//! where another manager owns it, and is otherwise sent with its live value.

use serde_json::Value;

use crate::object::{Live, Manager, fields, items};

/// Rewrites `body` for an apply that is guarded by `live`'s resource version.
pub fn leave_to_others(body: &mut Value, pointers: &[String], live: &Live, manager: &Manager) {
    let (ours, others): (Vec<_>, Vec<_>) = live.owners().partition(|owner| owner.is(manager));
    let mut theirs = Value::Null;
    others.iter().for_each(|owner| fields::add(&mut theirs, owner.fields()));
    let ours = ours.first().map_or(&Value::Null, |owner| owner.fields());

    // From the last list item to the first, so that dropping one does not renumber the next.
    let mut paths: Vec<Vec<String>> =
        pointers.iter().flat_map(|pointer| expand(pointer, body)).map(|pointer| segments(&pointer)).collect();
    paths.sort_by_cached_key(|path| path.iter().map(|step| (step.len(), step.clone())).collect::<Vec<_>>());
    paths.dedup();
    for path in paths.iter().rev().filter(|path| !is_identity(path)) {
        rewrite(body, path, Position { live: live.json(), ours, theirs: &theirs, atomic: false });
    }
}

/// Replaces each `*` that stands at a list in `object` with the index of each item.
pub fn expand(pointer: &str, object: &Value) -> Vec<String> {
    let mut expanded = vec![String::new()];
    for step in pointer.split('/').skip(1) {
        let extend = |parent: &String| match object.pointer(parent) {
            Some(Value::Array(list)) if step == "*" => {
                (0..list.len()).map(|index| format!("{parent}/{index}")).collect()
            }
            _ => vec![format!("{parent}/{step}")],
        };
        expanded = expanded.iter().flat_map(extend).collect();
    }
    expanded
}

fn segments(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
}

/// No apply works without these.
fn is_identity(path: &[String]) -> bool {
    let path: Vec<_> = path.iter().map(String::as_str).collect();
    matches!(path[..], ["apiVersion" | "kind" | "metadata"] | ["metadata", "name"])
}

#[derive(Clone, Copy)]
struct Position<'a> {
    live: &'a Value,
    ours: &'a Value,
    theirs: &'a Value,
    /// Inside a value that is owned, and replaced, as a whole.
    atomic: bool,
}

impl Position<'_> {
    fn field(self, name: &str) -> Self {
        let ours = fields::field(self.ours, name);
        let theirs = fields::field(self.theirs, name);
        Self { live: &self.live[name], ours, theirs, atomic: self.is_atomic() }
    }

    /// The live list may have another order, or items that others added.
    fn item(self, index: usize, wanted: &Value) -> Self {
        let mut keys = fields::children(self.ours).chain(fields::children(self.theirs));
        let by_key = keys.find(|(step, _)| step.selects(wanted)).map(|(step, _)| step.follow(self.live));
        let by_name = || {
            let name = wanted.get("name")?;
            Some(items(self.live).iter().find(|item| item["name"] == *name).unwrap_or(&Value::Null))
        };
        let live = by_key.or_else(by_name).unwrap_or(&self.live[index]);
        let ours = fields::item(self.ours, live);
        let theirs = fields::item(self.theirs, live);
        Self { live, ours, theirs, atomic: self.is_atomic() }
    }

    fn is_atomic(self) -> bool {
        let whole =
            |set: &Value, other: &Value| fields::is_leaf(set) && fields::children(other).next().is_none();
        self.atomic || whole(self.ours, self.theirs) || whole(self.theirs, self.ours)
    }

    fn value_to_send(self) -> Value {
        if self.atomic {
            self.live.clone()
        } else if fields::is_leaf(self.theirs) {
            Value::Null
        } else {
            fields::extract(self.live, self.ours)
        }
    }
}

fn rewrite(body: &mut Value, path: &[String], at: Position<'_>) {
    // What is not there yet, such as a new container, is being created: it gets the manifest's values.
    let Some((step, rest)) = path.split_first().filter(|_| !at.live.is_null()) else { return };
    match body {
        Value::Object(map) if rest.is_empty() => match at.field(step).value_to_send() {
            Value::Null => drop(map.remove(step)),
            value => drop(map.insert(step.clone(), value)),
        },
        Value::Object(map) => {
            if let Some(child) = map.get_mut(step) {
                rewrite(child, rest, at.field(step));
            }
        }
        Value::Array(list) => {
            let Some(index) = step.parse().ok().filter(|index| *index < list.len()) else { return };
            let at = at.item(index, &list[index]);
            match at.value_to_send() {
                _ if !rest.is_empty() => rewrite(&mut list[index], rest, at),
                Value::Null => drop(list.remove(index)),
                value => list[index] = value,
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sent(pointer: &str, wanted: &Value, live: &Value, ours: &Value, theirs: &Value) -> Value {
        let manager = Manager::new("a", "b", "c");
        let entries = json!([
            {"manager": manager.as_str(), "operation": "Apply", "fieldsV1": {"f:spec": ours}},
            {"manager": "other", "operation": "Update", "fieldsV1": {"f:spec": theirs}},
        ]);
        let live = Live::of(json!({"metadata": {"managedFields": entries}, "spec": live}));
        let mut body = json!({"spec": wanted});
        leave_to_others(&mut body, &[pointer.to_owned()], &live, &manager);
        body["spec"].take()
    }

    #[test]
    fn a_field_is_left_out_only_when_another_manager_owns_it() {
        let (wanted, live) = (json!({"replicas": 1}), json!({"replicas": 5}));
        let (owns, owns_other) = (json!({"f:replicas": {}}), json!({"f:x": {}}));
        assert_eq!(sent("/spec/replicas", &wanted, &live, &owns_other, &owns), json!({}));
        assert_eq!(sent("/spec/replicas", &wanted, &live, &owns, &owns_other), live);
    }

    #[test]
    fn inside_an_atomic_list_the_live_value_is_sent() {
        let rules = |weight, host| json!({"rules": [{"weight": weight, "host": host}]});
        let theirs = json!({"f:rules": {}});
        let body =
            sent("/spec/rules/0/weight", &rules(1, "new"), &rules(7, "old"), &json!({"f:x": {}}), &theirs);
        assert_eq!(body, rules(7, "new"));
    }

    #[test]
    fn an_index_means_the_manifests_item_wherever_it_is_now() {
        let wanted = json!({"containers": [{"name": "app", "image": "v2"}]});
        let live = json!({"containers": [{"name": "sidecar", "image": "s"}, {"name": "app", "image": "v1"}]});
        let owns =
            |name: &str| json!({"f:containers": {format!(r#"k:{{"name":"{name}"}}"#): {"f:image": {}}}});
        let body = sent("/spec/containers/0/image", &wanted, &live, &owns("app"), &owns("sidecar"));
        assert_eq!(body, json!({"containers": [{"name": "app", "image": "v1"}]}));
    }

    #[test]
    fn of_an_ignored_map_we_keep_the_keys_that_we_own() {
        let owns = |key: &str| json!({"f:data": {key: {}}});
        let (wanted, live) = (json!({"data": {"a": 9, "c": 9}}), json!({"data": {"a": 1, "b": 2}}));
        assert_eq!(sent("/spec/data", &wanted, &live, &owns("f:a"), &owns("f:b")), json!({"data": {"a": 1}}));
    }
}
