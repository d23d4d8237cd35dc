//! A strategic merge patch, as Kustomize applies it: maps are merged, and so are the keyed lists of built-in kinds.

use std::collections::HashMap;

use serde_json::{Map, Value};

use crate::object::ObjectId;

const DIRECTIVE: &str = "$patch";

/// No error quotes a value, because it may come from a Secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("$patch must be merge, replace or delete")]
    UnknownStrategy,
    #[error("of the directives of a strategic merge patch, only $patch is supported")]
    UnknownDirective,
    #[error("each item of {0} needs {1}; to replace the whole list, add the item {{$patch: replace}}")]
    MissingKey(String, &'static str),
    #[error("an item of {0} has $patch, but the list has no key to find it by; write the whole list instead")]
    Unkeyed(String),
}

/// What tells the items of a list apart.
#[derive(Clone, Copy)]
enum ListKey {
    Value,
    Field(&'static str),
    /// A field, and a second one with its default.
    Pair(&'static str, &'static str, &'static str),
}

/// The lists that Kubernetes marks with `x-kubernetes-patch-merge-key` or merges as sets.
fn list_key(kind: &str, path: &[&str]) -> Option<ListKey> {
    use ListKey::{Field, Pair};
    Some(match (kind, path) {
        // A schema's properties can have any name.
        ("CustomResourceDefinition", ["spec", ..]) => return None,
        (_, [.., "metadata", "finalizers"]) | ("Node", ["spec", "podCIDRs"]) => ListKey::Value,
        (_, [.., "metadata", "ownerReferences"]) => Field("uid"),
        (_, [.., "spec", "hostAliases"]) => Field("ip"),
        (_, [.., "spec", "topologySpreadConstraints"]) => Pair("topologyKey", "whenUnsatisfiable", ""),
        (_, [.., "containers" | "initContainers" | "ephemeralContainers", field]) => match *field {
            "env" => Field("name"),
            "ports" => Pair("containerPort", "protocol", "TCP"),
            "volumeMounts" => Field("mountPath"),
            "volumeDevices" => Field("devicePath"),
            _ => return None,
        },
        ("Service", ["spec", "ports"]) => Pair("port", "protocol", "TCP"),
        (
            _,
            [
                ..,
                "spec",
                "containers"
                | "initContainers"
                | "ephemeralContainers"
                | "volumes"
                | "imagePullSecrets"
                | "resourceClaims"
                | "schedulingGates",
            ]
            | ["webhooks"]
            | ["webhooks" | "spec", "matchConditions"],
        )
        | ("ValidatingAdmissionPolicy", ["spec", "variables"])
        | ("ServiceAccount", ["secrets"])
        | ("CSINode", ["spec", "drivers"]) => Field("name"),
        _ => return None,
    })
}

/// Leaves a null if the patch deletes the whole object.
pub fn apply(id: &ObjectId, object: &mut Value, patch: &Value) -> Result<(), Error> {
    let mut merger = Merger { built_in_kind: (!id.is_custom()).then_some(&id.kind), path: Vec::new() };
    *object = merger.value(object.take(), patch)?;
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Strategy {
    Merge,
    Replace,
    Delete,
}

fn strategy(patch: &Value) -> Result<Strategy, Error> {
    match patch.get(DIRECTIVE).map(Value::as_str) {
        None | Some(Some("merge")) => Ok(Strategy::Merge),
        Some(Some("replace")) => Ok(Strategy::Replace),
        Some(Some("delete")) => Ok(Strategy::Delete),
        Some(_) => Err(Error::UnknownStrategy),
    }
}

struct Merger<'a> {
    built_in_kind: Option<&'a str>,
    /// The names of the fields that lead to the current value. A list's items add none.
    path: Vec<&'a str>,
}

impl<'a> Merger<'a> {
    /// A null stands for no value, in `base` and in the result.
    fn value(&mut self, base: Value, patch: &'a Value) -> Result<Value, Error> {
        match (strategy(patch)?, base, patch) {
            (Strategy::Delete, ..) => Ok(Value::Null),
            (Strategy::Merge, Value::Object(base), Value::Object(patch)) => self.map(base, patch),
            (_, _, Value::Object(patch)) => self.map(Map::new(), patch),
            (_, Value::Array(base), Value::Array(patch)) => self.list(base, patch),
            (_, _, Value::Array(patch)) => self.list(Vec::new(), patch),
            (_, _, scalar) => Ok(scalar.clone()),
        }
    }

    fn map(&mut self, mut base: Map<String, Value>, patch: &'a Map<String, Value>) -> Result<Value, Error> {
        for (name, child) in patch.iter().filter(|(name, _)| *name != DIRECTIVE) {
            if ["$retainKeys", "$setElementOrder/", "$deleteFromPrimitiveList/"]
                .iter()
                .any(|start| name.starts_with(start))
            {
                return Err(Error::UnknownDirective);
            }
            self.path.push(name);
            let merged = self.value(base.remove(name).unwrap_or_default(), child)?;
            self.path.pop();
            if !merged.is_null() {
                base.insert(name.clone(), merged);
            }
        }
        Ok(base.into())
    }

    fn list(&mut self, base: Vec<Value>, patch: &'a [Value]) -> Result<Value, Error> {
        let is_directive = |item: &&Value| {
            item.get(DIRECTIVE).is_some() && item.as_object().is_some_and(|map| map.len() == 1)
        };
        let (directives, items): (Vec<_>, Vec<_>) = patch.iter().partition(is_directive);
        let key = self.built_in_kind.and_then(|kind| list_key(kind, &self.path));
        match (directives.first().map_or(Ok(Strategy::Merge), |item| strategy(item))?, key) {
            (Strategy::Delete, _) => Ok(Value::Null),
            (Strategy::Merge, Some(key)) => self.keyed_list(base, &items, key),
            _ if items.iter().any(|item| item.get(DIRECTIVE).is_some()) => Err(Error::Unkeyed(self.field())),
            _ => Ok(items.into_iter().cloned().collect()),
        }
    }

    /// The patch's items come first. Only in a list that uses two keys do the existing ones keep their places.
    fn keyed_list(
        &mut self,
        mut base: Vec<Value>,
        patch: &[&'a Value],
        key: ListKey,
    ) -> Result<Value, Error> {
        let keeps_places = matches!(key, ListKey::Pair(_, second, _)
            if base.iter().chain(patch.iter().copied()).any(|item| item.get(second).is_some()));
        let mut places: HashMap<_, _> =
            base.iter().enumerate().map(|(index, item)| (key.of(item), index)).collect();
        let (original_count, mut first) = (base.len(), Vec::new());
        for item in patch {
            if let ListKey::Field(name) | ListKey::Pair(name, ..) = key
                && item[name].is_null()
            {
                return Err(Error::MissingKey(self.field(), name));
            }
            let index = *places.entry(key.of(item)).or_insert(base.len());
            base.resize(base.len().max(index + 1), Value::Null);
            base[index] = self.value(base[index].take(), item)?;
            first.extend((index >= original_count || !keeps_places).then_some(index));
        }
        let order = first.into_iter().chain(0..original_count);
        Ok(order.map(|index| base[index].take()).filter(|item| !item.is_null()).collect())
    }

    fn field(&self) -> String {
        self.path.join(".")
    }
}

impl ListKey {
    fn of(self, item: &Value) -> String {
        match self {
            Self::Value => item.to_string(),
            Self::Field(name) => item[name].to_string(),
            Self::Pair(first, second, default) => {
                format!("{} {}", item[first], item[second].as_str().unwrap_or(default))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patched(base: &Value, patch: &Value) -> Result<Value, Error> {
        let mut pod = json!({"spec": {"containers": base}});
        apply(&ObjectId::new("", "Pod", "a", "a"), &mut pod, &json!({"spec": {"containers": patch}}))?;
        Ok(pod["spec"]["containers"].take())
    }

    /// A test of the operator compares all other cases with Kustomize itself.
    #[test]
    fn a_patch_that_kustomize_would_ignore_does_what_it_says() {
        let app = |ports: Value| json!([{"name": "app", "ports": ports}]);
        let dns = json!({"containerPort": 53, "protocol": "UDP"});
        let base = app(json!([dns, {"containerPort": 80, "protocol": "TCP"}]));
        for (patch, expected) in [
            (
                json!([{"name": "app", "image": "b", "$patch": "replace"}]),
                json!([{"name": "app", "image": "b"}]),
            ),
            (app(json!([{"containerPort": 80, "$patch": "delete"}])), app(json!([dns]))),
            (
                app(json!([{"containerPort": 80, "name": "web"}])),
                app(json!([dns, {"containerPort": 80, "protocol": "TCP", "name": "web"}])),
            ),
        ] {
            assert_eq!(patched(&base, &patch), Ok(expected), "{patch}");
        }
    }

    #[test]
    fn a_patch_that_cannot_mean_what_it_says_is_refused() {
        for (patch, expected) in [
            (json!([{"image": "b"}]), Error::MissingKey("spec.containers".to_owned(), "name")),
            (json!([{"name": "app", "$patch": "remove"}]), Error::UnknownStrategy),
            (json!([{"name": "app", "$retainKeys": ["name"]}]), Error::UnknownDirective),
            (
                json!([{"name": "app", "envFrom": [{"prefix": "a", "$patch": "delete"}]}]),
                Error::Unkeyed("spec.containers.envFrom".to_owned()),
            ),
        ] {
            assert_eq!(patched(&json!([{"name": "app"}]), &patch), Err(expected));
        }
    }
}
