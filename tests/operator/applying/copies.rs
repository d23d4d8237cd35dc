//! `spec.copy`

use crate::support::*;

const TYPE: &str = "kubernetes.io/dockerconfigjson";

fn rotate(case: &Case, password: &str) -> String {
    let content = json!({"auths": {"registry.example.test": {"password": password}}}).to_string();
    case.home.apply(secret("pull", &[(".dockerconfigjson", &content)]).with(json!({"type": TYPE})));
    base64(content)
}

/// A namespace on the target that the case's selector matches.
fn team_namespace(case: &Case, suffix: &str) -> Api {
    let name = format!("{}-{suffix}", case.name);
    case.away
        .apply(object("v1", "Namespace", &name).with(json!({"metadata": {"labels": {"team": case.name}}})));
    case.away.within(&name)
}

fn by_selector(case: &Case) -> Value {
    let copy = json!({"secretRef": {"name": "pull"}, "name": "registry", "namespaceSelector": {"matchLabels": {"team": case.name}}});
    json!({"manifests": null, "copy": [copy]})
}

#[track_caller]
fn expect_copy(namespace: &Api, content: &str) {
    namespace.until("Secret/registry", |copy| {
        copy["type"] == TYPE && copy["data"][".dockerconfigjson"] == content
    });
}

#[test]
fn a_secret_goes_to_present_and_later_namespaces_follows_its_rotation_and_leaves_with_the_label() {
    let mut case = Case::new();
    let early = team_namespace(&case, "early");
    case.declare("m", &[], by_selector(&case));
    case.expect("m", "WaitingForSource", "Secret pull not found");
    let first = rotate(&case, "hunter1");
    expect_copy(&early, &first);
    let late = team_namespace(&case, "late");
    expect_copy(&late, &first);
    assert!(case.away.try_get("Secret/registry").is_none());

    case.operator.kill();
    let (second, offline) = (rotate(&case, "hunter2"), team_namespace(&case, "offline"));
    let output = diff(
        &case,
        &[case.manifest("m", &[], by_selector(&case))],
        1,
        &["create Secret NS-offline/registry", "2 to change"],
    );
    case.operator.restart();
    [&early, &late, &offline].iter().for_each(|namespace| expect_copy(namespace, &second));
    late.delete("Secret/registry");
    expect_copy(&late, &second);

    case.away.patch(&format!("Namespace/{}-late", case.name), "metadata: {labels: null}");
    late.until_gone("Secret/registry");
    case.home.delete("Secret/pull");
    case.expect("m", "WaitingForSource", "");
    case.outlast_a_prune();
    expect_copy(&early, &second);
    let said = output + &case.all_output();
    assert!(!said.contains("hunter") && !said.contains(&second));
    case.remove("m");
    assert!(early.try_get("Secret/registry").is_none());
}

#[test]
fn data_arrives_untouched_and_a_secret_follows_a_new_type() {
    let case = Case::new();
    let source =
        config_map("settings", "<< var.none >>").with(json!({"binaryData": {"raw": base64([0xff, 0])}}));
    case.home.apply(&source);
    case.home.apply(secret("pull", &[("a", "1")]));
    case.deliver("m", &[], "{manifests: null, copy: [{configMapRef: {name: settings}}, {secretRef: {name: pull}, name: registry}]}");
    let copy = case.away.get("ConfigMap/settings");
    assert_eq!([&copy["data"], &copy["binaryData"]], [&source["data"], &source["binaryData"]]);
    case.home.delete("Secret/pull");
    expect_copy(&case.away, &rotate(&case, "x"));
}

#[test]
fn a_namespace_of_the_manifest_itself_has_its_copy_when_that_is_ready() {
    let case = Case::new();
    let (content, name) = (rotate(&case, "x"), format!("{}-own", case.name));
    let namespace =
        object("v1", "Namespace", &name).with(json!({"metadata": {"labels": {"team": case.name}}}));
    case.deliver("m", &[], by_selector(&case).with(json!({"manifests": [namespace]})));
    assert_eq!(case.away.within(&name).get("Secret/registry")["data"][".dockerconfigjson"], content);
}

#[test]
fn a_list_of_namespaces_that_fails_removes_nothing() {
    let (mut case, gateway) = (Case::bare(), Gateway::new(&AWAY));
    case.home.apply(credentials("prod", &gateway.url()));
    case.home.apply(target("prod"));
    let (content, namespace) = (rotate(&case, "x"), team_namespace(&case, "a"));
    case.deliver("m", &[], by_selector(&case));
    gateway.inject(|_, path| {
        let refusal = http::Response::builder().status(500).body(String::new()).ok();
        refusal.filter(|_| path.starts_with("/api/v1/namespaces?labelSelector"))
    });
    case.operator.restart();
    case.expect("m", "WaitingForNamespace", "cannot list the namespaces");
    case.outlast_a_prune();
    expect_copy(&namespace, &content);
    gateway.inject(|_, _| None);
    case.expect("m", "Ready", "1 object");
}

#[test]
fn a_selector_that_no_label_could_match_is_named() {
    let case = Case::new();
    rotate(&case, "x");
    let manifest = case.manifest(
        "m",
        &[],
        "copy: [{secretRef: {name: pull}, namespaceSelector: {matchLabels: {team: 'a,!b'}}}]",
    );
    let output =
        whenready(&case, "validate -f -", stream(&[manifest.clone(), secret("pull", &[("a", "1")])]));
    assert!(output.code == 1 && output.stdout.contains("not a valid label value"), "{output:?}");
    case.home.apply(manifest);
    case.expect(
        "m",
        "InvalidManifest",
        "spec.copy[0].namespaceSelector: \"a,!b\" is not a valid label value",
    );
}

#[test]
fn a_rollout_stores_a_copy_with_its_type_and_lets_an_immediate_one_through() {
    use crate::support::rollouts::{Fleet, manual};

    let mut fleet = Fleet::of(Case::bare(), &["p1"]);
    let first = rotate(&fleet, "1");
    let spec = |immediate: bool| {
        manual().with(
            json!({"copy": [{"secretRef": {"name": "pull"}, "name": "registry", "immediate": immediate}]}),
        )
    };
    fleet.release("1", &spec(false));
    let second = rotate(&fleet, "2");
    fleet.expect("m", "AwaitingApproval", "revision 2");
    fleet.case.operator.restart();
    fleet.away.delete("Secret/registry");
    expect_copy(&fleet.away, &first);
    fleet.edit("1", spec(true));
    expect_copy(&fleet.away, &second);
}
