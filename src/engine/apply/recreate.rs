//! `whenready.dev/recreate`: what becomes of the objects that the old object owns.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::Selector,
    object::{Live, ObjectId, items},
};

/// Kubernetes supports no more pods in a whole cluster.
const MAX_PODS: u64 = 150_000;

/// Whether they have to outlast it, because `replacement` would adopt them.
pub fn keeps_dependents(id: &ObjectId, live: &Live, replacement: &Value) -> bool {
    match id.group_kind() {
        // It finds its claims by their names, whatever its selector is.
        ("apps", "StatefulSet") => true,
        ("apps", "Deployment" | "DaemonSet" | "ReplicaSet") => adopts_pods(live, replacement),
        // Only its controller knows what it adopts, and it may own volumes.
        _ => id.is_custom(),
    }
}

/// The pods that a StatefulSet may leave behind, that its replacement would not adopt, and whose names it needs.
pub fn stranded_pods(id: &ObjectId, live: &Live, replacement: &Value) -> Vec<ObjectId> {
    if id.group_kind() != ("apps", "StatefulSet") || adopts_pods(live, replacement) {
        return Vec::new();
    }
    let number = |path| live.json().pointer(path).and_then(Value::as_u64).unwrap_or_default();
    let count = number("/spec/replicas").max(number("/status/replicas")).min(MAX_PODS);
    let ordinals = (0..count).map(|index| number("/spec/ordinals/start").saturating_add(index));
    ordinals
        .map(|ordinal| ObjectId::new("", "Pod", &id.namespace, &format!("{}-{ordinal}", id.name)))
        .collect()
}

/// Whether `workload` controls the pod, or did until it was deleted.
pub fn was_pod_of(pod: &Live, workload: &Live) -> bool {
    let metadata = &pod.json()["metadata"];
    selects(workload.json(), &metadata["labels"])
        && items(&metadata["ownerReferences"]).iter().all(|owner| owner["uid"] == workload.uid())
}

fn adopts_pods(live: &Live, replacement: &Value) -> bool {
    selects(replacement, &live.json()["spec"]["template"]["metadata"]["labels"])
}

fn selects(workload: &Value, labels: &Value) -> bool {
    let labels = BTreeMap::deserialize(labels).unwrap_or_default();
    Selector::deserialize(&workload["spec"]["selector"]).is_ok_and(|selector| selector.matches(&labels))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn workload(app: &str) -> Value {
        let labels = json!({"app": app});
        let template = json!({"metadata": {"labels": labels}});
        let spec = json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template});
        json!({"metadata": {"uid": "old"}, "spec": spec})
    }

    #[test]
    fn dependents_stay_only_for_a_replacement_that_may_adopt_them() {
        for (group, kind, app, keeps, stranded) in [
            ("apps", "StatefulSet", "same", true, ""),
            ("apps", "StatefulSet", "other", true, "db-0 db-1"),
            ("apps", "Deployment", "same", true, ""),
            ("apps", "Deployment", "other", false, ""),
            ("batch", "Job", "same", false, ""),
            ("", "Service", "same", false, ""),
            ("example.com", "Database", "other", true, ""),
        ] {
            let (id, live) = (ObjectId::new(group, kind, "ns", "db"), Live::of(workload("same")));
            assert_eq!(keeps_dependents(&id, &live, &workload(app)), keeps, "{kind} {app}");
            let pods = stranded_pods(&id, &live, &workload(app));
            assert_eq!(pods.iter().map(|pod| &*pod.name).collect::<Vec<_>>().join(" "), stranded);
        }
    }

    #[test]
    fn a_pod_with_other_labels_or_another_owner_is_left_alone() {
        for (app, owners, expected) in [
            ("a", json!([{"uid": "old"}]), true),
            ("a", json!(null), true),
            ("a", json!([{"uid": "other"}]), false),
            ("b", json!(null), false),
        ] {
            let pod = Live::of(json!({"metadata": {"labels": {"app": app}, "ownerReferences": owners}}));
            assert_eq!(was_pod_of(&pod, &Live::of(workload("a"))), expected, "{app} {owners}");
        }
    }
}
