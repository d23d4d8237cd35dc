//! `whenready.dev/recreate` deletes nothing that the replacement would adopt.

use crate::support::*;

fn database(service: &str, app: &str) -> Value {
    let labels = json!({"app": app});
    let spec = json!({
        "serviceName": service,
        "selector": {"matchLabels": labels},
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}},
    });
    annotated(object("apps/v1", "StatefulSet", "db"), "recreate", "true").with(json!({"spec": spec}))
}

/// Stands in for the controller of `owner`.
fn create_dependent(case: &Case, dependent: Value, owner: &str) {
    let owner = case.away.until_exists(owner);
    let reference = json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
    });
    case.away.apply(dependent.with(json!({"metadata": {"ownerReferences": [reference]}})));
}

fn pod(name: &str) -> Value {
    object("v1", "Pod", name)
        .with("{metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: a}]}}")
}

#[test]
fn a_stateful_set_keeps_its_claims_and_the_pods_that_it_still_selects() {
    let case = Case::new();
    case.away.apply(object("v1", "ServiceAccount", "default"));
    case.declare("m", &[database("one", "a")], "");
    let claim = object("v1", "PersistentVolumeClaim", "data-db-0")
        .with("spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}");
    for dependent in [claim.clone(), pod("db-0")] {
        create_dependent(&case, dependent, "StatefulSet/db");
    }
    let is_left = |object: &str| {
        let metadata = case.away.get(object)["metadata"].take();
        metadata["deletionTimestamp"].is_null() && metadata["ownerReferences"].is_null()
    };

    case.declare("m", &[database("two", "a")], "");
    case.away.until("StatefulSet/db", |live| live["spec"]["serviceName"] == "two");
    assert!(is_left("PersistentVolumeClaim/data-db-0") && is_left("Pod/db-0"));

    for dependent in [claim, pod("db-0")] {
        create_dependent(&case, dependent, "StatefulSet/db");
    }
    case.declare("m", &[database("two", "b")], "");
    case.away.until("StatefulSet/db", |live| live["spec"]["selector"]["matchLabels"]["app"] == "b");
    case.away.until_gone("Pod/db-0");
    assert!(is_left("PersistentVolumeClaim/data-db-0"));
}

#[test]
fn a_job_takes_its_pods_with_it() {
    let case = Case::new();
    case.away.apply(object("v1", "ServiceAccount", "default"));
    case.declare("m", &[annotated(job("a", "one"), "recreate", "true")], "");
    create_dependent(&case, pod("a"), "Job/a");
    case.declare("m", &[annotated(job("a", "two"), "recreate", "true")], "");
    case.away.until_gone("Pod/a");
}
