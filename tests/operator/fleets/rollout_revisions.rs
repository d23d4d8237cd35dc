//! What a revision of a rollout holds, how it is stored, and how a fleet returns to one.

use crate::support::{charts::*, rollouts::*, *};

#[test]
fn a_changed_source_or_variable_is_a_revision_and_reaches_no_later_stage_early() {
    let fleet = Fleet::of(Case::bare(), &["p1", "s1"]);
    let objects = |suffix| {
        config_map("objects", &config_map("<< target.name >>", &format!("<< var.key >>{suffix}")).to_string())
    };
    fleet.home.apply(objects("a"));
    fleet.home.apply(config_map("values", "1"));
    let sources = "{manifests: [], manifestsFrom: [{configMapRef: {name: objects}}], variablesFrom: [{configMapRef: {name: values}}]}";
    fleet.release("", &manual().with(sources));
    fleet.home.apply(config_map("values", "2"));
    fleet.expect_state("AwaitingApproval", "revision 2", "1a 2a");
    fleet.home.apply(objects("b"));
    fleet.expect_state("AwaitingApproval", "revision 3", "1a 2b");

    // The target's own variables are not staged.
    fleet.home.patch("ClusterTarget/p1", "spec: {variables: {key: own}}");
    fleet.expect_values("owna 2b");
    assert!(fleet.rollout("history m").contains("Completed\n2 "));
}

#[test]
fn a_new_version_in_a_charts_range_is_a_revision_and_can_be_undone_after_a_restart() {
    let (mut fleet, server) = (Fleet::of(Case::bare(), &["p1", "s1"]), ChartServer::start());
    let chart = |version| {
        Chart::new("web", version)
            .file("templates/a.yaml", config_map_template("{{ .Values.name }}", version))
    };
    fleet.home.apply(ChartServer::credentials("login"));
    server.publish([&chart("1.0.0")]);
    let helm = json!({"repo": server.url(), "chart": "web", "version": "1.x", "interval": "1s"})
        .with("{secretRef: {name: login}, values: {name: '<< target.name >>'}}");
    fleet.release("", &manual().with(json!({"manifests": [], "helm": helm})));
    server.publish([&chart("1.1.0")]);
    fleet.expect_state("AwaitingApproval", "revision 2", "1.0.0 1.1.0");
    assert!(fleet.rollout("history m").contains("1.1.0  RollingOut"));

    // The history's revisions refer to these, and hold no copy.
    fleet.expect_stored("download", 2);
    for secret in fleet.stored_revisions() {
        assert!(secret["metadata"]["annotations"]["whenready.dev/downloads"].is_string(), "{secret}");
    }
    server.set_down(true);
    fleet.case.operator.restart();
    fleet.away.delete("ConfigMap/p1");
    fleet.expect_values("1.0.0 1.1.0");
    fleet.rollout("undo m");
    fleet.expect_values("1.0.0 1.0.0");
}

#[test]
fn a_target_that_waits_is_repaired_after_a_restart_and_while_the_manifest_is_invalid() {
    let mut fleet = Fleet::with(&["p1", "s1"], "1", &manual());
    fleet.edit("2", manual());
    fleet.expect("m", "AwaitingApproval", "");
    let expect_repairs = |fleet: &Fleet| {
        fleet.away.patch("ConfigMap/p1", "data: {key: drifted}");
        fleet.expect_values("1 2");
        fleet.away.delete("ConfigMap/p1");
        fleet.expect_values("1 2");
    };
    expect_repairs(&fleet);
    fleet.case.operator.restart();
    expect_repairs(&fleet);
    fleet.edit("3", manual().with("yaml: 'a: ['"));
    fleet.expect("m", "InvalidManifest", "");
    expect_repairs(&fleet);
}

#[test]
fn a_rollback_keeps_the_spec_and_a_rotated_token_and_prunes_what_the_bad_revision_added() {
    let mut fleet = Fleet::of(Case::bare(), &["p1", "s1"]);
    let rotate = |fleet: &Fleet, token: &str| {
        fleet.home.apply(secret("token", &[("token", token)]));
    };
    let expect_token = |fleet: &Fleet, token: &str| {
        for name in ["p1", "s1"] {
            fleet.away.until(&format!("Secret/{name}"), |live| live["data"]["token"] == base64(token));
        }
    };
    let spec = |value: &str, immediate: bool, more: &[Value]| {
        let token =
            object("v1", "Secret", "<< target.name >>").with("stringData: {token: '<< var.token >>'}");
        let objects = [&[config_map("<< target.name >>", value), token], more].concat();
        let source = json!({"secretRef": {"name": "token"}, "immediate": immediate});
        stages("", "approval: Manual", "onFailure: Rollback")
            .with(json!({"manifests": objects, "variablesFrom": [source]}))
    };
    // Revision 1 holds the token, which only later revisions mark as immediate.
    rotate(&fleet, "hunter1");
    fleet.release("", &spec("1", false, &[]));
    fleet.edit("", spec("2", true, &[]));
    fleet.expect("m", "AwaitingApproval", "revision 2");
    rotate(&fleet, "hunter2");
    expect_token(&fleet, "hunter2");
    fleet.expect_state("AwaitingApproval", "revision 2", "1 2");

    let bad = fleet.home.apply(fleet.manifest_with("", spec("bad", true, &[config_map("added", "")])));
    let rolled_back = fleet.expect("m", "RolledBack", "revision 3 was rolled back to revision 1");
    assert!(holds(&rolled_back, "Stalled"));
    assert_eq!(
        [&rolled_back["spec"], &rolled_back["metadata"]["generation"]],
        [&bad["spec"], &bad["metadata"]["generation"]]
    );
    fleet.expect_values("1 1");
    fleet.away.until_gone("ConfigMap/added");
    assert_eq!(fleet.away.get("Secret/s1")["data"]["token"], base64("hunter2"));

    fleet.case.operator.restart();
    rotate(&fleet, "hunter3");
    expect_token(&fleet, "hunter3");
    fleet.expect_state("RolledBack", "", "1 1");
    assert!(!fleet.all_output().contains("hunter"));
    fleet.edit("", spec("4", true, &[]));
    fleet.expect_state("AwaitingApproval", "revision 4", "1 4");
}

#[test]
fn an_immediate_source_passes_a_gate_that_its_revision_has_passed() {
    let fleet = Fleet::of(Case::bare(), &["p1"]);
    fleet.home.apply(config_map("values", "1"));
    fleet.away.apply(config_map("gate", ""));
    let spec = "{rollout: {}, waitFor: [{apiVersion: v1, kind: ConfigMap, name: gate}], variablesFrom: [{configMapRef: {name: values}, immediate: true}]}";
    fleet.release("<< var.key >>", &json!({}).with(spec));
    fleet.away.delete("ConfigMap/gate");
    fleet.home.apply(config_map("values", "2"));
    fleet.expect_values("2");
    fleet.edit("new", spec);
    fleet.home.until("ManagedManifest/m", |m| m["status"]["notReady"][0]["reason"] == "WaitingForObject");
    assert_eq!(fleet.values(), "2");
}

#[test]
fn a_request_to_keep_an_object_holds_on_a_target_that_skips_that_revision() {
    let fleet = Fleet::with(&["p1", "s1"], "1", &manual());
    let kept = annotated(config_map("<< target.name >>", "1"), "deletion-policy", "Orphan");
    fleet.edit("", manual().with(json!({"manifests": [kept]})));
    fleet.expect("m", "AwaitingApproval", "revision 2");
    until("production has noted it", || {
        let deliveries = fleet.home.list("Delivery");
        require(
            deliveries.iter().all(|one| one["status"]["inventory"].to_string().contains("orphan")),
            json!(deliveries),
        )
    });
    fleet.edit("", manual().with("manifests: []"));
    fleet.expect("m", "AwaitingApproval", "revision 3");
    fleet.rollout("approve m");
    fleet.expect_state("Ready", "", "1 1");
}

#[test]
fn stored_revisions_go_with_the_history_limit() {
    let spec = json!({"rollout": {"historyLimit": 2}});
    let fleet = Fleet::with(&["p1"], "1", &spec);
    for value in ["2", "3", "4"] {
        fleet.edit(value, &spec);
        fleet.expect_state("Ready", "", value);
    }
    fleet.expect_stored("rollout", 2);
    fleet.expect_refusal(
        "rollout undo m --to 2",
        "there is no revision 2; the earlier revisions that are kept are 3",
    );
    fleet.rollout("undo m");
    fleet.expect_values("3");
}

#[test]
fn a_missing_or_damaged_revision_is_named_and_deletes_nothing() {
    for is_damaged in [false, true] {
        let mut fleet = Fleet::with(&["p1", "s1"], "1", &manual());
        let first = format!("Secret/{}", text(&fleet.stored_revisions()[0]["metadata"]["name"]));
        let uids = fleet.uids();
        fleet.edit("2", manual());
        fleet.expect("m", "AwaitingApproval", "");
        fleet.case.operator.kill();
        let store = fleet.home.within("whenready");
        if is_damaged {
            store.patch(&first, json!({"data": {"archive": base64("damaged")}}));
        } else {
            store.delete(&first);
        }
        fleet.case.operator.restart();
        let state = fleet
            .home
            .until("ManagedManifest/m", |m| m["status"]["notReady"][0]["reason"] == "RevisionMissing");
        assert!(
            text(&state["status"]["notReady"][0]["message"]).contains("revision 1 is missing or damaged")
        );
        fleet.rollout("undo m");
        fleet.outlast_a_prune();
        fleet.expect_state("RevisionMissing", "cannot return to revision 1", "1 2");

        fleet.edit("3", stages("", "", ""));
        fleet.expect_state("Ready", "", "3 3");
        assert_eq!(fleet.uids(), uids);
    }
}

#[test]
fn an_object_that_moves_into_a_chart_stays_on_a_target_that_waits_for_that_revision() {
    let fleet = Fleet::with(&["p1", "s1"], "1", &manual());
    fleet.deliver("old", &[config_map("main", "default")], "targetRef: {name: p1}");
    let uid = fleet.away.uid("ConfigMap/main");
    fleet.store_chart(&web("1.0.0"));
    fleet.edit("1", manual().with("helm: {chartFrom: {configMapRef: {name: chart}}}"));
    fleet.expect("m", "AwaitingApproval", "");
    // Staging shares the cluster, and must not be what keeps the object.
    fleet.home.delete("ClusterTarget/s1");
    fleet.home.until_gone("ClusterTarget/s1");
    fleet.declare("old", &[], "targetRef: {name: p1}");
    fleet.outlast_a_prune();
    fleet.outlast_a_prune();
    assert_eq!(fleet.away.uid("ConfigMap/main"), uid);
}

#[test]
fn a_revision_that_cannot_be_stored_goes_nowhere_and_no_stage_counts_as_passed() {
    let mut fleet = Fleet::with(&["p1", "s1"], "1", &manual());
    let gateway = Gateway::new(&HOME.server);
    gateway.inject(|verb, path| {
        let refusal = http::Response::builder().status(500).body(String::new()).ok();
        refusal.filter(|_| verb == "PATCH" && path.contains("/secrets/whenready-rollout-"))
    });
    fleet.case.operator.kill();
    fleet.case.operator = operator_behind(&gateway, &fleet.name);
    fleet.edit("2", manual());
    fleet.expect_state("RevisionMissing", "cannot store or read", "1 1");
    fleet.expect_refusal("wait m --stage staging --timeout 0s", "RevisionMissing");
    gateway.inject(|_, _| None);
    fleet.expect_state("AwaitingApproval", "revision 2", "1 2");
}
