//! Argo CD installs the operator, and tells a manifest's health by our Lua checks.

use serde_json::{Value, json};
use testbed::{
    ArgoCd, Node, Server, installed,
    objects::{With, config_map, credentials, manifest, target},
    project_path, run, scratch, tool,
};

use crate::{IMAGE, copy};

/// What Argo CD calls the cluster that it runs in.
const IN_CLUSTER: &str = "https://kubernetes.default.svc";

pub fn story(node: &Node) {
    let (argo, home) = (ArgoCd::start(&node.server, &json!({})), node.server.api());
    let patch = "--namespace argocd patch configmap argocd-cm --patch-file examples/argocd/health.yaml";
    run(node.server.tool("kubectl").args(patch.split(' ')), "").success();
    let expect = |name: &str, source: &Value, health: &str| {
        let is_settled = |status: &Value| {
            status["sync"]["revision"] == source["targetRevision"] && status["sync"]["status"] == "Synced"
        };
        argo.api.until(&format!("Application/{name}"), |application| {
            is_settled(&application["status"]) && application["status"]["health"]["status"] == health
        })
    };

    let chart = argo.commit("chart", |folder| copy("charts/whenready", &folder));
    let mut operator =
        testbed::documents(&std::fs::read_to_string(project_path("examples/argocd/operator.yaml")).unwrap())
            .remove(0);
    operator["spec"]["source"] = operator["spec"]["source"]
        .take()
        .with(&chart)
        .with(json!({"helm": {"valuesObject": {"image": {"repository": IMAGE}}}}));
    argo.api.apply(operator);
    expect("whenready", &chart, "Healthy");

    let sync = |folder: &str, object: Value| {
        let source = argo.commit_objects(folder, &[target("argo"), manifest("argo", "argo", &[object])]);
        argo.api.apply(ArgoCd::application("fleet", &source, IN_CLUSTER, "default"));
        source
    };
    let source = sync("good", config_map("a", "1"));
    expect("fleet", &source, "Progressing");

    let (cluster, changes) = (Server::started(), argo.api.watch("Application"));
    home.apply(credentials("argo", &node.route_to(&cluster)));
    expect("fleet", &source, "Healthy");
    cluster.api().get("ConfigMap/a");
    for name in ["whenready", "fleet"] {
        let path = format!("Application/{name}");
        argo.api.patch(&path, "metadata: {annotations: {argocd.argoproj.io/refresh: hard}}");
        argo.api.until(&path, |application| {
            application["metadata"]["annotations"]["argocd.argoproj.io/refresh"].is_null()
        });
    }
    assert!(changes.try_iter().all(|(_, change)| change["object"]["status"]["sync"]["status"] == "Synced"));
    assert_eq!(health_of(&argo, &home.list("Delivery")[0]), "STATUS: Healthy");

    expect("fleet", &sync("stalled", config_map("a", "1").with("metadata: null")), "Degraded");
    assert_eq!(health_of(&argo, &home.list("Delivery")[0]), "STATUS: Degraded");
}

/// A Delivery is no part of an Application's health, so its check is run by itself.
fn health_of(argo: &ArgoCd, resource: &Value) -> String {
    let folder = scratch("health");
    std::fs::write(folder.join("settings.yaml"), argo.api.get("ConfigMap/argocd-cm").to_string()).unwrap();
    std::fs::write(folder.join("resource.yaml"), resource.to_string()).unwrap();
    let arguments = "admin settings resource-overrides health resource.yaml --argocd-cm-path settings.yaml";
    let output =
        run(tool(installed("argocd").join("argocd")).current_dir(folder).args(arguments.split(' ')), "")
            .success();
    output.lines().find(|line| line.starts_with("STATUS")).unwrap_or(&output).to_owned()
}
