//! The files in `examples/` do what they say. Those for Argo CD are applied by `make e2e`.

use crate::support::*;

#[test]
fn every_example_is_valid_and_becomes_ready() {
    let case = Case::bare();
    run(tool(BINARY).args(["validate", "-f", "examples"]), "").success();
    run(HOME.server.tool("kubectl").args(["apply", "-n", &case.name, "-f", "examples"]), "").success();
    // A stand-in for cert-manager's repository.
    let server = ChartServer::start();
    let crd = format!("{:#}", definition("cert-manager.io", "ClusterIssuer", false));
    let crd = format!("{{{{ if .Values.crds.enabled }}}}\n{crd}\n{{{{ end }}}}");
    server.publish([&Chart::new("cert-manager", "v1.21.1").file("templates/crd.yaml", crd)]);
    case.home.apply(ChartServer::credentials("login"));
    let helm = json!({"repo": server.url(), "secretRef": {"name": "login"}});
    case.home.patch("ManagedManifest/cert-manager", json!({"spec": {"helm": helm}}));
    for name in ["prod-kubeconfig", "frankfurt-kubeconfig"] {
        case.home.apply(credentials(name, &case.proxy.url()));
    }
    let system = case.away.within("kube-system");
    system.apply(object("v1", "ConfigMap", "aws-auth").with("data: {mapRoles: nodes}"));
    whenready(&case, "wait --timeout 90s", "").success();

    case.away.get("ClusterIssuer.cert-manager.io/selfsigned");
    assert_eq!(
        case.away.within("default").get("ConfigMap/cluster-info")["data"],
        json!({"cluster": "frankfurt", "zone": "004"})
    );
    assert_eq!(system.get("ConfigMap/aws-auth")["data"].as_object().unwrap().len(), 2);
    let read = |path| std::fs::read_to_string(project_path(path)).unwrap();
    assert!(read("README.md").contains(&read("examples/cert-manager.yaml")));
    let spec =
        documents(&read("examples/cert-manager.yaml")).remove(1)["spec"].take().with("targetRef: null");
    assert_eq!(documents(&read("terraform/examples/cert-manager.yaml"))[0], spec);
}

#[test]
fn the_resources_chart_keeps_values_as_they_are() {
    let case = Case::bare();
    case.home.apply(credentials("prod", &case.proxy.url()));
    let widget = case
        .custom_object("Widget", "a")
        .with(json!({"spec": {"big": 10_000_000, "text": ["on", "004", "<< target.name >>"], "empty": {}}}));
    let values = json!({
        "targets": {"prod": {"labels": {"tier": "gold"}, "secretRef": {"name": "prod"}}},
        "manifests": {"m": {"targetSelector": {}, "defaultNamespace": case.name, "manifests": [widget]}},
    });
    let kind = case.define("Widget", false);
    let arguments =
        ["install", "r", "charts/whenready-resources", "--wait", "-n", &case.name, "--values", "-"];
    run(HOME.server.tool("helm").args(arguments), values.to_string()).success();
    assert_eq!(
        case.away.get(&format!("{kind}/a"))["spec"],
        json!({"big": 10_000_000, "text": ["on", "004", "prod"], "empty": {}})
    );
    assert_eq!(case.home.get("ClusterTarget/prod")["metadata"]["labels"]["tier"], "gold");
}
