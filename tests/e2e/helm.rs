//! Installing, upgrading and uninstalling with Helm 3 and 4 touches no target, and both can wait for Ready.

use std::path::Path;

use serde_json::json;
use testbed::{
    Node, Output, Server, installed,
    objects::{config_map, credentials, has_reason},
    require, run, scratch, until,
};

use crate::{IMAGE, copy};

pub fn story(node: &Node) {
    let (cluster, home) = (Server::started(), node.server.api());
    let (url, away) = (node.route_to(&cluster), cluster.api());
    let changed = scratch("chart");
    copy("charts/whenready", &changed);
    let crd = changed.join("files/clustertargets.whenready.dev.yaml");
    std::fs::write(&crd, std::fs::read_to_string(&crd).unwrap().replace("name: Version", "name: Upgraded"))
        .unwrap();

    // A release publishes the charts as packages, which have only the files that Helm takes in.
    let packages = scratch("packages");
    let package = ["package", "charts/whenready", "charts/whenready-resources", "--destination"];
    run(node.server.tool("helm").args(package).arg(&packages), "").success();
    let [operator_chart, resources_chart] =
        ["whenready", "whenready-resources"].map(|name| packages.join(format!("{name}-0.1.0.tgz")));

    for (major, tools) in [(3, "e2e"), (4, "test")] {
        let helm = |arguments: &str, input: &str| -> Output {
            run(
                node.server.tool(installed(tools).join("helm").to_str().unwrap()).args(arguments.split(' ')),
                input,
            )
        };
        assert!(helm("version --short", "").success().starts_with(&format!("v{major}.")));
        let install = |chart: &Path, values: &str| {
            let settings = format!("--namespace whenready --wait --set image.repository={IMAGE}{values}");
            helm(&format!("upgrade --install whenready {} {settings}", chart.display()), "").success();
        };
        install(&operator_chart, "");

        let (name, hook) =
            (format!("helm{major}"), json!({"enabled": major == 3, "image": format!("{IMAGE}:0.1.0")}));
        let declare = |object| {
            let spec = json!({
                "targetRef": {"name": name},
                "manifests": [object],
                "variablesFrom": [{"secretRef": {"name": name}}],
            });
            let values = json!({
                "targets": {&name: {"secretRef": {"name": name}}},
                "manifests": {&name: spec},
                "wait": hook,
            });
            helm(
                &format!("upgrade --install {name} {} --wait --values -", resources_chart.display()),
                &values.to_string(),
            )
        };
        std::thread::scope(|threads| {
            let release = threads.spawn(|| declare(config_map(&name, "004")));
            home.until(&format!("ManagedManifest/{name}"), |manifest| {
                has_reason(manifest, "WaitingForSource")
            });
            until("Helm waits", || {
                require(
                    major == 4 || home.list("Pod").iter().any(|pod| pod["status"]["phase"] == "Running"),
                    "no hook runs",
                )
            });
            assert!(!release.is_finished());
            home.apply(credentials(&name, &url));
            release.join().unwrap().success();
        });
        let delivered = away.get(&format!("ConfigMap/{name}"));
        assert_eq!(delivered["data"]["key"], "004");
        let writes = || cluster.requests().iter().filter(|request| request.is_write()).count();
        let before = writes();

        install(&changed, ",replicas=2,log.format=json");
        assert!(
            home.get("CustomResourceDefinition/clustertargets.whenready.dev")
                .to_string()
                .contains("Upgraded")
        );
        let operator_namespace = home.within("whenready");
        until("the old pod is gone", || require(operator_namespace.list("Pod").len() == 2, "it is not"));

        helm("uninstall whenready --namespace whenready --wait", "").success();
        until("no pod is left", || require(operator_namespace.list("Pod").is_empty(), "some are"));
        assert_eq!((away.get(&format!("ConfigMap/{name}")), writes()), (delivered, before));

        install(&operator_chart, "");
        assert_ne!(
            declare(json!({"apiVersion": "v1", "kind": "ConfigMap"})).code,
            0,
            "a stalled manifest fails the release"
        );
        declare(config_map(&name, "005")).success();
        helm(&format!("uninstall {name} --wait"), "").success();
        assert!(away.try_get(&format!("ConfigMap/{name}")).is_none());
        helm("uninstall whenready --namespace whenready --wait", "").success();
    }
}
