//! A passing event neither rolls a good revision back nor skips a stage or an approval.

use crate::support::{rollouts::*, *};

fn long_soak() -> Value {
    stages("soak: 1h", "", "onFailure: Rollback")
}

/// Revision 2 is soaking on `s1`.
fn soaking(fleet: Fleet, spec: &Value) -> Fleet {
    fleet.release("1", spec);
    fleet.edit("2", spec);
    fleet.expect_state("RollingOut", "must stay Ready", "1 2");
    fleet
}

/// Ends the soak, and sees revision 2 complete without ever having halted.
fn finish(fleet: &Fleet, spec: &Value) {
    let mut spec = spec.clone();
    spec["rollout"]["stages"][0]["soak"] = json!("0s");
    fleet.edit("2", &spec);
    let rollout = fleet.expect_state("Ready", "", "2 2")["status"]["rollout"].take();
    assert_eq!(rollout["revision"], 2);
    assert!(fleet.home.list("Event").iter().all(|event| event["reason"] != "Halted"));
}

#[test]
fn a_reset_connection_or_a_short_outage_does_not_fail_a_target_and_no_stage_passes_meanwhile() {
    let mut fleet = soaking(Fleet::of(Case::bare(), &["p1", "s1"]), &long_soak());
    let target = fleet.home.get("ClusterTarget/s1");
    for _ in 0..10 {
        fleet.reset_connections("s1");
        fleet.away.patch("ConfigMap/s1", "data: {key: drift}");
        fleet.expect_values("1 2");
    }
    assert_eq!(fleet.home.get("ClusterTarget/s1"), target);

    fleet.set_reachable("s1", false);
    fleet.edit("2", stages("", "", "onFailure: Rollback"));
    fleet.expect_state("RollingOut", "whether these recover: s1", "1 2");
    fleet.set_reachable("s1", true);
    finish(&fleet, &long_soak());
}

#[test]
fn throttling_by_priority_and_fairness_does_not_fail_a_target() {
    let fleet = Fleet::of(Case::bare(), &["p1", "s1"]);
    let throttle = Throttle::install(&AWAY, &fleet.name);
    let config = kubeconfig(&AWAY.url(), &json!({"token": throttle.token}));
    fleet.home.apply(secret("s1", &[("value", &config.to_string())]));
    fleet.release("1", &long_soak());
    throttle.set(true);
    let throttled = Api::new(&AWAY.url(), &throttle.token);
    until("it is throttled", || require(throttled.is_throttled(), "it is not"));
    fleet.edit("2", long_soak());
    fleet.home.until("ManagedManifest/m", |manifest| {
        text(&manifest["status"]["notReady"][0]["message"]).contains("throttling")
    });
    fleet.expect_state("RollingOut", "whether these recover: s1", "1 1");
    throttle.set(false);
    finish(&fleet, &long_soak());
}

#[test]
fn the_prune_of_a_copy_whose_namespace_is_deleted_does_not_fail_a_target() {
    let fleet = Fleet::of(Case::bare(), &["p1", "s1"]);
    let team = format!("{}-team", fleet.name);
    fleet
        .away
        .apply(object("v1", "Namespace", &team).with(json!({"metadata": {"labels": {"team": fleet.name}}})));
    fleet.home.apply(secret("pull", &[("a", "1")]));
    let copy =
        json!({"secretRef": {"name": "pull"}, "namespaceSelector": {"matchLabels": {"team": fleet.name}}});
    let spec = long_soak().with(json!({"copy": [copy]}));
    let fleet = soaking(fleet, &spec);
    fleet.away.delete(&format!("Namespace/{team}"));
    fleet.home.until("ManagedManifest/m", |manifest| {
        manifest["status"]["notReady"].to_string().contains("Deleting")
    });
    finish(&fleet, &spec);
}

/// The API server answers each of these with 500, as it does when it is in trouble itself.
#[test]
fn content_that_the_server_cannot_read_fails_a_target_at_once() {
    let fleet = Fleet::with(&["s1"], "1", &stages("", "", ""));
    for object in [
        object("v1", "ResourceQuota", "a").with("spec: {hard: {memory: 64GB}}"),
        object("v1", "ConfigMap", "a").with("data: {a: 1}"),
        object("v1", "ConfigMap", "a").with("binaryData: {a: '!'}"),
        object("v1", "Service", "a").with("spec: {ports: [{name: a}]}"),
        deployment("a").with("spec: {replicas: 1.5}"),
    ] {
        fleet.edit("", stages("", "", "").with(json!({"manifests": [object]})));
        fleet.expect("m", "Halted", text(&object["kind"]));
        let status = fleet.delivery("m")["status"].take();
        assert!(status["rollout"]["troubleSince"].is_null(), "{}", status["notReady"]);
    }
}

#[test]
fn a_canary_or_the_only_production_target_that_is_away_is_not_skipped() {
    let mut fleet = Fleet::with(&["p1", "s1"], "1", &manual());
    let unregister = |fleet: &Fleet, name: &str| {
        fleet.home.delete(&format!("ClusterTarget/{name}"));
        fleet.home.until_gone(&format!("ClusterTarget/{name}"));
    };
    unregister(&fleet, "s1");
    fleet.edit("2", manual());
    fleet.expect_state("RollingOut", "stage staging: it has lost its targets", "1 1");
    fleet.join("s1");
    fleet.expect_state("AwaitingApproval", "", "1 2");

    unregister(&fleet, "p1");
    fleet.case.operator.restart();
    fleet.expect("m", "AwaitingApproval", "");
    fleet.join("p1");
    fleet.outlast_a_prune();
    fleet.expect_state("AwaitingApproval", "", "1 2");
    fleet.rollout("approve m");
    fleet.expect_state("Ready", "", "2 2");
}

#[test]
fn the_first_target_of_a_manual_stage_waits_for_an_approval_although_the_revision_has_completed() {
    let mut fleet = Fleet::of(Case::bare(), &["s1"]);
    fleet.edit("1", manual());
    fleet.expect("m", "Ready", "");
    whenready(&fleet, "wait m --stage production", "").success();
    fleet.join("p1");
    fleet.expect_state("AwaitingApproval", "revision 1, stage production", "- 1");
    fleet.rollout("approve m");
    fleet.expect_state("Ready", "2 targets", "1 1");
}
