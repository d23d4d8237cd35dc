//! Rewrites of `metadata.managedFields`, for what an apply alone cannot do.
//!
//! An apply removes only fields that its own manager had. So to get rid of a field we first claim
//! it, and to leave our values behind we disown them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::object::{
    KEPT_BY_ANNOTATION, Live, MANAGED_LABEL, Manager, Owner, SENSITIVE_ANNOTATION, fields, has_keep_policy,
    items,
};

/// A merge patch that gives the fields of kubectl, Helm, Terraform and Flux to `manager`, if they have any. Those
/// at or below the paths in `except`, such as `spec.selector`, stay with their owners.
pub fn take_over(live: &Live, manager: &Manager, except: &BTreeSet<String>) -> Option<Value> {
    const TOOLS: [&str; 6] =
        ["kubectl", "helm", "terraform", "hashicorp", "kustomize-controller", "before-first-apply"];
    let is_tool = |owner: Owner<'_>| TOOLS.iter().any(|tool| owner.name().to_lowercase().starts_with(tool));
    let mut inherited = Value::Null;
    claimable(live)
        .filter(|owner| is_tool(*owner))
        .for_each(|owner| fields::add(&mut inherited, owner.fields()));
    for path in except {
        let set = path.rsplit('.').fold(json!({}), |below, name| json!({format!("f:{name}"): below}));
        fields::subtract(&mut inherited, &set);
    }
    (!inherited.is_null()).then(|| claim(live, manager, &inherited, is_tool))
}

/// Claims the live fields that make a valid `body` invalid once it is merged with them.
/// Those that somebody owns are claimed only with `force`.
pub fn claim_blocking_fields(body: &Value, live: &Live, manager: &Manager, force: bool) -> Option<Value> {
    let mut blocking = Value::Null;
    for owner in claimable(live).filter(|owner| force && owner.whenready().is_none()) {
        fields::add(&mut blocking, &renumbered_ports(owner.fields(), body, live.json()));
        fields::add(&mut blocking, &alternatives(owner.fields(), body));
    }
    // The server defaults `rollingUpdate`, so nobody owns it, and refuses it beside any other type.
    for name in ["strategy", "updateStrategy"] {
        let wanted = &body["spec"][name];
        let stale = &live.json()["spec"][name]["rollingUpdate"];
        let other_type = wanted["type"] == "Recreate" || wanted["type"] == "OnDelete";
        if other_type && wanted["rollingUpdate"].is_null() && stale.is_object() {
            let set = json!({"f:spec": {format!("f:{name}"): {"f:rollingUpdate": {}}}});
            fields::add(&mut blocking, &set);
        }
    }
    (!blocking.is_null()).then(|| claim(live, manager, &blocking, |owner| owner.whenready().is_none()))
}

/// Ports are keyed by number. One whose number was edited stays beside ours, under the same name.
fn renumbered_ports(set: &Value, wanted: &Value, live: &Value) -> Value {
    let mut found = Value::Null;
    for (step, child) in fields::children(set) {
        let wanted = step.follow(wanted);
        let live = step.follow(live);
        let below = match step {
            _ if wanted.is_null() => continue,
            fields::PathElement::Field("ports") => fields::children(child)
                .map(|(port, _)| port)
                .filter(|port| port.follow(wanted).is_null())
                .filter(|port| items(wanted).iter().any(|ours| ours["name"] == port.follow(live)["name"]))
                .map(|port| (port.key(), json!({})))
                .collect(),
            _ => renumbered_ports(child, wanted, live),
        };
        if below.as_object().is_some_and(|below| !below.is_empty()) {
            fields::add(&mut found, &json!({step.key(): below}));
        }
    }
    found
}

/// In the built-in kinds, only one field of each group may be set.
const EITHER_OR: [&[&str]; 9] = [
    &["value", "valueFrom"],
    &["configMapKeyRef", "secretKeyRef", "fieldRef", "resourceFieldRef", "fileKeyRef"],
    &["exec", "httpGet", "tcpSocket", "grpc", "sleep"],
    &["subPath", "subPathExpr"],
    &["minAvailable", "maxUnavailable"],
    &["url", "service"],
    &["service", "resource"],
    &["name", "number"],
    &[
        "configMap",
        "secret",
        "emptyDir",
        "hostPath",
        "persistentVolumeClaim",
        "projected",
        "downwardAPI",
        "csi",
        "nfs",
        "ephemeral",
        "image",
    ],
];

/// The fields of `set` that exclude a field of `wanted`, as `value` excludes `valueFrom`.
fn alternatives(set: &Value, wanted: &Value) -> Value {
    let mut found = Value::Null;
    for (step, child) in fields::children(set) {
        let below = match (&step, step.follow(wanted)) {
            (fields::PathElement::Field(name), Value::Null) => {
                let is_excluded = |group: &&[&str]| {
                    group.contains(name) && group.iter().any(|other| !wanted[other].is_null())
                };
                if EITHER_OR.iter().any(is_excluded) { child.clone() } else { Value::Null }
            }
            (_, wanted) => alternatives(child, wanted),
        };
        if !below.is_null() {
            fields::add(&mut found, &json!({step.key(): below}));
        }
    }
    found
}

/// A merge patch that gives all fields back to the owners in `original`, which is `live` before some claims.
pub fn give_back(live: &Live, original: &Live) -> Value {
    let main = original.owners().filter(|owner| !owner.is_subresource());
    patch(
        live,
        main.chain(live.owners().filter(|owner| owner.is_subresource()))
            .map(|owner| owner.0.clone())
            .collect(),
    )
}

/// Field sets of another API version may mean other fields.
fn claimable(live: &Live) -> impl Iterator<Item = Owner<'_>> {
    live.owners()
        .filter(|owner| !owner.is_subresource() && owner.0["apiVersion"] == live.json()["apiVersion"])
}

/// A merge patch that moves `set` from the owners that `gives_up` selects to `manager`.
fn claim(live: &Live, manager: &Manager, set: &Value, gives_up: impl Fn(Owner<'_>) -> bool) -> Value {
    let mut ours = live.owner(manager).map_or_else(
        || {
            let api_version = &live.json()["apiVersion"];
            json!({
                "manager": manager.as_str(),
                "operation": "Apply",
                "apiVersion": api_version,
                "fieldsType": "FieldsV1",
            })
        },
        |owner| owner.0.clone(),
    );
    fields::add(&mut ours["fieldsV1"], set);
    let others = live.owners().filter(|owner| !owner.is(manager)).filter_map(|owner| {
        let mut entry = owner.0.clone();
        if !owner.is_subresource() && gives_up(owner) {
            fields::subtract(&mut entry["fieldsV1"], set);
        }
        (!entry["fieldsV1"].is_null()).then_some(entry)
    });
    patch(live, others.chain([ours]).collect())
}

/// A merge patch that gives all fields of `from` to `to`. The entry keeps its time, so its fingerprint stays.
pub fn transfer(live: &Live, from: Owner<'_>, to: &Manager) -> Value {
    let mut entry = from.0.clone();
    entry["manager"] = json!(to.as_str());
    live.owner(to).into_iter().for_each(|ours| fields::add(&mut entry["fieldsV1"], ours.fields()));
    let others = live.owners().filter(|owner| !owner.is(to) && owner.0 != from.0);
    patch(live, others.map(|owner| owner.0.clone()).chain([entry]).collect())
}

/// A merge patch that ends `manager`'s ownership and leaves the values.
pub fn disown(live: &Live, manager: &Manager, remove_label: bool, mark_sensitive: bool) -> Value {
    let mut patch =
        patch(live, live.owners().filter(|owner| !owner.is(manager)).map(|o| o.0.clone()).collect());
    if remove_label {
        patch["metadata"]["labels"] = json!({MANAGED_LABEL: null});
    }
    if mark_sensitive {
        patch["metadata"]["annotations"][SENSITIVE_ANNOTATION] = json!("true");
    }
    if remove_label && has_keep_policy(live.json()) {
        patch["metadata"]["annotations"][KEPT_BY_ANNOTATION] = json!(manager.as_str());
    }
    patch
}

fn patch(live: &Live, mut entries: Vec<Value>) -> Value {
    // To the API server an empty list means "unchanged", and one empty entry means "none".
    if entries.is_empty() {
        entries.push(json!({}));
    }
    json!({"metadata": {"uid": live.uid(), "resourceVersion": live.resource_version(), "managedFields": entries}})
}
