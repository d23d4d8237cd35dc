//! Builders for the objects that tests, demo and benchmark all need.

use std::fmt::Display;

use serde_json::{Value, json};

use crate::{OPERATOR_TOKEN, documents, kubeconfig};

pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

/// Lays YAML or JSON over a value, as a merge patch does.
pub trait With {
    fn with(self, patch: impl Display) -> Value;
}

impl With for Value {
    fn with(mut self, patch: impl Display) -> Value {
        fn merge(base: &mut Value, patch: Value) {
            match (base, patch) {
                (Value::Object(base), Value::Object(patch)) => {
                    for (key, value) in patch {
                        match value {
                            Value::Null => drop(base.remove(&key)),
                            value => merge(base.entry(key).or_insert(Value::Null), value),
                        }
                    }
                }
                (base, patch) => *base = patch,
            }
        }
        documents(&patch.to_string()).into_iter().for_each(|patch| merge(&mut self, patch));
        self
    }
}

pub fn config_map(name: &str, value: &str) -> Value {
    object("v1", "ConfigMap", name).with(json!({"data": {"key": value}}))
}

pub fn secret(name: &str, values: &[(&str, &str)]) -> Value {
    let values: Value = values.iter().copied().collect();
    object("v1", "Secret", name).with(json!({"stringData": values}))
}

/// A Secret with a kubeconfig for the cluster at `url`.
pub fn credentials(name: &str, url: &str) -> Value {
    secret(name, &[("value", &kubeconfig(url, &json!({"token": OPERATOR_TOKEN})).to_string())])
}

/// A ClusterTarget whose Secret has the same name.
pub fn target(name: &str) -> Value {
    object("whenready.dev/v1alpha1", "ClusterTarget", name)
        .with(json!({"spec": {"secretRef": {"name": name}}}))
}

/// A `TargetGenerator` for the Secrets with the label `fleet=NAME`.
pub fn generator(name: &str) -> Value {
    let secrets = json!({"selector": {"matchLabels": {"fleet": name}}});
    object("whenready.dev/v1alpha1", "TargetGenerator", name).with(json!({"spec": {"secrets": secrets}}))
}

pub fn manifest(name: &str, target: &str, objects: &[Value]) -> Value {
    let spec = json!({"targetRef": {"name": target}, "manifests": objects});
    object("whenready.dev/v1alpha1", "ManagedManifest", name).with(json!({"spec": spec}))
}

/// A CRD that takes any content. With `prints_ready` it has a Ready column, as cert-manager's do.
pub fn definition(group: &str, kind: &str, prints_ready: bool) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let ready = json!({
        "name": "Ready",
        "type": "string",
        "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status",
    });
    let version = json!({
        "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        "additionalPrinterColumns": if prints_ready { vec![ready] } else { vec![] },
    });
    let scope = if kind.starts_with("Cluster") { "Cluster" } else { "Namespaced" };
    let spec = json!({
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [version],
    });
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}"))
        .with(json!({"spec": spec}))
}

pub fn issuer(group: &str, name: &str) -> Value {
    object(&format!("{group}/v1"), "ClusterIssuer", name).with("spec: {selfSigned: {}}")
}

/// `null` if there is none.
pub fn condition<'a>(resource: &'a Value, kind: &str) -> &'a Value {
    let conditions = resource["status"]["conditions"].as_array();
    conditions.and_then(|all| all.iter().find(|condition| condition["type"] == kind)).unwrap_or(&Value::Null)
}

/// Whether its Ready condition has this reason, and refers to its generation.
pub fn has_reason(resource: &Value, reason: &str) -> bool {
    let ready = condition(resource, "Ready");
    ready["reason"] == reason && ready["observedGeneration"] == resource["metadata"]["generation"]
}
