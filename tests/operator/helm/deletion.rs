//! When a chart's delete hooks run, and when they must not.

use crate::support::{charts::*, *};

fn with_delete_hook(case: &Case) {
    let chart = web("1.0.0").file("templates/app.yaml", format!("{:#}", deployment("app")));
    case.store_chart(&chart.file("templates/wipe.yaml", hook(job("wipe", "a"), "pre-delete", 0, "")));
}

#[test]
fn a_delete_hook_that_never_ends_does_not_hang_the_teardown() {
    let case = Case::new();
    with_delete_hook(&case);
    case.declare_chart("", "deletionTimeout: 12s");
    case.expect("web", "Progressing", "Deployment");
    // The hook comes from the stored render.
    case.home.delete("ConfigMap/chart");
    case.remove("web");
    case.expect_event("Warning", "Abandoned", "pre-delete hook Job wipe: it is running");
    assert_eq!(case.value("main"), "default");
}

const ELSEWHERE: &str = "{targetRef: {name: other}, removalLimit: {targets: 100%}}";

#[test]
fn delete_hooks_do_not_run_if_the_workloads_stay() {
    let case = Case::with_full_grace();
    with_delete_hook(&case);
    case.declare_chart("", "deletionPolicy: Orphan");
    case.expect("web", "Progressing", "Deployment");
    case.remove("web");

    case.declare_chart("", "adoptionPolicy: TakeOver");
    case.expect("web", "Progressing", "Deployment");
    let uid = case.away.uid("Deployment/app");
    case.home.delete("ManagedManifest/web");
    case.home.apply(case.chart_manifest("releaseName: web", "").with("metadata: {name: renamed}"));
    case.home.until_gone("ManagedManifest/web");
    case.expect_event("Normal", "Kept", "the delete hooks do not run");
    assert_eq!(case.away.uid("Deployment/app"), uid);
    assert!(case.away.try_get("Job/wipe").is_none());
}

#[test]
fn diff_announces_delete_hooks_only_if_the_operator_would_run_them() {
    let case = Case::new();
    with_delete_hook(&case);
    case.declare_chart("", "");
    case.expect("web", "Progressing", "Deployment");
    let leaving = case.chart_manifest("", ELSEWHERE);
    diff(&case, std::slice::from_ref(&leaving), 1, &["run the pre-delete hook Job wipe", "prune Deployment"]);
    let successor = case.chart_manifest("releaseName: web", "").with("metadata: {name: renamed}");
    let shown =
        diff(&case, &[leaving, successor], 1, &["the delete hooks do not run", "renamed takes it over"]);
    assert!(!shown.contains("pre-delete") && !shown.contains("prune Deployment"), "{shown}");
}

#[test]
fn delete_hooks_run_when_a_target_is_no_longer_selected() {
    let case = Case::new();
    let chart = web("1.0.0").file("templates/before.yaml", hook(job("before", "a"), "pre-delete", 0, ""));
    case.store_chart(&chart.file("templates/after.yaml", hook(job("after", "a"), "post-delete", 0, "")));
    case.declare_chart("", "");
    case.expect("web", "Ready", "");
    case.declare_chart("", ELSEWHERE);
    for (name, is_main_there) in [("before", true), ("after", false)] {
        running_job(&case.away, name);
        assert_eq!(case.away.try_get("ConfigMap/main").is_some(), is_main_there);
        end_job(&case.away, name, true);
    }
    until("its Delivery is gone", || require(case.home.list("Delivery").len() == 1, "it is not"));
    case.expect_stored("render", 0);
}

#[test]
fn a_delete_hook_that_is_stuck_can_be_skipped() {
    let case = Case::new();
    with_delete_hook(&case);
    case.declare_chart("", "");
    case.away.until_exists("Deployment/app");
    case.declare_chart("", ELSEWHERE);
    running_job(&case.away, "wipe");
    case.declare_chart("hooks: Skip", ELSEWHERE);
    case.away.until_gone("Deployment/app");
}

#[test]
fn a_manifest_that_comes_back_waits_for_the_delete_hook_that_has_started() {
    let case = Case::new();
    with_delete_hook(&case);
    case.declare_chart("", "");
    case.away.until_exists("Deployment/app");
    case.declare_chart("", ELSEWHERE);
    running_job(&case.away, "wipe");
    case.declare_chart("", "");
    case.expect("web", "Progressing", "a delete hook that has already started");
    end_job(&case.away, "wipe", true);
    case.expect("web", "Progressing", "Deployment");
    case.expect_repair();
}

#[test]
fn delete_hooks_do_not_run_against_a_release_that_was_never_taken_over() {
    let case = Case::new();
    let chart = web("1.0.0")
        .file("templates/check.yaml", hook(job("check", "a"), "pre-upgrade", 0, ""))
        .file("templates/wipe.yaml", hook(job("wipe", "a"), "pre-delete", 0, ""));
    run(AWAY.tool("helm").args(["install", "web", "-n", &case.name]).arg(chart.package()), "").success();
    case.store_chart(&chart);
    case.declare_chart("", json!({"manifests": [config_map("own", "")], "deletionTimeout": "10s"}));
    running_job(&case.away, "check");
    case.remove("web");
    assert_eq!([case.away.try_get("Job/wipe"), case.away.try_get("ConfigMap/own")], [None, None]);
    assert_eq!(case.value("main"), "default");
}

#[test]
fn a_release_stays_for_a_renamed_manifest_that_cannot_be_rendered_yet() {
    let case = Case::with_full_grace();
    with_delete_hook(&case);
    case.declare_chart("", "");
    let uid = case.away.until_exists("Deployment/app")["metadata"]["uid"].take();
    let gate = "waitFor: [{apiVersion: v1, kind: ConfigMap, name: gate}]";
    case.home.apply(case.chart_manifest("releaseName: web", gate).with("metadata: {name: renamed}"));
    case.expect("renamed", "WaitingForObject", "gate");
    case.remove("web");
    assert_eq!(case.away.uid("Deployment/app"), uid);
    assert!(case.away.try_get("Job/wipe").is_none());
}

#[test]
fn a_renamed_manifest_with_other_values_upgrades_the_release() {
    let case = Case::with_full_grace();
    case.store_chart(
        &web("1.0.0").file("templates/hook.yaml", hook(config_map("upgraded", ""), "pre-upgrade", 0, "")),
    );
    case.declare_chart("", "");
    case.expect("web", "Ready", "");
    case.home.apply(
        case.chart_manifest("{releaseName: web, values: {other: a}}", "").with("metadata: {name: renamed}"),
    );
    case.expect("renamed", "Ready", "");
    case.away.get("ConfigMap/upgraded");
}

#[test]
fn a_chart_that_is_taken_out_of_its_manifest_is_pruned_without_hooks() {
    let case = Case::new();
    with_delete_hook(&case);
    case.declare_chart("", "");
    case.away.until_exists("Deployment/app");
    case.deliver("web", &[config_map("other", "")], "");
    assert_eq!([case.away.try_get("Deployment/app"), case.away.try_get("Job/wipe")], [None, None]);
    case.expect_stored("render", 0);
}
