//! Installing, running and removing the operator itself.

use crate::support::*;

#[test]
fn the_generated_files_are_current() {
    let folder = scratch("crds");
    run(tool(BINARY).args(["crds", "--output-dir"]).arg(&folder), "").success();
    let read = |path| std::fs::read_to_string(path).unwrap();
    let mut all = Vec::new();
    for file in std::fs::read_dir(&folder).unwrap().map(Result::unwrap) {
        all.push(read(file.path()));
        for copy in ["crds", "charts/whenready/files"] {
            assert!(
                read(project_path(copy).join(file.file_name())) == read(file.path()),
                "run `make generate`"
            );
        }
    }
    assert_eq!(documents(&run(tool(BINARY).arg("crds"), "").success()).len(), all.len());
    let reference = run(tool(BINARY).args(["crds", "--markdown"]), "").success();
    assert!(reference == read(project_path("docs/api.md")), "run `make generate`");
}

#[test]
fn the_charts_pod_meets_the_restricted_level() {
    let case = Case::bare();
    case.home.patch(
        &format!("Namespace/{}", case.name),
        "metadata: {labels: {pod-security.kubernetes.io/enforce: restricted}}",
    );
    let mut template =
        HOME.server.api().within("whenready").get("Deployment/whenready")["spec"]["template"].take();
    template["spec"]["serviceAccountName"] = json!("a");
    template["spec"]["serviceAccount"] = json!("a");
    case.home.apply(object("v1", "ServiceAccount", "a"));
    let pod = object("v1", "Pod", "a").with(template);
    let create =
        |pod: &Value| case.home.request("POST", &format!("/api/v1/namespaces/{}/pods", case.name), pod);
    until("the level is enforced", || {
        let lax = pod
            .clone()
            .with(json!({"metadata": {"name": null, "generateName": "lax-"}, "spec": {"hostPID": true}}));
        require(create(&lax).is_err_and(|refusal| refusal.message.contains("PodSecurity")), "it is not")
    });
    create(&pod).unwrap();
}

#[test]
fn kubectl_shows_and_waits_truthfully() {
    let case = Case::bare();
    let kubectl = |arguments: &str| {
        run(HOME.server.tool("kubectl").args(["-n", &case.name]).args(arguments.split(' ')), "")
    };
    case.home.apply(target("prod"));
    case.declare("m", &[config_map("a", "1")], "");
    case.expect("m", "WaitingForTarget", "Secret");
    case.expect_target("prod", "SecretNotFound", "");
    let table = kubectl("get whenready").success();
    assert_eq!(table.matches("Secret prod not found").count(), 3, "{table}");
    assert_ne!(kubectl("wait --for=condition=Ready managedmanifest/m --timeout=0").code, 0);

    case.home.apply(credentials("prod", &case.proxy.url()));
    for value in ["1", "2", "3"] {
        case.declare("m", &[config_map("a", value)], "");
        kubectl("wait --for=condition=Ready managedmanifest/m --timeout=90s").success();
        assert_eq!(case.value("a"), value);
    }
    let selected = kubectl("get deliveries --field-selector=spec.manifestName=m");
    assert_eq!(selected.stdout.contains("m-prod-"), *MINOR_VERSION >= 31, "{selected:?}");
}

#[test]
fn the_operator_serves_probes_and_metrics_logs_json_and_stops_cleanly() {
    let mut case =
        Case::custom(&AWAY, |command, _| _ = command.env("WHENREADY_LOG_FORMAT", "json")).connected();
    case.deliver("m", &[config_map("a", "1")], "");
    assert!(case.operator.http("/healthz").starts_with("HTTP/1.0 200"));
    assert_eq!(case.operator.metric(r#"whenready_objects_total{operation="applied"}"#), Some(1));
    until("the manifest is counted", || {
        let series = r#"whenready_resources{kind="ManagedManifest",reason="Ready"}"#;
        require(case.operator.metric(series) == Some(1), case.operator.http("/metrics"))
    });
    case.expect_event("Normal", "Ready", "1 object");

    let process = case.operator.process.as_mut().unwrap();
    process.signal(Signal::TERM);
    assert!(until("it has ended", || process.exited().ok_or("it runs".into())).success());
    let lines: Vec<Value> =
        case.operator.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["reason"] == "Ready" && line["span"]["kind"] == "ManagedManifest"));
    assert_eq!(lines.last().unwrap()["message"], "stopped");
}

#[test]
fn without_a_cluster_the_command_says_what_to_do() {
    let output = run(tool(BINARY).arg("run"), "");
    assert!(output.code == 1 && output.stderr.contains("set KUBECONFIG"), "{output:?}");
}

#[test]
fn release_frees_resources_while_no_operator_runs() {
    let mut case = Case::new();
    case.deliver("m", &[config_map("a", "1")], "");
    case.operator.kill();
    case.home.delete("ManagedManifest/m");
    case.home.delete("ClusterTarget/prod");
    let preview = whenready(&case, "release --dry-run", "").success();
    assert!(preview.ends_with("3 resources would be released\n"), "{preview}");
    let output = run(HOME.server.tool(BINARY).args(["release", "-n", &case.name]), "").success();
    assert!(output.ends_with("3 resources released\n"), "{output}");
    assert!(case.home.list("ManagedManifest").is_empty() && case.home.list("ClusterTarget").is_empty());
    assert_eq!(case.value("a"), "1");
}

#[test]
fn release_stays_in_the_current_namespace_and_refuses_while_an_operator_runs() {
    let management = Management::start(BINARY);
    let release = |arguments: &[&str]| run(management.server.tool(BINARY).arg("release").args(arguments), "");
    let homes = [management.server.api(), management.server.api().create_namespace("other")];
    let is_held = |target: &Value| target["metadata"]["finalizers"].is_array();
    let held = || homes.each_ref().map(|home| is_held(&home.get("ClusterTarget/a")));

    let without_lease = management.operator();
    for home in &homes {
        home.apply(target("a"));
        home.until("ClusterTarget/a", is_held);
    }
    let expect_refusal = |evidence: &str| {
        let output = release(&["-A"]);
        assert!(output.code == 1 && output.stderr.contains(evidence), "{output:?}");
        assert_eq!(held(), [true, true]);
    };
    expect_refusal("an operator is running: it has put the finalizer of ClusterTarget");

    drop(without_lease);
    let mut leader = Operator::spawn(management.command("whenready", &management.server.url()));
    until("it leads", || require(leader.metric("whenready_leader") == Some(1), leader.log()));
    expect_refusal("an operator is running: it holds the Lease whenready/");
    release(&["--force", "-n", "empty"]).success();

    let process = leader.process.as_mut().unwrap();
    process.signal(Signal::TERM);
    until("it has ended", || process.exited().ok_or("it runs".into()));
    assert_eq!(release(&[]).success(), "ClusterTarget default/a\n1 resource released\n");
    assert_eq!(held(), [false, true]);
    release(&["-A"]).success();
    assert_eq!(held(), [false, false]);
}

#[test]
fn removing_the_chart_or_the_crds_touches_no_target() {
    let (management, away) = (Management::start(BINARY), AWAY.api().create_namespace("survivors"));
    let (home, mut operator) = (management.server.api(), management.operator());
    let on_cluster = |name: &str, arguments: &str| {
        run(management.server.tool(name).args(arguments.split(' ')), "").success()
    };
    home.apply(credentials("prod", &AWAY.url()));
    let deliver = || {
        home.apply(target("prod"));
        home.apply(
            manifest("m", "prod", &[config_map("a", "1")]).with("spec: {defaultNamespace: survivors}"),
        );
        expect(&home, "ManagedManifest/m", "Ready", "");
    };
    deliver();
    let uid = away.uid("ConfigMap/a");

    operator.kill();
    on_cluster("helm", "uninstall whenready --namespace whenready");
    assert!(holds(&home.get("ManagedManifest/m"), "Ready"));
    let fresh = home.apply(target("unseen"));
    assert_eq!(fresh["status"], json!({"observedGeneration": -1}));
    management.install("whenready", &[]);
    let operator = management.operator();

    // Each CRD alone, and then all together.
    for what in ["crd managedmanifests.whenready.dev", "crd deliveries.whenready.dev", "-f crds/"] {
        on_cluster("kubectl", &format!("delete {what} --timeout=90s"));
        assert_eq!(away.uid("ConfigMap/a"), uid, "{what}: {}", operator.log());
        on_cluster("kubectl", &format!("apply -f crds/ --validate={}", *MINOR_VERSION >= 30));
        on_cluster("kubectl", "wait --for=condition=Established -f crds/");
        deliver();
    }
    assert_eq!(away.uid("ConfigMap/a"), uid);
}
