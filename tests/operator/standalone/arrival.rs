//! A run waits for all that the operator waits for.

use crate::support::{apply::*, charts::*, *};

#[test]
fn it_starts_before_the_kubeconfig_the_server_and_the_crd_and_needs_no_node() {
    let (mut server, path) = (Server::planned(), scratch("later").join("kubeconfig"));
    let chart = web("1.0.0")
        .file("templates/crd.yaml", definition("example.test", "ClusterIssuer", true).to_string());
    let helm =
        "{defaultNamespace: certs, helm: {chartFrom: {configMapRef: {name: chart}}, createNamespace: true}}";
    let resource = manifest("web", "unused", &[issuer("example.test", "own")])
        .with(json!({"spec": json!({}).with(helm)}));
    let mut running = Running::start(
        standalone("apply", &[chart.config_map("chart"), resource]).arg("--kubeconfig").arg(&path),
    );

    running.until_printed("waiting: the kubeconfig: cannot read");
    std::fs::write(&path, "").unwrap();
    running.until_printed("waiting: the kubeconfig: it is empty");
    std::fs::copy(server.kubeconfig_path(), &path).unwrap();
    running.until_printed(&format!("waiting: {}", server.url()));
    server.start();
    let api = server.api();
    running.until_printed("web: Progressing: ClusterIssuer own");
    api.patch(
        "ClusterIssuer.example.test/own/status",
        "status: {conditions: [{type: Ready, status: 'True'}]}",
    );
    assert!(running.ends_with(0).ends_with("web: Ready: 4 objects applied and healthy\n"));
    assert_eq!(api.within("certs").get("ConfigMap/main")["data"]["key"], "default");
    assert!(api.list("Node").is_empty() && api.list("CustomResourceDefinition").len() == 1);
    let record = api.within("kube-system").get("Secret/whenready.apply.web");
    assert!(record["metadata"]["annotations"]["whenready.dev/lock"].is_null());
}

#[test]
fn a_second_run_writes_nothing_unless_something_has_drifted() {
    let site = Site::new();
    let chart = web("1.0.0")
        .file("templates/password.yaml", RANDOM_PASSWORD)
        .file("templates/hook.yaml", hook(config_map("hook", ""), "pre-install,pre-upgrade", 0, ""));
    let mut files = site.chart(&chart, &[secret("own", &[("a", "b")])]).to_vec();
    files.push(site.manifest("later", &[config_map("later", "")], "dependsOn: [{name: web}]"));
    site.apply(&files);
    let (writes, first) = (site.writes(""), password(&site.api));
    assert!(site.apply(&files).contains("later: Ready"));
    assert_eq!(site.writes(""), writes);

    site.api.delete("Secret/password");
    site.api.patch("ConfigMap/main", "data: {key: edited}");
    assert!(site.apply(&files).contains("web: Repaired: repaired ConfigMap"));
    assert_eq!(
        (site.value("main"), password(&site.api), site.writes("/hook")),
        ("default".to_owned(), first, 1)
    );
}

#[test]
fn it_waits_for_a_registry_for_an_outage_and_for_a_manifest_of_another_run() {
    let (registry, mut proxy) = (ChartServer::start(), Proxy::new(&AWAY, Mode::Open));
    let site = Site::behind(&proxy.url());
    registry.publish([&web("1.0.0")]);
    registry.set_down(true);
    let helm =
        json!({"repo": registry.url(), "chart": "web", "version": "1.0.0", "secretRef": {"name": "login"}});
    let resource = site.manifest("web", &[], json!({"helm": helm, "dependsOn": [{"name": "first"}]}));
    let mut running =
        Running::start(&mut site.command("apply", &[resource, ChartServer::credentials("login")]));
    running.until_printed(registry.url());
    registry.set_down(false);
    running.until_printed("ManagedManifest first is not among the files");
    proxy.set(Mode::Down);
    running.until_printed("waiting: ");
    proxy.set(Mode::Open);
    assert_eq!(site.api.try_get("ConfigMap/main"), None);
    site.apply(&[site.manifest("first", &[config_map("first", "")], "")]);
    running.ends_with(0);
    assert_eq!(site.value("main"), "default");
}

#[test]
fn flags_and_a_target_in_the_files_feed_placeholders_and_overrides() {
    let site = Site::new();
    let spec = "{variables: {size: small}, overrides: [{selector: {matchLabels: {env: prod}}, variables: {size: large}}]}";
    let resource =
        site.manifest("m", &[config_map("main", "<< target.name >> << var.size >> << var.zone >>")], spec);
    let files =
        [resource, target("oslo").with("{metadata: {labels: {env: prod}}, spec: {variables: {zone: a}}}")];
    fails(&site.run("apply", &files), "set --target");
    fails(&site.run("apply --target rome --label env=test", &files), "--var and --label");
    site.run("apply --target oslo", &files).success();
    assert_eq!(site.value("main"), "oslo large a");
    site.run("apply --approve-removal --target rome --var zone=b=c --label env=test", &files).success();
    assert_eq!(site.value("main"), "rome small b=c");
    assert_eq!(site.api.get("ConfigMap/main")["metadata"]["managedFields"].as_array().unwrap().len(), 1);
}

#[test]
fn plain_objects_and_a_kustomization_work_with_a_name() {
    let site = Site::new();
    fails(&site.run("apply", &[config_map("a", "")]), "add --name NAME");
    site.run(
        &format!("apply --name m -n {}", site.name),
        &[config_map("a", "1"), secret("b", &[("a", "b")])],
    )
    .success();
    assert_eq!(site.value("a"), "1");

    let folder = file(
        "kustomization.yaml",
        "configMapGenerator: [{name: c, literals: [key=2], options: {disableNameSuffixHash: true}}]",
    );
    let arguments =
        format!("apply --name m --default-namespace {} -f {}", site.name, folder.parent().unwrap().display());
    assert!(site.run(&arguments, &[]).success().contains("m: Pruned: deleted"));
    assert_eq!((site.names("ConfigMap"), site.api.try_get("Secret/b")), (vec!["c".to_owned()], None));
    fails(&site.run("apply --name m -f -", &[]), "standard input holds no objects");
    site.run("delete --name m", &[]).success();
    assert!(site.names("ConfigMap").is_empty() && site.names("Secret").is_empty());
}
