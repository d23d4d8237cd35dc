//! Substitution.

use crate::support::*;

#[test]
fn values_arrive_intact_and_scripts_are_left_alone() {
    let case = Case::new();
    let (pem, script) = (pki::AUTHORITY.pem(), "cat <<EOF >> ${HOME}/a\n{{ x }} << 2 >>\nEOF\n");
    let data = json!({
        "zone": "<< var.zone >>",
        "pem": "<< var.pem >>",
        "script": script,
        "who": "<< target.name >>",
    });
    let objects = [
        object("v1", "ConfigMap", "a").with(json!({"data": data})),
        annotated(config_map("raw", "<< var.zone >>"), "substitute", "false"),
        deployment("b").with(json!({"spec": {"replicas": "<< var.zone | int >>", "paused": "<< var.none | default \"true\" | bool >>"}})),
    ];
    case.declare("m", &objects, json!({"variables": {"zone": "004", "pem": pem}}));
    let spec = case.away.until_exists("Deployment/b")["spec"].take();
    assert_eq!((&spec["replicas"], &spec["paused"]), (&json!(4), &json!(true)));
    assert_eq!(
        case.away.get("ConfigMap/a")["data"],
        json!({"zone": "004", "pem": pem, "script": script, "who": "prod"})
    );
    assert_eq!(case.value("raw"), "<< var.zone >>");
}

#[test]
fn each_source_of_variables_wakes_the_manifest_and_later_ones_win() {
    let case = Case::new();
    let from = json!([
        {"configMapRef": {"name": "plain"}},
        {"secretRef": {"name": "hidden"}},
        {"targetConfigMapRef": {"namespace": case.name, "name": "remote"}},
    ]);
    let wanted = config_map("a", "<< var.key >> << target.labels.example.test/tier >>");
    case.declare(
        "m",
        &[wanted, config_map("fixed", "")],
        json!({"variables": {"key": "own"}, "variablesFrom": from}),
    );
    case.expect("m", "WaitingForSource", "ConfigMap plain not found");
    case.home.apply(object("v1", "ConfigMap", "plain").with("data: {other: x}"));
    case.home.apply(secret("hidden", &[("other", "x")]));
    case.expect("m", "WaitingForVariable", "/remote on the target not found");
    case.away.apply(object("v1", "ConfigMap", "remote").with("data: {other: x}"));
    case.expect("m", "WaitingForVariable", "spec.manifests[0]: target.labels.example.test/tier is not set");
    assert_eq!(case.writes(""), 0);

    let expect_value = |value: &str| {
        case.away.until("ConfigMap/a", |object| object["data"]["key"] == format!("{value} gold"))
    };
    case.home.patch("ClusterTarget/prod", "metadata: {labels: {example.test/tier: gold}}");
    expect_value("own");
    case.home.patch("ConfigMap/plain", "data: {key: plain}");
    expect_value("plain");
    case.home.patch("Secret/hidden", "stringData: {key: hidden}");
    expect_value("hidden");
    case.away.patch("ConfigMap/remote", "data: {key: remote}");
    expect_value("remote");
    case.home.patch("ClusterTarget/prod", "spec: {variables: {key: target}}");
    expect_value("target");
    assert_eq!(case.writes("fixed"), 1);
}

#[test]
fn a_variable_that_goes_away_prunes_nothing() {
    let case = Case::new();
    case.home.patch("ClusterTarget/prod", "spec: {variables: {name: a}}");
    case.deliver("m", &[config_map("<< var.name >>", "1")], "");
    case.home.patch("ClusterTarget/prod", "spec: {variables: null}");
    case.expect("m", "WaitingForVariable", "var.name is not set");
    case.outlast_a_prune();
    assert_eq!(case.value("a"), "1");
}

#[test]
fn an_object_follows_a_variable_into_another_namespace() {
    let case = Case::new();
    let other = case.away.create_namespace(&format!("{}-other", case.name));
    let set = |namespace: &str| {
        case.home.patch("ClusterTarget/prod", json!({"spec": {"variables": {"ns": namespace}}}))
    };
    set(&case.name);
    case.deliver("m", &[config_map("a", "1").with("metadata: {namespace: '<< var.ns >>'}")], "");
    set(&format!("{}-other", case.name));
    other.until("ConfigMap/a", |_| true);
    case.away.until_gone("ConfigMap/a");
}

#[test]
fn an_object_moves_to_a_manifest_with_variables_without_being_recreated() {
    let case = Case::with_full_grace();
    case.deliver("old", &[config_map("prod-a", "1")], "");
    let (uid, moved) =
        (case.away.uid("ConfigMap/prod-a"), [config_map("<< target.name >>-a", "<< var.later >>")]);
    case.declare("new", &moved, "");
    case.deliver("old", &[], "");
    case.outlast_a_prune();
    case.deliver("new", &moved, "variables: {later: '2'}");
    assert_eq!((case.away.uid("ConfigMap/prod-a"), case.value("prod-a")), (uid, "2".to_owned()));
}

#[test]
fn a_value_from_a_secret_shows_up_nowhere_and_cannot_name_an_object() {
    let case = Case::new();
    case.home.apply(secret("hidden", &[("a", "hunter2!")]));
    let from = "variablesFrom: [{secretRef: {name: hidden}}]";
    case.declare("label", &[config_map("a", "").with("metadata: {labels: {a: '<< var.a >>'}}")], from);
    case.declare("name", &[config_map("<< var.a >>", "")], from);
    case.expect("label", "ApplyFailed", "metadata.labels");
    case.expect("name", "InvalidManifest", "var.a comes from a Secret");
    case.expect_event("Warning", "ApplyFailed", "");
    assert!(!case.all_output().contains("hunter2"));
}

#[test]
fn a_manifest_may_write_the_config_map_that_it_reads_only_if_that_comes_to_rest() {
    let case = Case::new();
    case.away.apply(config_map("settings", "a"));
    let spec =
        json!({"variablesFrom": [{"targetConfigMapRef": {"namespace": case.name, "name": "settings"}}]});
    case.declare("m", &[config_map("settings", "<< var.key >>x")], &spec);
    case.expect("m", "InvalidManifest", "would change for ever");
    assert_eq!(case.value("settings"), "a");
    case.deliver("m", &[object("v1", "ConfigMap", "settings").with("data: {copy: '<< var.key >>'}")], &spec);
}

#[test]
fn a_list_or_a_map_arrives_as_one_and_cannot_change_what_the_object_is() {
    let case = Case::new();
    let policy = object("networking.k8s.io/v1", "NetworkPolicy", "a")
        .with(json!({"spec": {"podSelector": "<< var.pods | yaml >>", "policyTypes": r#"<< var.types | split "," >>"#}}));
    case.declare("m", &[policy], "variables: {types: 'Ingress, Egress'}");
    case.expect("m", "WaitingForVariable", "var.pods");
    let set =
        |value: &str| case.home.patch("ClusterTarget/prod", json!({"spec": {"variables": {"pods": value}}}));
    set("matchLabels: {app: web}");
    let spec = case.away.until_exists("NetworkPolicy/a")["spec"].take();
    assert_eq!(
        spec,
        json!({"podSelector": {"matchLabels": {"app": "web"}}, "policyTypes": ["Ingress", "Egress"]})
    );
    set("matchLabels: {app: [");
    case.expect("m", "InvalidManifest", "var.pods is not valid YAML");

    set("{name: other}");
    let metadata = json!({"metadata": "<< var.pods | yaml >>"});
    case.declare("m", &[config_map("b", "").with(&metadata)], "");
    case.expect("m", "InvalidManifest", "metadata.name");
    case.declare("m", &[config_map("b", "")], json!({"patches": [{"target": {}, "patch": metadata}]}));
    case.expect("m", "InvalidManifest", "cannot change an object's type, name or namespace");
    assert!(case.away.list("ConfigMap").is_empty() && case.away.list("NetworkPolicy").len() == 1);
}
