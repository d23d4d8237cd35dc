//! The files in `examples/` do what they say. Those for Argo CD are applied by `make e2e`.

use crate::support::{guide::Guide, *};

/// Its chart has only cert-manager's kinds.
fn cert_manager_repository() -> ChartServer {
    let server = ChartServer::start();
    let [issuers, certificates] =
        ["ClusterIssuer", "Certificate"].map(|kind| definition("cert-manager.io", kind, false));
    let crds =
        format!("{{{{ if .Values.crds.enabled }}}}\n{issuers:#}\n---\n{certificates:#}\n{{{{ end }}}}");
    server.publish([&Chart::new("cert-manager", "v1.21.1").file("templates/crds.yaml", crds)]);
    server
}

fn stand_in_for_cert_manager(home: &Api, manifest: &str) -> ChartServer {
    let server = cert_manager_repository();
    home.apply(ChartServer::credentials("login"));
    let helm = json!({"repo": server.url(), "secretRef": {"name": "login"}});
    home.patch(&format!("ManagedManifest/{manifest}"), json!({"spec": {"helm": helm}}));
    server
}

#[test]
fn the_bootstrap_example_takes_a_cluster_from_a_labelled_secret_to_ready() {
    let (case, cluster) = (Case::bare(), Server::started());
    let (home, away) = (&case.home, cluster.api());
    let kubectl = |arguments: &[&str]| {
        run(HOME.server.tool("kubectl").args(["-n", &case.name]).args(arguments), "").success()
    };
    run(tool(BINARY).args(["validate", "-f", "examples/bootstrap"]), "").success();
    kubectl(&["apply", "-f", "examples/bootstrap"]);
    let _repository = stand_in_for_cert_manager(home, "certificates");
    away.apply(object("storage.k8s.io/v1", "StorageClass", "legacy").with("provisioner: example.test/old"));
    home.apply(secret("pull-secret", &[("key", "1")]));

    home.apply(credentials("frankfurt", &cluster.url()));
    let cidrs = "variables.whenready.dev/allowedCIDRs=192.0.2.0/24,198.51.100.0/24";
    kubectl(&["annotate", "secret", "frankfurt", cidrs]);
    kubectl(&["label", "secret", "frankfurt", "fleet=true"]);
    case.expect("certificates", "Progressing", "Certificate cert-manager/cluster-ca");
    case.expect("basics", "WaitingForObject", "coredns");
    case.expect("ingress", "WaitingForOutput", "address");

    // The cloud and cert-manager do their parts.
    let issued = "status: {conditions: [{type: Ready, status: 'True'}]}";
    away.within("cert-manager").patch("Certificate.cert-manager.io/cluster-ca/status", issued);
    let (system, ingress) = (away.within("kube-system"), away.within("ingress"));
    system.apply(deployment("coredns"));
    let coredns = system.until("Deployment/coredns", |coredns| coredns["spec"]["replicas"] == 3);
    let counts = json!({"replicas": 3, "updatedReplicas": 3, "readyReplicas": 3, "availableReplicas": 3});
    let status = counts.with(json!({"observedGeneration": coredns["metadata"]["generation"]}));
    system.patch("Deployment/coredns/status", json!({"status": status}));
    ingress.patch("Service/gateway/status", "status: {loadBalancer: {ingress: [{ip: 203.0.113.7}]}}");
    whenready(&case, "wait --timeout 90s", "").success();

    assert_eq!(away.list("ClusterIssuer.cert-manager.io").len(), 2);
    let authority = away.within("cert-manager").get("Certificate.cert-manager.io/cluster-ca");
    assert_eq!(authority["spec"]["commonName"], "frankfurt");
    assert_eq!(away.try_get("StorageClass/legacy"), None);
    for namespace in [&away, &ingress] {
        assert_eq!(namespace.until_exists("Secret/pull-secret")["data"]["key"], base64("1"));
    }
    let ranges = ingress.get("Service/gateway")["spec"]["loadBalancerSourceRanges"].take();
    assert_eq!(ranges, json!(["192.0.2.0/24", "198.51.100.0/24"]));
    assert_eq!(home.get("ConfigMap/ingress-frankfurt")["data"]["address"], "203.0.113.7");
}

#[test]
fn every_example_is_valid_and_becomes_ready() {
    let case = Case::bare();
    run(tool(BINARY).args(["validate", "-f", "examples"]), "").success();
    run(HOME.server.tool("kubectl").args(["apply", "-n", &case.name, "-f", "examples"]), "").success();
    let _repository = stand_in_for_cert_manager(&case.home, "cert-manager");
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

/// Points the guide's copy of the example at it.
fn use_stand_in(guide: &Guide) -> ChartServer {
    let (repository, example) = (cert_manager_repository(), guide.folder.join("examples/cert-manager.yaml"));
    let stand_in = format!("repo: {}\n    secretRef: {{name: login}}", repository.url());
    let text =
        std::fs::read_to_string(&example).unwrap().replace("repo: https://charts.jetstack.io", &stand_in);
    std::fs::write(example, &text).unwrap();
    repository
}

#[test]
fn the_pages_on_apply_and_on_pull_requests_need_no_operator() {
    let cluster = Server::started();
    let guide = Guide::new(&cluster, "default", &[("prod", cluster.url())]);
    let (_repository, example) = (use_stand_in(&guide), guide.folder.join("examples/cert-manager.yaml"));
    let text = std::fs::read_to_string(&example).unwrap();
    std::fs::write(example, format!("{text}---\n{}", ChartServer::credentials("login"))).unwrap();
    guide.follow("docs/apply.md", |_| {});
    assert!(cluster.api().list("ClusterIssuer.cert-manager.io").is_empty());
    guide.follow("docs/check-pull-requests.md", |_| {});
}

#[test]
fn getting_started_leads_from_an_empty_cluster_to_a_ready_cluster_issuer() {
    let (management, cluster) = (Management::installed(Server::started(), BINARY), Server::started());
    let guide = Guide::new(&management.server, "default", &[("prod", cluster.url())]);
    let _repository = use_stand_in(&guide);
    management.server.api().apply(ChartServer::credentials("login"));

    // No pod runs here, so the operator starts beside the cluster, with the pod's account and settings.
    let mut operator = None;
    guide.follow("docs/getting-started.md", |line| {
        if line.starts_with("helm install") {
            operator = Some(management.operator());
        }
    });
    assert!(cluster.api().list("ClusterIssuer.cert-manager.io").is_empty());
}
