//! One namespace cannot hold up another: not by lost rights, and not by claims on the same cluster.

use crate::support::*;

/// A case whose operator serves a second namespace too.
fn two_namespaces() -> (Case, Api) {
    let case = Case::custom(&AWAY, |command, name| {
        _ = command.env("WHENREADY_NAMESPACES", format!("{name},{name}-b"));
    })
    .connected();
    let second = case.home.create_namespace(&format!("{}-b", case.name));
    (case, second)
}

#[test]
fn a_target_of_another_namespace_holds_back_a_prune_only_once_it_has_connected() {
    let (case, second) = two_namespaces();
    case.deliver("m", &[config_map("a", "1"), config_map("b", "1")], "");
    let wrong = kubeconfig(&case.proxy.url(), &json!({"token": "wrong"}));
    second.apply(secret("prod", &[("value", &wrong.to_string())]));
    second.apply(target("prod"));
    second.apply(case.manifest(
        "claimant",
        &[config_map("a", "1"), config_map("b", "1")],
        "dependsOn: [{name: never}]",
    ));
    expect(&second, "ManagedManifest/claimant", "WaitingForTarget", "rejects");

    let edit = [case.manifest("m", &[config_map("b", "1")], "")];
    diff(&case, &edit, 1, &["prune ConfigMap NS/a"]);
    case.home.apply(&edit[0]);
    case.away.until_gone("ConfigMap/a");

    second.apply(credentials("prod", &case.proxy.url()));
    expect(&second, "ManagedManifest/claimant", "WaitingForDependency", "");
    // An outage of its own does not end its claim.
    second.delete("Secret/prod");
    expect(&second, "ClusterTarget/prod", "SecretNotFound", "");
    case.deliver("m", &[], "");
    assert!(case.delivery("m")["status"]["notReady"].to_string().contains("claimant to take it over"));
    assert_eq!(case.value("b"), "1");
    second.delete("ManagedManifest/claimant");
    case.away.until_gone("ConfigMap/b");
}

#[test]
fn a_manifest_that_cannot_be_rendered_claims_only_what_it_has_or_names() {
    let (case, gateway) = (Case::bare(), Gateway::new(&HOME.server));
    let mut case = case.connected();
    case.operator.kill();
    let forbidden =
        json!({"kind": "Status", "status": "Failure", "code": 403, "message": "the source is forbidden"});
    gateway.inject(move |_, path| {
        http::Response::builder()
            .status(403)
            .body(forbidden.to_string())
            .ok()
            .filter(|_| path.ends_with("/configmaps/source"))
    });
    case.operator = operator_behind(&gateway, &case.name);
    case.deliver("unreadable", &[], "");
    case.declare("unreadable", &[], "manifestsFrom: [{configMapRef: {name: source}}]");
    case.declare("unset", &[config_map("<< var.any >>", ""), config_map("<< var.any >>-named", "")], "");
    case.deliver("m", &[config_map("a", "1"), config_map("a-named", "1")], "");
    case.operator.restart();

    case.declare("m", &[], "");
    case.expect("unreadable", "WaitingForSource", "the source is forbidden");
    case.away.until_gone("ConfigMap/a");
    case.expect("m", "Ready", "");
    assert_eq!(case.value("a-named"), "1");
}

#[test]
fn without_its_rights_in_one_namespace_the_operator_serves_the_other_and_says_so() {
    let mut management = Management::start(BINARY);
    let homes = ["a", "b"].map(|name| management.server.api().create_namespace(name));
    management.install("whenready", &["namespaces={a,b}"]);
    let mut operator = management.operator();
    let away = AWAY.api().create_namespace("lost-rights");
    let declare = |home: &Api, objects: &[Value]| {
        home.apply(manifest("m", "prod", objects).with("spec: {defaultNamespace: lost-rights}"))
    };
    let deliver = |home: &Api, objects: &[Value]| {
        declare(home, objects);
        expect(home, "ManagedManifest/m", "Ready", "");
    };
    for home in &homes {
        home.apply(credentials("prod", &AWAY.url()));
        home.apply(target("prod"));
        deliver(home, &[config_map("shared", "1"), config_map(&home.namespace, "1")]);
    }
    let [a, b] = &homes;
    let expect_served = |operator: &Operator, name: &str, value| {
        let series = format!("whenready_namespace_served{{name=\"{name}\"}}");
        until(&series, || require(operator.metric(&series) == Some(value), operator.http("/metrics")));
    };

    // Open watches outlast a right. Restarting the API server ends them sooner than their timeout.
    let binding = b.list("RoleBinding").remove(0);
    b.delete(&format!("RoleBinding/{}", text(&binding["metadata"]["name"])));
    management.server.stop();
    management.server.start();
    expect_served(&operator, "b", 0);
    deliver(a, &[config_map("shared", "1"), config_map("a", "2")]);

    operator.restart();
    expect_served(&operator, "b", 0);
    expect_served(&operator, "a", 1);
    declare(b, &[config_map("shared", "1"), config_map("b", "2")]);
    // The manifest of b cannot be read, and still holds the shared object.
    deliver(a, &[]);
    assert!(away.try_get("ConfigMap/a").is_none() && away.try_get("ConfigMap/shared").is_some());
    assert!(operator.log().contains(r#"in the namespace \"b\""#), "{}", operator.log());

    management.install("whenready", &["namespaces={a,b}"]);
    away.until("ConfigMap/b", |live| live["data"]["key"] == "2");
    expect_served(&operator, "b", 1);
}
