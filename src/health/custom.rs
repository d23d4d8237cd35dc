//! The health of a custom resource, by the conventions that most controllers follow.
//!
//! Each convention can only speak against an object. So one that follows none of them is healthy, unless
//! its kind is known to report a status.

mod conditions;
mod fields;

use std::collections::HashSet;

use serde_json::Value;

use super::{
    Health,
    builtin::{Assessment, Object, require},
};
use crate::object::live::items;

/// What the controller of a kind always reports.
#[derive(Clone, Copy)]
enum Report {
    ReadyCondition,
    /// A field such as `status.phase`.
    State,
    /// That, or any condition.
    Any,
}

/// Well-known kinds, by the end of their group and the end of their name. This is for those whose CRD has no
/// telling printer column, and for credentials that may not read CRDs.
const REPORTING_KINDS: [(&str, &[&str], Report); 24] = [
    ("gateway.networking.k8s.io", &["Gateway", "GatewayClass", "Route", "BackendTLSPolicy"], Report::Any),
    ("monitoring.coreos.com", &["Prometheus", "PrometheusAgent", "Alertmanager", "ThanosRuler"], Report::Any),
    ("pkg.crossplane.io", &["Provider", "Configuration", "Function"], Report::Any),
    ("cluster.x-k8s.io", &["Cluster", "Machine", "MachineDeployment", "MachinePool"], Report::Any),
    ("cluster.x-k8s.io", &["ControlPlane", "ClusterResourceSet"], Report::Any),
    ("argoproj.io", &["Application", "ApplicationSet", "Rollout", "AnalysisRun", "Experiment"], Report::Any),
    ("bitnami.com", &["SealedSecret"], Report::Any),
    ("karpenter.sh", &["NodePool", "NodeClaim"], Report::ReadyCondition),
    ("projectcontour.io", &["HTTPProxy"], Report::Any),
    ("k8s.keycloak.org", &["Keycloak"], Report::ReadyCondition),
    ("ceph.rook.io", &["CephCluster"], Report::State),
    ("minio.min.io", &["Tenant"], Report::State),
    ("mariadb.mmontes.io", &["MariaDB"], Report::ReadyCondition),
    ("keda.sh", &["ScaledObject", "ScaledJob"], Report::ReadyCondition),
    ("external-secrets.io", &["ExternalSecret", "SecretStore", "PushSecret"], Report::ReadyCondition),
    ("operators.coreos.com", &["Subscription", "ClusterServiceVersion"], Report::State),
    ("postgresql.cnpg.io", &["Cluster"], Report::Any),
    ("acid.zalan.do", &["postgresql"], Report::State),
    ("percona.com", &["PerconaXtraDBCluster", "PerconaServerMongoDB", "PerconaPGCluster"], Report::State),
    ("k8s.mariadb.com", &["MariaDB"], Report::ReadyCondition),
    ("altinity.com", &["Installation"], Report::State),
    ("k8s.elastic.co", &["Elasticsearch", "Kibana", "Beat", "Logstash"], Report::State),
    ("kafka.strimzi.io", &["Kafka", "KafkaTopic", "KafkaUser", "KafkaConnect"], Report::ReadyCondition),
    ("rabbitmq.com", &["RabbitmqCluster"], Report::Any),
];

pub(super) fn assess(group: &str, kind: &str, object: Object<'_>) -> Assessment {
    // Flux has nothing to do for these, and never gives them a status.
    if (group, kind) == ("source.toolkit.fluxcd.io", "HelmRepository") && object.0["spec"]["type"] == "oci" {
        return Ok(());
    }
    conditions::assess(object)?;
    let parts = current_parts(object);
    parts.iter().copied().try_for_each(conditions::assess)?;
    fields::assess(kind, object)?;
    if !object.condition("Ready").is_null() {
        return Ok(());
    }
    let has_conditions = |object: &Object<'_>| !items(object.status("conditions")).is_empty();
    let has_report = match expected_report(group, kind, object) {
        None => true,
        Some(Report::ReadyCondition) => return require(false, || "no Ready condition yet".into()),
        Some(Report::State) => fields::has_state(object),
        Some(Report::Any) => {
            fields::has_state(object) || has_conditions(&object) || parts.iter().any(has_conditions)
        }
    };
    require(has_report, || "its controller has not seen it yet".into())?;
    let has_status = object.0["status"].as_object().is_some_and(|fields| !fields.is_empty());
    Err(Health::Unreported { has_status })
}

fn expected_report(group: &str, kind: &str, object: Object<'_>) -> Option<Report> {
    // Crossplane's managed resources have thousands of kinds, and all have this field.
    if object.0["spec"]["forProvider"].is_object() {
        return Some(Report::ReadyCondition);
    }
    let known = REPORTING_KINDS
        .iter()
        .find(|(suffix, kinds, _)| group.ends_with(suffix) && kinds.iter().any(|end| kind.ends_with(end)));
    // Gateway API policies have many kinds, and an empty list until a controller takes them up.
    let is_policy = || object.status("ancestors").is_array().then_some(Report::Any);
    known.map(|(_, _, report)| *report).or_else(is_policy)
}

/// The Gateway API reports for each parent, ancestor and listener, and OpenShift for each router.
fn current_parts(object: Object<'_>) -> Vec<Object<'_>> {
    let is_current = |part: &&Value| {
        items(&part["conditions"]).iter().all(|condition| object.is_current(&condition["observedGeneration"]))
    };
    // The entry of a former parent may stay behind, so an outdated one counts only for a parent that has yet
    // to report on this generation.
    let parents = items(object.status("parents"));
    let mut awaited: HashSet<_> =
        items(&object.0["spec"]["parentRefs"]).iter().map(|parent| parent["name"].as_str()).collect();
    for part in parents.iter().filter(is_current) {
        awaited.remove(&part["parentRef"]["name"].as_str());
    }
    let parents = parents
        .iter()
        .filter(|part| is_current(part) || awaited.contains(&part["parentRef"]["name"].as_str()));
    let others =
        ["ancestors", "listeners", "ingress"].into_iter().flat_map(|field| items(object.status(field)));
    parents.chain(others).map(|part| object.with_status(part)).collect()
}
