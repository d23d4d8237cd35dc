//! What leaves a manifest leaves the target, and nothing else does.

use crate::support::*;

#[test]
fn an_object_beside_an_invalid_one_is_still_pruned() {
    let case = Case::new();
    case.declare("m", &[config_map("valid", ""), invalid("bad")], "");
    case.expect("m", "ApplyFailed", "");
    case.away.get("ConfigMap/valid");
    case.declare("m", &[invalid("bad")], "");
    case.away.until_gone("ConfigMap/valid");
    case.expect_event("Normal", "Pruned", "/valid");
}

#[test]
fn a_prune_is_held_until_what_replaces_it_is_applied() {
    let case = Case::new();
    case.deliver("m", &[config_map("old", "")], "");
    case.declare("m", &[invalid("new")], "");
    case.expect("m", "ApplyFailed", "");
    case.outlast_a_prune();
    case.away.get("ConfigMap/old");
    assert!(
        case.delivery("m")["status"]["notReady"].to_string().contains("will not be removed until ConfigMap")
    );
    case.deliver("m", &[config_map("new", "")], "");
    assert!(case.away.try_get("ConfigMap/old").is_none());
}

#[test]
fn a_denied_deletion_is_reported_and_goes_through_once_it_is_allowed() {
    let case = Case::new();
    case.deliver("m", &[config_map("a", "")], "");
    let (root, name) = ("/apis/admissionregistration.k8s.io", &case.name);
    let version = if *MINOR_VERSION < 30 { "v1beta1" } else { "v1" };
    let rule = json!({
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "resources": ["configmaps"],
        "operations": ["DELETE"],
    });
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "false", "message": "not today"}],
    });
    let selector = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}});
    let binding = json!({"policyName": name, "validationActions": ["Deny"], "matchResources": selector});
    let binding_path = format!("{root}/{version}/validatingadmissionpolicybindings/{name}");
    for (kind, path, spec) in [
        (
            "ValidatingAdmissionPolicy",
            &format!("{root}/{version}/validatingadmissionpolicies/{name}"),
            policy,
        ),
        ("ValidatingAdmissionPolicyBinding", &binding_path, binding),
    ] {
        let body = object(&format!("admissionregistration.k8s.io/{version}"), kind, name)
            .with(json!({"spec": spec}));
        case.away.request("APPLY", path, &body).unwrap();
    }
    let dry_run = format!("{}?dryRun=All", case.away.path("ConfigMap/a"));
    until("the policy is active", || {
        require(case.away.request("DELETE", &dry_run, &Value::Null).is_err(), "it is not")
    });

    case.declare("m", &[], "");
    case.expect("m", "Deleting", "not today");
    assert_eq!(case.delivery("m")["status"]["inventory"].as_array().unwrap().len(), 1);
    case.away.request("DELETE", &binding_path, &Value::Null).unwrap();
    case.expect("m", "Ready", "");
    assert!(case.away.try_get("ConfigMap/a").is_none());
}

#[test]
fn somebody_elses_object_under_our_old_name_survives() {
    let mut case = Case::new();
    case.deliver("m", &[config_map("a", "ours")], "");
    case.operator.kill();
    case.away.delete("ConfigMap/a");
    case.away.apply(config_map("a", "theirs").with("metadata: {labels: {whenready.dev/managed: created}}"));
    case.declare("m", &[], "");
    case.operator.start();
    case.expect("m", "Ready", "0 objects");
    assert_eq!(case.value("a"), "theirs");
}

#[test]
fn objects_whose_crd_is_gone_count_as_pruned() {
    let case = Case::new();
    case.define("Widget", false);
    case.deliver("m", &[case.custom_object("Widget", "a")], "");
    case.away.delete(&format!("CustomResourceDefinition/widgets.{}", case.group()));
    case.expect("m", "WaitingForKind", "");
    case.deliver("m", &[], "");
    assert!(case.delivery("m")["status"]["inventory"].is_null());
}

#[test]
fn behind_a_broken_api_service_nothing_counts_as_gone_and_other_kinds_carry_on() {
    // This test has its own cluster, because it would stop namespace deletion on a shared one.
    let cluster = Server::started();
    let case = Case::custom(&cluster, |_, _| {}).connected();
    let (kind, service) = (case.define("Widget", false), format!("APIService/v1.{}", case.group()));
    case.deliver("m", &[case.custom_object("Widget", "a"), config_map("b", "")], "");
    break_api_service(&case, &service, &kind);

    case.declare("m", &[config_map("c", "")], "");
    case.away.until_gone("ConfigMap/b");
    case.expect("m", "Deleting", "Widget");
    assert!(case.delivery("m")["status"]["inventory"].to_string().contains("Widget"));
    case.away.delete(&service);
    case.expect("m", "Ready", "");
    assert!(case.away.list(&kind).is_empty());
}

#[test]
fn a_source_that_is_deleted_or_emptied_prunes_nothing() {
    let case = Case::new();
    for name in ["deleted", "emptied"] {
        case.home.apply(config_map(name, &config_map(name, "1").to_string()));
        case.deliver(name, &[], json!({"manifestsFrom": [{"configMapRef": {"name": name}}]}));
    }
    case.home.delete("ConfigMap/deleted");
    case.home.apply(config_map("emptied", "# nothing\n"));
    case.expect("deleted", "WaitingForSource", "not found");
    case.expect("emptied", "WaitingForSource", "holds no objects");
    case.outlast_a_prune();
    assert_eq!([case.value("deleted"), case.value("emptied")], ["1", "1"]);
    case.remove("deleted");
    assert!(case.away.try_get("ConfigMap/deleted").is_none());
}

#[test]
fn what_holds_data_or_asks_to_stay_is_kept_without_our_label() {
    let case = Case::new();
    let (kept, doomed) = (format!("{}-kept", case.name), format!("{}-doomed", case.name));
    let claim = object("v1", "PersistentVolumeClaim", "data")
        .with("spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}}}");
    let staying = [
        object("v1", "Namespace", &kept),
        definition(&case.group(), "Widget", false),
        claim,
        annotated(config_map("a", "1"), "deletion-policy", "Orphan"),
    ];
    case.declare(
        "m",
        &[&staying[..], &[annotated(object("v1", "Namespace", &doomed), "deletion-policy", "Delete")]]
            .concat(),
        "",
    );
    case.home.until("ManagedManifest/m", |manifest| holds(manifest, "Applied"));
    case.deliver("unpruned", &[config_map("b", "1")], "prune: false");
    case.declare("unpruned", &[], "prune: false");
    case.deliver("m", &[], "");
    case.expect("unpruned", "Ready", "");

    assert!(case.away.try_get(&format!("Namespace/{doomed}")).is_none());
    for wanted in staying.iter().chain([&config_map("b", "1")]) {
        let live = case.away.request("GET", &case.away.path_of(wanted), &Value::Null).unwrap();
        assert!(!live.to_string().contains("whenready/") && origin(&live).is_empty(), "{live}");
        assert!(live["data"] == wanted["data"] && live["metadata"]["deletionTimestamp"].is_null(), "{live}");
    }
    case.expect_event("Normal", "Kept", "its kind holds data");
}

#[test]
fn a_custom_resource_is_seen_gone_before_its_controller_goes() {
    let case = Case::new();
    let widget = format!("{}/a", case.define("Widget", false));
    case.declare("m", &[deployment("controller"), case.custom_object("Widget", "a")], "");
    case.away.until_exists(&widget);
    case.away.patch(&widget, "metadata: {finalizers: [example.test/cleanup]}");
    case.declare("m", &[], "");
    case.away.until(&widget, |object| object["metadata"]["deletionTimestamp"].is_string());
    case.expect("m", "Deleting", "waiting until");
    case.away.get("Deployment/controller");
    case.away.patch(&widget, "metadata: {finalizers: null}");
    case.away.until_gone("Deployment/controller");
}

#[test]
fn moving_to_another_target_cleans_the_first_whenever_it_returns() {
    let mut case = Case::new();
    case.home.apply(credentials("second", &HOME.server.url()));
    case.home.apply(target("second"));
    case.deliver("m", &[config_map("a", "1")], "");
    case.proxy.set(Mode::Down);
    case.deliver("m", &[config_map("a", "1")], format!("{{targetRef: {{name: second}}, {MAY_LEAVE}}}"));
    case.home.get("ConfigMap/a");
    case.away.get("ConfigMap/a");

    case.proxy.set(Mode::Open);
    case.away.until_gone("ConfigMap/a");
    until("one Delivery is left", || require(case.home.list("Delivery").len() == 1, "there are two"));
    case.home.get("ConfigMap/a");
}

#[test]
fn an_object_that_is_wanted_again_during_a_slow_reconcile_is_not_deleted() {
    let (case, gateway) = (Case::bare(), Gateway::new(&AWAY));
    case.home.apply(credentials("prod", &gateway.url()));
    case.home.apply(target("prod"));
    let source =
        |objects: &[Value]| config_map("source", &json!({"kind": "List", "items": objects}).to_string());
    let both = source(&[config_map("a", ""), config_map("b", "")]);
    case.home.apply(&both);
    case.deliver("m", &[], "manifestsFrom: [{configMapRef: {name: source}}]");
    let uid = case.away.uid("ConfigMap/b");

    // The reconcile that is about to delete b is throttled until the source has it again.
    let (asked, first_read) = std::sync::mpsc::channel();
    let throttled =
        move || asked.send(()).ok().and(http::Response::builder().status(429).body(String::new()).ok());
    gateway.inject(move |_, path| path.ends_with("/configmaps/b").then(&throttled).flatten());
    case.home.apply(source(&[config_map("a", "")]));
    until("b is read", || first_read.try_recv().map_err(|error| error.to_string()));
    let version = &case.home.apply(&both)["metadata"]["resourceVersion"];
    case.home.until("ManagedManifest/m", |manifest| {
        manifest["status"]["sources"][0]["resourceVersion"] == *version
    });
    gateway.inject(|_, _| None);
    case.expect("m", "Ready", "2 objects");
    assert_eq!(case.away.uid("ConfigMap/b"), uid);
}

#[test]
fn the_wish_to_keep_an_object_counts_before_it_reaches_the_target() {
    let mut case = Case::with_full_grace();
    let kept = |name| annotated(config_map(name, "1"), "deletion-policy", "Orphan");
    case.deliver("moved", &[config_map("<< target.name >>", "1")], "");
    case.deliver("dropped", &[config_map("b", "1")], "");
    case.proxy.set(Mode::Down);
    case.expect("dropped", "WaitingForTarget", "");
    case.declare(
        "moved",
        &[kept("<< target.name >>")],
        format!("{{targetRef: {{name: elsewhere}}, {MAY_LEAVE}}}"),
    );
    case.declare("dropped", &[kept("b")], "");
    case.expect("dropped", "WaitingForTarget", "");
    case.declare("dropped", &[], "");
    case.proxy.set(Mode::Open);
    for name in ["prod", "b"] {
        case.away.until(&format!("ConfigMap/{name}"), |object| origin(object).is_empty());
    }
}

#[test]
fn a_manifest_that_moves_and_cannot_be_read_removes_nothing_from_its_old_target() {
    let case = Case::new();
    case.home.apply(credentials("alias", &AWAY.url()));
    case.home.apply(target("alias"));
    case.deliver("m", &[config_map("a", "1")], "");
    let uid = case.away.uid("ConfigMap/a");
    let moved = "{targetRef: {name: alias}, manifestsFrom: [{configMapRef: {name: source}}]}";
    case.declare("m", &[config_map("a", "1")], json!({}).with(moved).with(MAY_LEAVE));
    case.expect("m", "WaitingForSource", "");
    case.outlast_a_prune();

    case.home.apply(config_map("source", &config_map("b", "1").to_string()));
    case.expect("m", "Ready", "");
    assert_eq!(case.away.uid("ConfigMap/a"), uid);
}
