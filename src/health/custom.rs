//! The health of a custom resource, by the conventions that most controllers follow.
//!
//! Each convention can only speak against an object. So one that follows none of them is healthy, unless
//! its kind is known to report a status.

use serde_json::Value;

use super::{
    Detail, Health,
    builtin::{Assessment, Object, require},
};
use crate::object::live::items;

/// Conditions that must be true if they are there. `Ready` is checked after them, because it names no cause.
const GOOD_CONDITIONS: [&str; 13] = [
    "Accepted",
    "Programmed",
    "ResolvedRefs",
    "Synced",
    "ACK.ResourceSynced",
    "Reconciled",
    "Installed",
    "Established",
    "Succeeded",
    "Healthy",
    "Available",
    "ClusterAvailable",
    "AllReplicasReady",
];
/// A condition whose type ends in one of these must not be true.
const BAD_CONDITIONS: [&str; 10] = [
    "Stalled",
    "Degraded",
    "Failed",
    "Failure",
    "Error",
    "Errors",
    "ErrorOccurred",
    "Invalid",
    "InvalidSpec",
    "Unhealthy",
];
const BUSY_CONDITIONS: [&str; 4] = ["Reconciling", "NotReady", "RollingUpdate", "Issuing"];

/// Fields of the status that hold a word for the whole state.
const STATE_FIELDS: [&str; 12] = [
    "/phase",
    "/state",
    "/status",
    "/health",
    "/health/status",
    "/operationState/phase",
    "/currentState",
    "/currentStatus",
    "/overallStatus",
    "/updateStatus",
    "/certificateStatus",
    "/PostgresClusterStatus",
];
/// Parts of such a word, in lower case.
const BAD_STATES: [&str; 5] = ["fail", "error", "degraded", "invalid", "unhealthy"];
const BUSY_STATES: [&str; 22] = [
    "pending",
    "progress",
    "provisioning",
    "creating",
    "initializing",
    "starting",
    "installing",
    "deploying",
    "updating",
    "upgrading",
    "reconciling",
    "applying",
    "migrating",
    "waiting",
    "setting up",
    "stopping",
    "deleting",
    "promoting",
    "expanding",
    "notready",
    "notreconciled",
    "missing",
];

/// Kinds that get a status once their controller has seen them: the end of the group, and the ends of kinds.
const REPORTING_KINDS: [(&str, &[&str]); 15] = [
    ("gateway.networking.k8s.io", &["Gateway", "GatewayClass", "Route"]),
    ("monitoring.coreos.com", &["Prometheus", "PrometheusAgent", "Alertmanager", "ThanosRuler"]),
    ("pkg.crossplane.io", &["Provider", "Configuration", "Function"]),
    ("cluster.x-k8s.io", &["Cluster", "Machine", "MachineDeployment", "MachinePool", "ControlPlane"]),
    ("argoproj.io", &["Application", "Rollout"]),
    ("keda.sh", &["ScaledObject", "ScaledJob"]),
    ("external-secrets.io", &["ExternalSecret", "SecretStore", "PushSecret"]),
    ("operators.coreos.com", &["Subscription", "ClusterServiceVersion"]),
    ("postgresql.cnpg.io", &["Cluster"]),
    ("acid.zalan.do", &["postgresql"]),
    ("percona.com", &["PerconaXtraDBCluster", "PerconaServerMongoDB", "PerconaPGCluster"]),
    ("k8s.mariadb.com", &["MariaDB"]),
    ("k8s.elastic.co", &["Elasticsearch", "Kibana"]),
    ("kafka.strimzi.io", &["Kafka", "KafkaTopic", "KafkaUser", "KafkaConnect"]),
    ("rabbitmq.com", &["RabbitmqCluster"]),
];

pub(super) fn assess(group: &str, kind: &str, object: Object<'_>) -> Assessment {
    // Flux has nothing to do for these, and never gives them a status.
    if (group, kind) == ("source.toolkit.fluxcd.io", "HelmRepository") && object.0["spec"]["type"] == "oci" {
        return Ok(());
    }
    let status = &object.0["status"];
    conditions(object)?;
    // The Gateway API reports for each parent, ancestor and listener.
    for part in ["parents", "ancestors", "listeners"].into_iter().flat_map(|field| items(&status[field])) {
        conditions(object.with_status(part))?;
    }
    if !object.condition("Ready").is_null() {
        object.has("Ready").map_err(|health| failure_by_reason(health, object.condition("Ready")))?;
    }
    state(status)?;
    if object.condition("Ready").is_null() {
        let must_report = REPORTING_KINDS
            .iter()
            .any(|(suffix, kinds)| group.ends_with(suffix) && kinds.iter().any(|end| kind.ends_with(end)));
        let has_content =
            |value: &Value| !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty());
        let has_status = status.as_object().is_some_and(|fields| fields.values().any(has_content));
        require(has_status || !must_report, || "its controller has not seen it yet".into())?;
        return Err(Health::Unreported);
    }
    Ok(())
}

fn conditions(object: Object<'_>) -> Assessment {
    for condition in items(object.status("conditions")) {
        // Argo CD lists its errors as conditions without a status.
        let holds = condition["status"] == "True" || condition["status"].is_null();
        let kind = condition["type"].as_str().unwrap_or_default();
        if let Some(bad) = BAD_CONDITIONS.iter().find(|bad| kind.ends_with(*bad))
            && holds
            && object.is_current(&condition["observedGeneration"])
        {
            let is_plain = kind.len() <= 64 && kind.bytes().all(|byte| byte.is_ascii_alphanumeric());
            return Err(Health::Failed(Object::describe(
                condition,
                if is_plain { kind } else { bad },
                "True",
            )));
        }
    }
    if let Some(busy) = BUSY_CONDITIONS.into_iter().find(|kind| object.has_condition(kind, "True")) {
        let condition = object.condition(busy);
        let health = Health::Progressing(Object::describe(condition, busy, "True"));
        return Err(if busy == "NotReady" { failure_by_reason(health, condition) } else { health });
    }
    let mut present = GOOD_CONDITIONS.into_iter().filter(|kind| !object.condition(kind).is_null());
    present.try_for_each(|kind| {
        object.has(kind).map_err(|health| failure_by_reason(health, object.condition(kind)))
    })
}

/// A condition that is not met tells in its reason whether waiting will help.
fn failure_by_reason(health: Health, condition: &Value) -> Health {
    let reason = condition["reason"].as_str().unwrap_or_default();
    let is_failure = ["Fail", "Err", "Invalid", "Exception", "NotAllowed", "NotPermitted", "Unsupported"]
        .iter()
        .any(|word| reason.contains(word));
    match health {
        Health::Progressing(detail) if is_failure && condition["status"] != "Unknown" => {
            Health::Failed(detail)
        }
        health => health,
    }
}

fn state(status: &Value) -> Assessment {
    for field in STATE_FIELDS {
        let Some(text) = status.pointer(field).and_then(Value::as_str) else { continue };
        let word = text.to_lowercase();
        let detail =
            || Detail::new(format!("status{} is not a healthy state", field.replace('/', "."))).quoting(text);
        if word == "red" || BAD_STATES.iter().any(|part| word.contains(part)) {
            return Err(Health::Failed(detail()));
        }
        if BUSY_STATES.iter().any(|part| word.contains(part)) {
            return Err(Health::Progressing(detail()));
        }
    }
    Ok(())
}
