//! Which target gets a change when: stages, soaks, approvals, failures and restarts.

use std::time::Instant;

use crate::support::{rollouts::*, *};

#[test]
fn the_first_revision_goes_through_the_stages_and_nothing_is_written_while_it_waits() {
    let fleet = Fleet::of(Case::bare(), &["p1", "s1"]);
    fleet.edit("1", stages("soak: 1h", "approval: Manual", ""));
    fleet.expect_state("RollingOut", "stage staging: its targets must stay Ready until", "- 1");
    // The clock is another manifest, whose writes do not count.
    let versions = || {
        let all =
            [fleet.home.list("ManagedManifest"), fleet.home.list("Delivery"), fleet.away.list("ConfigMap")];
        let others =
            all.concat().into_iter().filter(|one| !text(&one["metadata"]["name"]).starts_with("clock"));
        others.map(|one| one["metadata"]["resourceVersion"].clone()).collect::<Vec<_>>()
    };
    let expect_quiet = || {
        fleet.outlast_a_prune();
        let before = versions();
        fleet.outlast_a_prune();
        assert_eq!(versions(), before);
    };
    expect_quiet();
    fleet.edit("1", manual());
    let status =
        fleet.expect_state("AwaitingApproval", "revision 1, stage production", "- 1")["status"].take();
    assert_eq!(status["targets"], json!({"total": 2, "applied": 1, "ready": 1}));
    expect_quiet();
    fleet.rollout("approve m");
    fleet.expect_state("Ready", "2 targets", "1 1");
}

#[test]
fn adding_a_rollout_writes_nothing_to_any_target_and_removing_it_releases_the_edit() {
    let fleet = Fleet::with(&["p1", "s1"], "1", &json!({}));
    let writes = fleet.writes("");
    fleet.release("1", &stages("soak: 1h", "approval: Manual", ""));
    let rollout = fleet.expect("m", "Ready", "")["status"]["rollout"].take();
    assert_eq!((&rollout["history"][0]["outcome"], fleet.writes("")), (&json!("Completed"), writes));

    fleet.edit("2", manual());
    fleet.expect_state("AwaitingApproval", "", "1 2");
    fleet.edit("2", "");
    assert!(fleet.expect_state("Ready", "", "2 2")["status"]["rollout"].is_null());
    fleet.expect_stored("rollout", 0);

    // What the fleet has when both come in one edit is kept as the revision to go back to.
    fleet.edit("3", manual());
    fleet.expect_state("AwaitingApproval", "revision 2", "2 3");
    fleet.rollout("undo m");
    fleet.expect_values("2 2");
}

#[test]
fn a_ready_left_over_from_the_last_revision_passes_no_stage() {
    let fleet = Fleet::of(Case::bare(), &["p1", "s1"]);
    let declare = |image: &str| {
        let containers =
            json!({"spec": {"template": {"spec": {"containers": [{"name": "a", "image": image}]}}}});
        let objects =
            [config_map("<< target.name >>", image), deployment("<< target.name >>").with(containers)];
        fleet.edit("", stages("", "", "").with(json!({"manifests": objects})));
    };
    let become_ready = |name: &str, generation: i64| {
        let object = format!("Deployment/{name}");
        fleet.away.until(&object, |live| live["metadata"]["generation"] == generation);
        let counts = "{replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1}";
        let status = json!({"observedGeneration": generation}).with(counts);
        fleet.away.patch(&format!("{object}/status"), json!({"status": status}));
    };
    declare("old");
    ["s1", "p1"].iter().for_each(|name| become_ready(name, 1));
    fleet.expect("m", "Ready", "");
    declare("new");
    fleet.expect_values("old new");
    fleet.outlast_a_prune();
    fleet.expect_state("RollingOut", "stage staging: 0 of 1 target ready", "old new");
    become_ready("s1", 2);
    fleet.expect_values("new new");
}

#[test]
fn an_unreachable_or_suspended_target_is_skipped_and_catches_up_but_a_stage_needs_one_that_answers() {
    let mut fleet = Fleet::with(&["p1", "s1", "s2", "s3"], "1", &stages("", "", ""));
    fleet.home.patch("ClusterTarget/s3", "spec: {suspend: true}");
    ["s1", "s2"].iter().for_each(|name| fleet.set_reachable(name, false));
    fleet.edit("2", stages("", "", ""));
    fleet.outlast_a_prune();
    fleet.expect_state("RollingOut", "suspended: s1, s2, s3", "1 1 1 1");

    fleet.set_reachable("s1", true);
    fleet.expect_values("2 2 1 1");
    fleet.expect("m", "RollingOut", "suspended: s2, s3");
    fleet.set_reachable("s2", true);
    fleet.home.patch("ClusterTarget/s3", "spec: {suspend: false}");
    fleet.expect_state("Ready", "", "2 2 2 2");
}

#[test]
fn each_kind_of_failure_halts_the_rollout_and_it_goes_on_when_the_target_recovers() {
    let mut fleet = Fleet::with(&["p1", "s1"], "1", &manual());
    fleet
        .edit("2", manual().with(json!({"manifests": [config_map("<< target.name >>", "2"), invalid("x")]})));
    fleet.expect_state("Halted", "target s1: ConfigMap", "1 2");
    fleet.edit("slow", manual().with("rollout: {timeout: 1s}"));
    fleet.expect_state("Halted", "not Ready within the timeout", "1 slow");

    fleet.edit("3", stages("soak: 1h", "", ""));
    fleet.expect("m", "RollingOut", "must stay Ready");
    fleet.away.patch("ConfigMap/s1", "data: {broken: x}");
    fleet.expect("m", "RollingOut", "whether these recover: s1");
    fleet.expect("m", "Halted", "stopped being Ready");
    fleet.set_reachable("s1", false);
    fleet.away.patch("ConfigMap/s1", "data: {broken: null}");
    fleet.expect("m", "Halted", "stopped answering");
    fleet.set_reachable("s1", true);
    fleet.expect_state("RollingOut", "must stay Ready", "1 3");

    fleet.edit("bad", stages("", "", ""));
    assert!(!holds(&fleet.expect_state("Halted", "revision 5", "1 bad"), "Stalled"));
    assert_eq!(
        fleet.operator.metric("whenready_resources{kind=\"ManagedManifest\",reason=\"Halted\"}"),
        Some(1)
    );
    assert!(fleet.operator.metric("whenready_rollouts_total{event=\"halted\"}") > Some(0));
    fleet.expect_event("Warning", "Halted", "revision 5");
    fleet.finish("s1");
    fleet.expect_values("bad bad");
}

#[test]
fn a_restart_keeps_the_stage_the_soak_and_the_limit() {
    let spec = stages("soak: 6s", "maxConcurrent: 34%", "");
    let mut fleet = Fleet::with(&["p1", "p2", "p3", "s1"], "1", &spec);
    let changes = fleet.away.watch("ConfigMap");
    fleet.edit("slow", &spec);
    fleet.expect_values("1 1 1 slow");
    let ready_at = Instant::now();
    fleet.finish("s1");
    let soak_start = |fleet: &Fleet| {
        fleet.home.get("ManagedManifest/m")["status"]["rollout"]["stages"][0]["soakStartTime"].take()
    };
    fleet.expect("m", "RollingOut", "must stay Ready");
    let started = soak_start(&fleet);
    let statuses = fleet.home.watch("ManagedManifest");
    fleet.case.operator.restart();
    let applied_at = arrival(&changes, |map| map["metadata"]["name"] == "p1" && map["data"]["key"] == "slow");
    assert!((applied_at - ready_at).as_secs() >= 6);
    for (_, mut event) in statuses.try_iter() {
        let seen = event["object"]["status"]["rollout"]["stages"][0]["soakStartTime"].take();
        assert!(seen.is_null() || seen == started, "{seen} is not {started}");
    }

    // The others become reachable first, and must still not take its place.
    fleet.case.operator.kill();
    fleet.set_mode("p1", Mode::Hanging);
    fleet.case.operator.restart();
    fleet.deliver_through("p2");
    assert_eq!(fleet.value("p3"), "1");
    fleet.remove("p2");
    fleet.set_mode("p1", Mode::Open);
    fleet.outlast_a_prune();
    assert_eq!(fleet.values(), "slow 1 1 slow");
    fleet.finish("p1");
    fleet.expect_values("slow slow 1 slow");
}

#[test]
fn an_approval_does_not_carry_over_to_another_revision() {
    let fleet = Fleet::with(&["p1", "s1"], "1", &manual());
    fleet.edit("2", manual());
    fleet.expect("m", "AwaitingApproval", "revision 2");
    fleet.rollout("approve m");
    fleet.expect_state("Ready", "", "2 2");
    fleet.edit("3", manual());
    fleet.expect_state("AwaitingApproval", "revision 3", "2 3");
    fleet.expect_refusal("rollout approve m --revision 2", "the newest revision is 3, not 2");

    // A restore without statuses starts the numbers again, and the annotation still names revision 2.
    let mut fleet = fleet;
    fleet.case.operator.kill();
    fleet.home.patch("ManagedManifest/m/status", "status: null");
    fleet.case.operator.restart();
    fleet.expect("m", "AwaitingApproval", "revision 1");
    fleet.edit("4", manual());
    fleet.expect_state("AwaitingApproval", "revision 2", "2 4");
}

#[test]
fn a_cluster_that_joins_gets_the_last_revision_that_its_stage_has_passed() {
    let mut fleet = Fleet::with(&["p1", "s1"], "1", &manual());
    fleet.edit("bad", manual());
    fleet.expect("m", "Halted", "");
    ["p2", "s2"].iter().for_each(|name| fleet.join(name));
    fleet.expect_values("1 1 bad 1");
    fleet.outlast_a_prune();
    fleet.expect_state("Halted", "", "1 1 bad 1");

    fleet.edit("2", manual());
    fleet.expect("m", "AwaitingApproval", "");
    // One that cannot be reached yet has not failed.
    fleet.home.apply(target("s3").with("metadata: {labels: {tier: staging}}"));
    fleet.home.until("ManagedManifest/m", |m| m["status"]["rollout"]["stages"][0]["skipped"] == 1);
    fleet.expect("m", "AwaitingApproval", "");
    ["p3", "s3"].iter().for_each(|name| fleet.join(name));
    fleet.expect_values("1 1 1 2 2 2");
}

#[test]
fn relabelling_a_target_never_takes_it_back_or_deletes_its_objects() {
    let selecting = |tiers: &[&str]| {
        manual().with(json!({"targetSelector": {"matchExpressions": [{"key": "tier", "operator": "In", "values": tiers}]}}))
    };
    let fleet = Fleet::with(&["p1", "p2", "p3", "s1"], "1", &selecting(&["staging", "production"]));
    let uids = fleet.uids();
    // The stage takes in the new tier too, so p3 goes on waiting with a label that its revision does not select.
    let mut spec = selecting(&["staging", "production", "edge"]);
    spec["rollout"]["stages"][1]["selector"] = json!({});
    fleet.edit("2", &spec);
    fleet.expect_state("AwaitingApproval", "", "1 1 1 2");
    fleet.relabel("s1", "production");
    fleet.relabel("p2", "staging");
    fleet.relabel("p3", "edge");
    fleet.expect_values("1 2 1 2");
    fleet.outlast_a_prune();
    fleet.expect_state("AwaitingApproval", "", "1 2 1 2");
    assert_eq!(fleet.uids(), uids);
}

#[test]
fn a_selector_edit_cleans_stage_by_stage_and_deleting_the_manifest_is_not_staged() {
    let mut fleet = Fleet::with(&["p1", "p2", "s1", "s2"], "1", &manual());
    for name in ["p2", "s2"] {
        fleet.home.patch(&format!("ClusterTarget/{name}"), "metadata: {labels: {keep: 'yes'}}");
    }
    let narrow = |staging| {
        stages(staging, "approval: Manual", "")
            .with("targetSelector: {matchLabels: {keep: 'yes'}}")
            .with(MAY_LEAVE)
    };
    fleet.edit("1", narrow("soak: 1h"));
    fleet.expect_state("RollingOut", "must stay Ready", "1 1 - 1");
    // Switching off a cluster that has been cleaned is no failure.
    fleet.set_reachable("s1", false);
    fleet.outlast_a_prune();
    fleet.edit("1", narrow(""));
    fleet.expect_state("AwaitingApproval", "", "1 1 - 1");
    fleet.rollout("approve m");
    fleet.expect_state("Ready", "2 targets", "- 1 - 1");
    until("the Deliveries of the cleaned targets are gone", || {
        let deliveries = fleet.home.list("Delivery");
        require(
            deliveries.iter().filter(|one| one["spec"]["manifestName"] == "m").count() == 2,
            json!(deliveries),
        )
    });

    fleet.edit("2", narrow(""));
    fleet.expect("m", "AwaitingApproval", "");
    fleet.remove("m");
    assert_eq!(fleet.values(), "- - - -");
    fleet.expect_stored("rollout", 0);
}

#[test]
fn an_object_that_moves_to_a_manifest_with_a_rollout_stays_until_that_gets_its_turn() {
    let fleet = Fleet::with(&["p1", "s1"], "1", &manual());
    let moved = config_map("<< target.name >>-moved", "");
    fleet.deliver("old", std::slice::from_ref(&moved), "targetRef: {name: p1}");
    let uid = fleet.away.uid("ConfigMap/p1-moved");
    fleet.edit("", manual().with(json!({"manifests": [config_map("<< target.name >>", "2"), moved]})));
    fleet.expect("m", "AwaitingApproval", "");
    fleet.declare("old", &[], "targetRef: {name: p1}");
    fleet.outlast_a_prune();
    fleet.rollout("approve m");
    fleet.expect("m", "Ready", "");
    assert_eq!(fleet.away.uid("ConfigMap/p1-moved"), uid);
}

#[test]
fn a_target_that_a_mistyped_selector_has_cleaned_gets_no_content_before_its_turn_when_that_is_fixed() {
    let spec = stages("", "soak: 1h", "").with(MAY_LEAVE);
    let fleet = Fleet::with(&["p1", "s1"], "1", &spec);
    fleet.edit("slow", spec.clone().with("targetSelector: {matchLabels: {teir: any}}"));
    fleet.expect_state("RollingOut", "stage production: its targets must stay Ready", "- -");
    fleet.edit("slow", &spec);
    fleet.expect_values("- slow");
    fleet.outlast_a_prune();
    assert_eq!(fleet.values(), "- slow");
    fleet.finish("s1");
    fleet.expect_values("slow slow");
}
