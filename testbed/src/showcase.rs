//! A small fleet in mixed states, for the demo and for the tests of the page. All its targets lead to one cluster.

use serde_json::{Value, json};

use crate::{
    Api,
    objects::{With, config_map, credentials, definition, has_reason, manifest, object, target},
};

const TARGETS: [(&str, &str); 7] = [
    ("staging-eu", "staging"),
    ("staging-us", "staging"),
    ("prod-eu-1", "production"),
    ("prod-eu-2", "production"),
    ("prod-us-1", "production"),
    ("prod-us-2", "production"),
    ("prod-ap-1", "production"),
];

/// `home` and `away` are within `namespace`. Returns the path of the status of the one object that has failed.
pub fn mixed_fleet(home: &Api, away: &Api, cluster_url: &str, namespace: &str) -> String {
    home.apply(credentials("fleet", cluster_url));
    for (name, tier) in TARGETS {
        home.apply(
            target(name).with(format!(
                "metadata: {{labels: {{tier: {tier}}}}}\nspec: {{secretRef: {{name: fleet}}}}"
            )),
        );
    }
    let declare = |name: &str, objects: &[Value], spec: &str| {
        let base = json!({"targetRef": null, "targetSelector": {}, "defaultNamespace": namespace});
        home.apply(manifest(name, "", objects).with(json!({"spec": base})).with(format!("spec: {{{spec}}}")));
    };
    let settings = |name: &str, version| [config_map(&format!("{name}-<< target.name >>"), version)];
    let until = |name: &str, reason: &str| {
        home.until(&format!("ManagedManifest/{name}"), |it| has_reason(it, reason))
    };
    for name in ["cert-manager", "cilium", "external-dns", "ingress", "kyverno"] {
        declare(name, &settings(name, "1"), "");
    }
    declare("velero", &settings("velero", "1"), "targetSelector: {matchLabels: {tier: production}}");

    let stage = |name| format!("name: {name}, selector: {{matchLabels: {{tier: {name}}}}}");
    let rollout = format!(
        "rollout: {{stages: [{{{}}}, {{{}, approval: Manual}}]}}",
        stage("staging"),
        stage("production")
    );
    until("ingress", "Ready");
    declare("ingress", &settings("ingress", "1"), &rollout);
    home.until("ManagedManifest/ingress", |it| it["status"]["rollout"]["stableRevision"] == 1);
    declare("ingress", &settings("ingress", "2"), &rollout);
    until("ingress", "AwaitingApproval");

    let group = format!("{namespace}.example.test");
    away.apply(definition(&group, "Database", true));
    declare("metrics-store", &[object(&format!("{group}/v1"), "Database", "<< target.name >>")], "");
    let status = |name| format!("Database.{group}/{name}/status");
    for (name, _) in TARGETS {
        away.until_exists(&format!("Database.{group}/{name}"));
        away.patch(&status(name), "status: {conditions: [{type: Ready, status: 'True'}]}");
    }
    let failure = "status: {conditions: [{type: Ready, status: 'False', reason: VolumeError, message: the volume is full}]}";
    away.patch(&status("prod-us-1"), failure);
    until("metrics-store", "Unhealthy");

    home.patch("ClusterTarget/prod-ap-1", "spec: {frozenUntil: '2100-01-01T00:00:00Z'}");
    home.apply(target("edge-07"));
    until("cilium", "WaitingForTarget");
    status("prod-us-1")
}
