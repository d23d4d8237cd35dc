//! One manifest for many targets.

use crate::support::*;

fn add_target(case: &Case, name: &str, url: &str, tier: &str) {
    case.home.apply(credentials(name, url));
    case.home.apply(target(name).with(json!({"metadata": {"labels": {"tier": tier}}})));
}

/// The targets share a cluster, so each gets an object of its own name.
fn declare_for_gold(case: &Case) {
    case.declare(
        "m",
        &[config_map("<< target.name >>", "")],
        format!("{{targetRef: null, targetSelector: {{matchLabels: {{tier: gold}}}}, {MAY_LEAVE}}}"),
    );
}

fn delivered(case: &Case) -> Vec<String> {
    case.away.list("ConfigMap").iter().map(|object| text(&object["metadata"]["name"]).to_owned()).collect()
}

#[test]
fn a_new_or_relabelled_target_gets_the_manifest_and_a_deselected_one_is_cleaned() {
    let case = Case::bare();
    declare_for_gold(&case);
    assert!(!holds(&case.expect("m", "NoTargets", ""), "Stalled"));
    add_target(&case, "a", &case.proxy.url(), "gold");
    add_target(&case, "b", &case.proxy.url(), "silver");
    case.expect("m", "Ready", "target a");
    assert_eq!(delivered(&case), ["a"]);

    case.home.patch("ClusterTarget/b", "metadata: {labels: {tier: gold}}");
    assert_eq!(
        case.expect("m", "Ready", "2 targets")["status"]["targets"],
        json!({"total": 2, "applied": 2, "ready": 2})
    );
    case.home.patch("ClusterTarget/a", "metadata: {labels: null}");
    until("one Delivery is left", || require(case.home.list("Delivery").len() == 1, "there are two"));
    assert_eq!(delivered(&case), ["b"]);
}

#[test]
fn a_deleted_target_keeps_its_objects_and_stops_counting() {
    let case = Case::new();
    ["a", "b"].iter().for_each(|name| add_target(&case, name, &case.proxy.url(), "gold"));
    declare_for_gold(&case);
    case.expect("m", "Ready", "2 targets");
    case.home.delete("ClusterTarget/a");
    until("one Delivery is left", || require(case.home.list("Delivery").len() == 1, "there are two"));
    case.expect("m", "Ready", "target b");
    case.outlast_a_prune();
    assert_eq!(delivered(&case), ["a", "b"]);
}

#[test]
fn hanging_targets_hold_back_no_other_and_only_ten_are_listed() {
    let (case, hanging) = (Case::bare(), Proxy::new(&AWAY, Mode::Hanging));
    (0..30).for_each(|n| add_target(&case, &format!("hanging-{n}"), &hanging.url(), "gold"));
    add_target(&case, "healthy", &case.proxy.url(), "gold");
    declare_for_gold(&case);
    let waiting = case.expect("m", "WaitingForTarget", "and 29 more targets");
    assert_eq!(waiting["status"]["targets"], json!({"total": 31, "applied": 1, "ready": 1}));
    assert_eq!(
        (waiting["status"]["notReady"].as_array().unwrap().len(), delivered(&case)),
        (10, vec!["healthy".to_owned()])
    );
    assert!(!case.operator.http("/metrics").contains("healthy"));
}

#[test]
fn a_malformed_selector_is_refused() {
    let case = Case::bare();
    for spec in [
        "targetSelector: {}",
        "targetRef: null",
        "{targetRef: null, targetSelector: {matchExpressions: [{key: a, operator: In}]}}",
        "{targetRef: null, targetSelector: {matchExpressions: [{key: a, operator: Equals, values: [b]}]}}",
    ] {
        assert_eq!(case.home.try_apply(case.manifest("m", &[], spec)).unwrap_err().code, 422, "{spec}");
    }
}

#[test]
fn a_kind_keeps_one_watch_when_its_objects_spread_over_namespaces() {
    let case = Case::new();
    let (kind, other) =
        (case.define("Widget", false), case.away.create_namespace(&format!("{}-other", case.name)));
    case.deliver("one", &[case.custom_object("Widget", "a")], "");
    case.deliver("two", &[case.custom_object("Widget", "b")], json!({"defaultNamespace": other.namespace}));
    until("there is one watch", || {
        let metrics = case.away.request("GET", "/metrics", &Value::Null).unwrap();
        let lines = text(&metrics["message"]).lines().filter(|line| {
            line.starts_with("apiserver_longrunning_requests") && line.contains(&case.group())
        });
        let open: Vec<_> =
            lines.filter(|line| line.contains("scope=\"namespace\"") && !line.ends_with(" 0")).collect();
        require(open.is_empty(), json!(open))
    });
    for (api, name) in [(&case.away, "a"), (&other, "b")] {
        api.delete(&format!("{kind}/{name}"));
        api.until_exists(&format!("{kind}/{name}"));
    }
}

#[test]
fn two_releases_with_roles_alone_run_side_by_side() {
    let away = AWAY.api().create_namespace("side-by-side");
    let [(left, _first), (right, _second)] = ["left", "right"].map(|name| {
        let home = HOME.server.api().create_namespace(&format!("{name}-team"));
        HOME.install(name, &["crds.install=false", &format!("namespaces={{{name}-team}}")]);
        let mut operator = Operator::spawn(HOME.command(name, &HOME.server.url()));
        operator.until_ready();
        home.apply(credentials("prod", &AWAY.url()));
        home.apply(target("prod"));
        (home, operator)
    });
    let declare = |home: &Api, value, spec| {
        let resource = manifest("m", "prod", &[config_map("shared", value)])
            .with("spec: {defaultNamespace: side-by-side}");
        home.apply(resource.with(spec));
    };
    declare(&left, "1", "");
    expect(&left, "ManagedManifest/m", "Ready", "");
    declare(&right, "2", "");
    expect(&right, "ManagedManifest/m", "Conflict", "a manifest that cannot be seen from here");
    declare(&right, "1", "");
    expect(&right, "ManagedManifest/m", "Ready", "");
    for (home, remains) in [(&left, true), (&right, false)] {
        home.delete("ManagedManifest/m");
        home.until_gone("ManagedManifest/m");
        assert_eq!(away.try_get("ConfigMap/shared").is_some(), remains);
    }
    let token = HOME.server.api().within("left").token("left-whenready");
    let confined = Api::new(&HOME.server.url(), &token).within("right-team");
    assert_eq!(confined.request("GET", &confined.path("Secret/prod"), &Value::Null).unwrap_err().code, 403);
}

#[test]
fn a_server_side_apply_can_remove_what_it_set_after_the_status_was_written() {
    let case = Case::new();
    let resources = [target("prod"), case.manifest("m", &[config_map("a", "1")], "")];
    for resource in &resources {
        let extras = "{metadata: {labels: {a: b}, annotations: {a: b}}, spec: {variables: {a: b}}}";
        case.home.apply(resource.clone().with(extras));
    }
    case.expect_target("prod", "Connected", "");
    case.expect("m", "Ready", "");
    for resource in resources.map(|resource| case.home.apply(resource)) {
        for field in ["/metadata/labels/a", "/metadata/annotations/a", "/spec/variables/a"] {
            assert_eq!(resource.pointer(field), None, "{field} of {resource}");
        }
    }
}
