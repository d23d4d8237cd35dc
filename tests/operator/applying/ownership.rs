//! Objects that existed before, that several manifests share, or that cannot simply be changed.

use crate::support::*;

fn kubectl(case: &Case, arguments: &str, input: &Value) {
    run(AWAY.tool("kubectl").args(["-n", &case.name]).args(arguments.split(' ')), input.to_string())
        .success();
}

#[test]
fn a_shared_object_stays_until_the_last_manifest_drops_it() {
    let case = Case::new();
    case.deliver("one", &[config_map("a", "1").with("data: {only: one}")], "");
    case.deliver("two", &[config_map("a", "1")], "");
    let uid = case.away.uid("ConfigMap/a");
    case.deliver("one", &[], "");
    assert_eq!(
        (case.away.uid("ConfigMap/a"), case.away.get("ConfigMap/a")["data"].take()),
        (uid, json!({"key": "1"}))
    );
    case.deliver("two", &[], "");
    assert!(case.away.try_get("ConfigMap/a").is_none());
}

#[test]
fn a_shared_object_that_all_drop_at_once_goes() {
    let case = Case::new();
    let shared: Vec<_> = (0..10).map(|n| config_map(&format!("a{n}"), "")).collect();
    ["one", "two", "three"].into_iter().for_each(|name| case.deliver(name, &shared, ""));
    ["one", "two", "three"].into_iter().for_each(|name| case.declare(name, &[], ""));
    until("all are gone", || require(case.away.list("ConfigMap").is_empty(), case.away.get("ConfigMap")));
}

#[test]
fn an_object_that_moves_between_manifests_keeps_its_uid_under_any_target_name() {
    let case = Case::with_full_grace();
    case.home.apply(credentials("alias", &AWAY.url()));
    case.home.apply(target("alias"));
    case.deliver("old", &[config_map("a", "1"), config_map("b", "1")], "");
    let uids = || [case.away.uid("ConfigMap/a"), case.away.uid("ConfigMap/b")];
    let before = uids();

    // The manifest that takes over b cannot apply yet, so b must stay until it can.
    case.declare("old", &[], "");
    case.declare("new", &[config_map("a", "2")], "");
    case.declare("slow", &[config_map("b", "2")], "{targetRef: {name: alias}, dependsOn: [{name: gate}]}");
    case.expect("new", "Ready", "");
    case.expect("old", "Ready", "");
    case.deliver("gate", &[], "targetRef: {name: alias}");
    case.expect("slow", "Ready", "");
    until("the old manifest has let go", || {
        require(case.delivery("old")["status"]["inventory"].is_null(), "it has not")
    });
    assert_eq!((uids(), case.value("a"), case.value("b")), (before, "2".into(), "2".into()));

    case.deliver("slow", &[], "targetRef: {name: alias}");
    assert!(case.away.try_get("ConfigMap/b").is_none());
}

#[test]
fn two_manifests_that_disagree_do_not_fight_and_can_change_together() {
    let case = Case::new();
    case.deliver("one", &[config_map("a", "1")], "");
    case.declare("two", &[config_map("a", "2")], "");
    case.expect(
        "two",
        "Conflict",
        &format!("ManagedManifest {}/one sets a different value for .data.key", case.name),
    );
    let (version, writes) =
        (case.away.get("ConfigMap/a")["metadata"]["resourceVersion"].take(), case.writes("configmaps/a"));
    case.outlast_a_prune();
    assert_eq!(case.away.get("ConfigMap/a")["metadata"]["resourceVersion"], version);
    assert!(case.writes("configmaps/a") <= writes + 2);

    case.deliver("two", &[config_map("a", "1")], "");
    case.declare("one", &[config_map("a", "3")], "");
    case.expect("one", "Conflict", "/two");
    case.deliver("two", &[config_map("a", "3")], "");
    case.expect("one", "Ready", "");
    assert_eq!(case.value("a"), "3");
}

#[test]
fn an_object_that_existed_before_gets_our_key_and_is_never_deleted() {
    let case = Case::new();
    kubectl(&case, "apply -f-", &object("v1", "ConfigMap", "aws-auth").with("data: {mapRoles: nodes}"));
    case.deliver("m", &[annotated(config_map("aws-auth", "ours"), "deletion-policy", "Delete")], "");
    assert_eq!(origin(&case.away.get("ConfigMap/aws-auth")), "adopted");
    case.remove("m");
    let live = case.away.get("ConfigMap/aws-auth");
    assert_eq!((&live["data"], origin(&live)), (&json!({"mapRoles": "nodes", "key": "ours"}), ""));
    case.expect_event("Normal", "Kept", "it existed before");
}

#[test]
fn take_over_inherits_kubectls_fields_and_the_right_to_delete() {
    let case = Case::new();
    kubectl(&case, "apply -f-", &config_map("a", "1").with("data: {dropped: x, later: x}"));
    case.away.patch("ConfigMap/a", "data: {controllers: x}");
    case.deliver("m", &[config_map("a", "1").with("data: {later: x}")], "adoptionPolicy: TakeOver");
    case.deliver("m", &[config_map("a", "1")], "adoptionPolicy: TakeOver");
    let live = case.away.get("ConfigMap/a");
    assert_eq!((&live["data"], origin(&live)), (&json!({"key": "1", "controllers": "x"}), "created"));
    case.remove("m");
    assert!(case.away.try_get("ConfigMap/a").is_none());
}

#[test]
fn another_managers_value_is_forced_unless_the_policy_says_fail() {
    let case = Case::new();
    case.away.apply(config_map("a", "theirs"));
    case.declare("m", &[config_map("a", "ours")], "conflictPolicy: Fail");
    case.expect("m", "Conflict", "the field manager tester sets a different value for .data.key");
    assert_eq!(case.value("a"), "theirs");
    case.deliver("m", &[config_map("a", "ours")], "conflictPolicy: Force");
    assert_eq!(case.value("a"), "ours");
}

#[test]
fn a_first_adoption_changes_no_value_that_somebody_else_set() {
    let case = Case::new();
    kubectl(&case, "create -f-", &config_map("aws-auth", "nodes").with("data: {users: theirs}"));
    let ours = [config_map("aws-auth", "admins")];
    let cause = "existed before, and the field manager kubectl-create sets a different value for .data.key";
    diff(&case, &[case.manifest("m", &ours, "")], 2, &[cause]);
    case.declare("m", &ours, "");
    for words in [cause, "conflictPolicy to Force", "TakeOver", "mode: Patch"] {
        case.expect("m", "Conflict", words);
    }
    assert_eq!(case.value("aws-auth"), "nodes");

    // Once it is adopted, edits and repairs overwrite as for any other object.
    case.deliver("m", &[config_map("aws-auth", "nodes")], "");
    case.deliver("m", &ours, "");
    case.away.patch("ConfigMap/aws-auth", "data: {key: edited}");
    case.away.until("ConfigMap/aws-auth", |live| live["data"]["key"] == "admins");

    // That does not count for another manifest.
    let other = object("v1", "ConfigMap", "aws-auth").with("data: {users: ours}");
    case.declare("other", std::slice::from_ref(&other), "");
    case.expect("other", "Conflict", ".data.users");
    case.deliver("other", &[annotated(other, "mode", "Patch")], "");
    assert_eq!(case.away.get("ConfigMap/aws-auth")["data"], json!({"key": "admins", "users": "ours"}));
}

#[test]
fn a_first_adoption_drops_no_field_to_make_room_for_its_alternative() {
    let case = Case::new();
    let with_env = |source: &str| {
        deployment("a").with(format!("spec: {{template: {{spec: {{containers: [{{name: a, image: a, env: [{{name: A, {source}}}]}}]}}}}}}"))
    };
    case.away.apply(with_env("value: theirs"));
    case.declare("m", &[with_env("valueFrom: {fieldRef: {fieldPath: metadata.name}}")], "");
    case.expect("m", "Conflict", "existed before");
    assert!(case.away.get("Deployment/a").to_string().contains("theirs"));
}

#[test]
fn a_renamed_string_data_key_leaves_no_old_key() {
    let case = Case::new();
    case.deliver("m", &[secret("a", &[("old", "x")])], "");
    case.deliver("m", &[secret("a", &[("new", "x")])], "");
    assert_eq!(case.away.get("Secret/a")["data"], json!({"new": "eA=="}));
}

#[test]
fn a_deployment_can_change_its_strategy_to_recreate() {
    let case = Case::new();
    case.declare("m", &[deployment("a")], "");
    let uid = case.away.until_exists("Deployment/a")["metadata"]["uid"].take();
    case.declare("m", &[deployment("a").with("spec: {strategy: {type: Recreate}}")], "");
    let live = case
        .away
        .until("Deployment/a", |deployment| deployment["spec"]["strategy"] == json!({"type": "Recreate"}));
    assert_eq!(live["metadata"]["uid"], uid);
}

#[test]
fn recreate_replaces_a_changed_job_and_deletes_nothing_over_a_typo() {
    let case = Case::new();
    let recreated = |image| annotated(job("a", image), "recreate", "true");
    case.declare("m", &[job("a", "one")], "");
    case.away.until_exists("Job/a");
    let uid = case.away.uid("Job/a");
    case.declare("m", &[job("a", "two")], "");
    case.expect("m", "ApplyFailed", "");
    for image in ["one", "two"] {
        case.declare("m", &[recreated(image).with("metadata: {annotations: {'field is immutable': x}}")], "");
        case.expect("m", "ApplyFailed", "metadata.annotations");
    }
    case.declare("m", &[recreated("")], "");
    case.expect("m", "ApplyFailed", "image");
    assert_eq!(case.away.uid("Job/a"), uid);

    case.declare("m", &[recreated("two")], "");
    case.away.until("Job/a", |job| job["spec"]["template"]["spec"]["containers"][0]["image"] == "two");
}

#[test]
fn recreate_never_deletes_what_existed_before() {
    let case = Case::new();
    case.away.apply(config_map("a", "1").with("immutable: true"));
    case.declare("m", &[annotated(config_map("a", "2"), "recreate", "true")], "conflictPolicy: Force");
    case.expect("m", "ApplyFailed", "not recreated because it existed before");
    assert_eq!(case.value("a"), "1");
}

#[test]
fn a_refused_take_over_takes_nothing_over() {
    let case = Case::new();
    for (name, existing, refused) in [
        ("invalid", config_map("invalid", "1"), invalid("invalid")),
        ("immutable", config_map("immutable", "1").with("immutable: true"), config_map("immutable", "2")),
    ] {
        kubectl(&case, "apply -f-", &existing.with("data: {theirs: x}"));
        case.declare(name, &[refused], "adoptionPolicy: TakeOver");
        case.expect(name, "ApplyFailed", "");
        case.deliver(name, &[config_map(name, "1")], "");
        assert_eq!(case.away.get(&format!("ConfigMap/{name}"))["data"], json!({"key": "1", "theirs": "x"}));
    }
}

#[test]
fn a_take_over_leaves_the_fields_that_nobody_may_drop() {
    let case = Case::new();
    let labelled = |object: Value| object.with("metadata: {labels: {dropped: x}}");
    kubectl(&case, "apply -f-", &labelled(config_map("a", "1").with("{immutable: true, data: {stays: x}}")));
    case.deliver("m", &[config_map("a", "1")], "adoptionPolicy: TakeOver");
    let live = case.away.get("ConfigMap/a");
    assert_eq!((&live["data"]["stays"], &live["immutable"]), (&json!("x"), &json!(true)));
    assert_eq!(live["metadata"]["labels"], json!({"whenready.dev/managed": "created"}));
}

#[test]
fn overwriting_a_value_of_an_adopted_object_is_foretold_and_warned_of() {
    let case = Case::new();
    let aws_auth = |roles| object("v1", "ConfigMap", "aws-auth").with(json!({"data": {"mapRoles": roles}}));
    case.away.apply(aws_auth("nodes"));
    let manifest = [case.manifest("m", &[aws_auth("admins")], "conflictPolicy: Force")];
    let field = ".data.mapRoles (set by tester)";
    diff(
        &case,
        &manifest,
        1,
        &[&format!("warning: ConfigMap NS/aws-auth existed before; this overwrites {field}")],
    );
    case.home.apply(&manifest[0]);
    case.expect_event("Warning", "Overwritten", field);
}

#[test]
fn a_field_that_was_replaced_by_its_alternative_is_repaired() {
    let case = Case::new();
    let container = "{name: a, image: a, env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}], readinessProbe: {tcpSocket: {port: 80}}}";
    case.declare(
        "m",
        &[deployment("a").with(format!("spec: {{template: {{spec: {{containers: [{container}]}}}}}}"))],
        "",
    );
    let containers = |live: &Value| live["spec"]["template"]["spec"]["containers"].clone();
    let wanted = containers(&case.away.until_exists("Deployment/a"));
    let probe = r#"{"spec":{"template":{"spec":{"containers":[{"name":"a","readinessProbe":{"tcpSocket":null,"exec":{"command":["x"]}}}]}}}}"#;
    for edit in ["set env deployment/a A=plain".to_owned(), format!("patch deployment/a -p {probe}")] {
        kubectl(&case, &edit, &Value::Null);
        case.away.until("Deployment/a", |live| containers(live) == wanted);
    }
}

#[test]
fn an_empty_ca_bundle_is_left_to_the_controller_that_fills_it_in() {
    let case = Case::new();
    let webhook =
        |bundle: &str| dead_webhook(&case.name, &json!({"url": "https://127.0.0.1:1", "caBundle": bundle}));
    case.deliver("m", &[webhook("")], "");
    let injected = base64(pki::AUTHORITY.pem());
    case.away.apply(webhook(&injected));
    case.home.apply(annotated(
        case.manifest("m", &[webhook("")], "variables: {again: ''}"),
        "reconcile",
        "now",
    ));
    case.expect("m", "Ready", "");
    let live = case.away.get(&format!("ValidatingWebhookConfiguration/{}", case.name));
    assert_eq!(live["webhooks"][0]["clientConfig"]["caBundle"], *injected);
}

#[test]
fn recreate_recognises_the_refusals_of_the_built_in_kinds() {
    let case = Case::new();
    let name = &case.name;
    let versions = |version: u8| {
        let (word, number) = (["one", "two"][usize::from(version)], 1 + version);
        let (retain, mode) =
            [("Retain", "Immediate"), ("Delete", "WaitForFirstConsumer")][usize::from(version)];
        let pod =
            format!("{{metadata: {{labels: {{a: {word}}}}}, spec: {{containers: [{{name: a, image: a}}]}}}}");
        let selected = format!("spec: {{selector: {{matchLabels: {{a: {word}}}}}, template: {pod}}}");
        let role =
            format!("roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {word}}}");
        [
            ("storage.k8s.io/v1", "StorageClass", format!("provisioner: example.test/{word}")),
            (
                "storage.k8s.io/v1",
                "StorageClass",
                format!("{{provisioner: a, reclaimPolicy: {retain}, volumeBindingMode: {mode}}}"),
            ),
            ("storage.k8s.io/v1", "StorageClass", format!("{{provisioner: a, parameters: {{a: {word}}}}}")),
            ("storage.k8s.io/v1", "CSIDriver", format!("spec: {{attachRequired: {}}}", version == 0)),
            ("scheduling.k8s.io/v1", "PriorityClass", format!("value: {number}")),
            ("node.k8s.io/v1", "RuntimeClass", format!("handler: {word}")),
            ("networking.k8s.io/v1", "IngressClass", format!("spec: {{controller: example.test/{word}}}")),
            (
                "discovery.k8s.io/v1",
                "EndpointSlice",
                format!("{{addressType: IPv{}, endpoints: []}}", 2 + 2 * number),
            ),
            ("rbac.authorization.k8s.io/v1", "RoleBinding", role),
            ("v1", "Secret", format!("type: example.test/{word}")),
            (
                "v1",
                "ResourceQuota",
                format!("spec: {{scopes: [{}Terminating]}}", ["", "Not"][usize::from(version)]),
            ),
            (
                "v1",
                "Service",
                format!(
                    "spec: {{selector: {{a: b}}, ports: [{{port: 80}}], clusterIP: {}}}",
                    ["None", "127.96.0.77"][usize::from(version)]
                ),
            ),
            ("apps/v1", "Deployment", selected.clone()),
            ("apps/v1", "DaemonSet", selected.clone()),
            ("apps/v1", "StatefulSet", selected),
        ]
        .into_iter()
        .enumerate()
        .map(|(index, (api, kind, fields))| {
            annotated(object(api, kind, &format!("{name}-{index}")).with(fields), "recreate", "true")
        })
        .collect::<Vec<_>>()
    };
    let uids = [0, 1].map(|version| {
        case.declare("m", &versions(version), "");
        case.home.until("ManagedManifest/m", |manifest| {
            holds(manifest, "Applied")
                && manifest["status"]["observedGeneration"] == manifest["metadata"]["generation"]
        });
        let inventory = case.delivery("m")["status"]["inventory"].to_string();
        inventory.split(' ').filter(|word| word.starts_with("uid=")).map(str::to_owned).collect::<Vec<_>>()
    });
    assert!(uids[1].len() == 15 && uids[1].iter().all(|uid| !uids[0].contains(uid)), "{uids:?}");
}

#[test]
fn an_object_that_was_forbidden_and_never_created_is_forgotten_with_its_removal() {
    let (case, gateway) = (Case::bare(), Gateway::new(&AWAY));
    let forbidden =
        json!({"kind": "Status", "status": "Failure", "code": 403, "message": "forbidden"}).to_string();
    gateway.inject(move |_, path| {
        http::Response::builder()
            .status(403)
            .body(forbidden.clone())
            .ok()
            .filter(|_| path.contains("/secrets"))
    });
    case.home.apply(credentials("prod", &gateway.url()));
    case.home.apply(target("prod"));
    case.declare("m", &[config_map("a", ""), secret("a", &[])], "");
    case.expect("m", "Forbidden", "");
    case.deliver("m", &[config_map("a", "")], "");
}
