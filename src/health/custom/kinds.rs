//! What the controllers of well-known kinds always report.
//!
//! This is for kinds whose CRD has no telling printer column, and for credentials that may not read CRDs. A
//! kind belongs here only if every working object of it gets the report. Any other would be stuck.

use serde_json::Value;

use self::Report::{Condition, Field, Filled, State, StateOrCondition, Status};
use super::{conditions, fields};
use crate::{
    health::subject::{Assessment, Object, require},
    object::items,
};

#[derive(Clone, Copy)]
enum Report {
    /// Anything at all in the status.
    Status,
    /// A field such as `status.phase`.
    State,
    StateOrCondition,
    /// A true condition of this type.
    Condition(&'static str),
    /// This word at this path in the status, where `*` stands for each entry of a list or a map.
    Field(&'static str, &'static str),
    /// At least one text at such a path, and no gaps.
    Filled(&'static str),
}

const READY: Report = Condition("Ready");

/// Each row has groups, their kinds and a report. A name that starts with `*` matches by its end.
#[rustfmt::skip]
const REPORTS: &[(&str, &str, Report)] = &[
    // Networking
    ("gateway.networking.k8s.io", "Gateway GatewayClass *Route BackendTLSPolicy", StateOrCondition),
    ("gateway.solo.io", "Gateway VirtualService RouteTable", State),
    ("gloo.solo.io", "Proxy", State),
    ("nmstate.io", "NodeNetworkConfigurationPolicy", StateOrCondition),
    ("operator.openshift.io", "IngressController", Condition("Available")),
    ("proclaim.dogmatiq.io", "DNSSDServiceInstance", Condition("Discoverable")),
    ("projectcontour.io", "HTTPProxy ExtensionService", StateOrCondition),
    ("capabilities.3scale.net", "Backend Product", Condition("Synced")),
    ("capabilities.3scale.net", "ActiveDoc Application ApplicationAuth CustomPolicyDefinition", READY),
    ("capabilities.3scale.net", "DeveloperAccount DeveloperUser OpenAPI ProxyConfigPromote Tenant", READY),
    // Certificates, secrets and policies
    ("bitnami.com", "SealedSecret", StateOrCondition),
    ("cert-manager.io certmanager.k8s.io", "Certificate Issuer", READY),
    ("external-secrets.io", "*ExternalSecret *SecretStore *PushSecret", READY),
    ("k8s.keycloak.org", "Keycloak", READY),
    ("kubernetes-client.io", "ExternalSecret", State),
    ("kyverno.io", "Policy ClusterPolicy", READY),
    ("onepassword.com", "OnePasswordItem", READY),
    ("policy.open-cluster-management.io", "CertificatePolicy ConfigurationPolicy", State),
    ("policy.open-cluster-management.io", "OperatorPolicy", Condition("Compliant")),
    // Clusters and clouds
    ("*.services.k8s.aws", "*", Condition("ACK.ResourceSynced")),
    ("*cluster.x-k8s.io", "*Cluster *Machine *MachineDeployment *MachinePool", StateOrCondition),
    ("*cluster.x-k8s.io", "*ControlPlane ClusterResourceSet", StateOrCondition),
    ("core.gardener.cloud", "Shoot", Condition("APIServerAvailable")),
    ("iammanager.keikoproj.io", "Iamrole", Field("state", "Ready")),
    ("karpenter.sh", "NodePool NodeClaim", READY),
    ("pkg.crossplane.io", "Provider Configuration Function", StateOrCondition),
    ("services.cloud.sap.com", "ServiceInstance ServiceBinding", READY),
    // Workloads and their delivery
    ("apps.kruise.io", "CloneSet DaemonSet StatefulSet", Status),
    ("apps.openshift.io", "DeploymentConfig", Condition("Progressing")),
    ("argoproj.io", "Application ApplicationSet Rollout AnalysisRun Experiment", StateOrCondition),
    ("cdi.kubevirt.io", "DataVolume", StateOrCondition),
    ("game.kruise.io", "GameServer", State),
    ("keda.sh", "ScaledObject ScaledJob", READY),
    ("kubevirt.io", "VirtualMachine VirtualMachineInstance", READY),
    ("numaplane.numaproj.io", "*Rollout", State),
    ("operators.coreos.com", "Subscription ClusterServiceVersion", State),
    ("promoter.argoproj.io", "*CommitStatus *ScmProvider GitRepository PullRequest", READY),
    ("promoter.argoproj.io", "ChangeTransferPolicy PromotionStrategy", READY),
    ("promoter.argoproj.io", "GitCommitStatus TimedCommitStatus", Field("environments.*.phase", "success")),
    ("promoter.argoproj.io", "WebRequestCommitStatus", Field("environments.*.phase", "success")),
    ("promoter.argoproj.io", "ArgoCDCommitStatus", Filled("applicationsSelected.*.name")),
    ("promoter.argoproj.io", "ChangeTransferPolicy", Filled("active.dry.sha")),
    ("promoter.argoproj.io", "ChangeTransferPolicy", Filled("proposed.dry.sha")),
    ("promoter.argoproj.io", "PromotionStrategy", Filled("environments.*.active.dry.sha")),
    ("promoter.argoproj.io", "PromotionStrategy", Filled("environments.*.proposed.dry.sha")),
    ("tower.ansible.com", "AnsibleJob", Field("ansibleJobResult.status", "successful")),
    // Monitoring
    ("coralogix.com", "Alert RecordingRuleGroupSet", StateOrCondition),
    ("core.humio.com", "HumioAction *Alert HumioCluster HumioIngestToken HumioParser", State),
    ("core.humio.com", "HumioRepository HumioView", State),
    ("grafana.integreatly.org", "Grafana", Field("stage", "complete")),
    ("grafana.integreatly.org", "GrafanaDashboard GrafanaDatasource GrafanaFolder", Status),
    ("jaegertracing.io", "Jaeger", State),
    ("logstash.k8s.elastic.co", "Logstash", Field("health", "green")),
    ("monitoring.coreos.com", "Prometheus PrometheusAgent Alertmanager ThanosRuler", StateOrCondition),
    ("*.k8s.elastic.co", "Elasticsearch Kibana Beat", State),
    // Storage
    ("ceph.rook.io", "CephCluster", State),
    ("minio.min.io", "Tenant", Field("currentState", "Initialized")),
    ("protect.trident.netapp.io astra.netapp.io", "AppVault Application Backup Snapshot", Status),
    ("protect.trident.netapp.io astra.netapp.io", "ExecHooksRun ResourceBackup *VolumeBackup", Status),
    ("snapshot.storage.k8s.io", "VolumeSnapshot VolumeSnapshotContent", Status),
    ("trident.netapp.io", "TridentBackendConfig", Field("lastOperationStatus", "Success")),
    // Databases and brokers
    ("*.altinity.com", "*Installation", State),
    ("*.percona.com", "PerconaXtraDBCluster PerconaServerMongoDB PerconaPGCluster", State),
    ("acid.zalan.do", "postgresql", State),
    ("k8s.mariadb.com", "*MariaDB", READY),
    ("kafka.banzaicloud.io", "KafkaCluster", Field("brokersState.*.configurationState", "ConfigInSync")),
    ("kafka.strimzi.io", "Kafka KafkaTopic KafkaUser KafkaConnect", READY),
    ("mariadb.mmontes.io", "MariaDB", READY),
    ("postgresql.cnpg.io", "Cluster", StateOrCondition),
    ("rabbitmq.com", "RabbitmqCluster", StateOrCondition),
    ("rabbitmq.com", "Binding Exchange Federation *Permission *Policy Queue Shovel User Vhost", READY),
    ("solr.apache.org", "SolrCloud", Status),
];

/// `parts` are those that have conditions of their own, such as the parents of a route.
pub(super) fn assess(group: &str, kind: &str, object: Object<'_>, parts: &[Object<'_>]) -> Assessment {
    let has_conditions = |object: &Object<'_>| !items(object.status("conditions")).is_empty();
    let is_seen = |holds| require(holds, || "its controller has not seen it yet".into());
    expected_reports(group, kind, object).try_for_each(|report| match report {
        Status => is_seen(fields::has_any(object)),
        State => is_seen(fields::has_state(object) || !object.condition("Ready").is_null()),
        StateOrCondition => {
            is_seen(fields::has_state(object) || has_conditions(&object) || parts.iter().any(has_conditions))
        }
        Condition(kind) => conditions::require_type(object, kind),
        Field(path, word) => {
            is_seen(fields::has_any(object))?;
            values_at(&object.0["status"], path)
                .into_iter()
                .try_for_each(|value| fields::require_word(value, path, word))
        }
        Filled(path) => {
            let values = values_at(&object.0["status"], path);
            let is_text = |value: &&Value| value.as_str().is_some_and(|text| !text.is_empty());
            require(!values.is_empty() && values.iter().all(is_text), || format!("no status.{path} yet"))
        }
    })
}

fn expected_reports(group: &str, kind: &str, object: Object<'_>) -> impl Iterator<Item = Report> {
    // Crossplane's managed resources have thousands of kinds, and all have this field.
    let managed = object.0["spec"]["forProvider"].is_object().then_some(READY);
    // Gateway API policies have many kinds, and an empty list until a controller takes them up.
    let policy = object.status("ancestors").is_array().then_some(StateOrCondition);
    let rows =
        REPORTS.iter().filter(move |(groups, kinds, _)| matches(groups, group) && matches(kinds, kind));
    rows.map(|(_, _, report)| *report).chain(managed).chain(policy)
}

fn matches(patterns: &str, name: &str) -> bool {
    patterns
        .split(' ')
        .any(|pattern| pattern.strip_prefix('*').map_or(name == pattern, |end| name.ends_with(end)))
}

fn values_at<'a>(status: &'a Value, path: &str) -> Vec<&'a Value> {
    path.split('.').fold(vec![status], |values, step| match step {
        "*" => values.into_iter().flat_map(fields::entries).collect(),
        _ => values.into_iter().map(|value| &value[step]).collect(),
    })
}
