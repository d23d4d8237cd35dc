//! `dependsOn` a manifest with a rollout. That manifest is `m`.

use crate::support::{rollouts::*, *};

fn edit_app(fleet: &Fleet, value: &str, spec: &Value) {
    let spec = json!({"targetRef": null, "targetSelector": {}, "dependsOn": [{"name": "m"}]}).with(spec);
    fleet.declare("app", &[config_map("app-<< target.name >>", value)], spec);
}

fn with_app(app_spec: &Value) -> Fleet {
    let fleet = Fleet::with(&["p1", "s1"], "1", &manual());
    edit_app(&fleet, "1", app_spec);
    fleet.expect("app", "Ready", "");
    fleet
}

fn app_values(fleet: &Fleet) -> [String; 2] {
    ["app-p1", "app-s1"].map(|name| fleet.value(name))
}

#[test]
fn a_manifest_that_is_older_than_the_rollout_of_its_dependency_needs_no_revision_of_it() {
    let mut fleet = Fleet::with(&["p1", "s1"], "1", &json!({}));
    edit_app(&fleet, "1", &json!({}));
    fleet.expect("app", "Ready", "");
    fleet.set_reachable("p1", false);
    fleet.edit("bad", manual());
    fleet.expect("m", "Halted", "");
    fleet.join("p2");
    fleet.away.until_exists("ConfigMap/app-p2");
}

#[test]
fn a_new_cluster_gets_both_manifests_while_a_change_to_the_dependency_is_halted_or_awaits_approval() {
    let mut fleet = with_app(&json!({}));
    for (value, reason, newcomer) in [("bad", "Halted", "p2"), ("2", "AwaitingApproval", "p3")] {
        fleet.edit(value, manual());
        fleet.expect("m", reason, "");
        fleet.case.operator.restart();
        fleet.join(newcomer);
        fleet.away.until_exists(&format!("ConfigMap/app-{newcomer}"));
        fleet.expect("app", "Ready", "");
        assert_eq!(fleet.value(newcomer), "1");
    }
}

#[test]
fn a_change_that_came_with_one_that_is_rolled_back_halts_until_either_manifest_is_edited() {
    for (app_spec, edits_app) in [(json!({}), true), (stages("", "", "onFailure: Rollback"), false)] {
        let mut fleet = with_app(&app_spec);
        // Either may come first.
        let edits: [&dyn Fn(); 2] = [&|| edit_app(&fleet, "2", &app_spec), &|| {
            fleet.edit("bad", manual().with("rollout: {onFailure: Rollback}"));
        }];
        [edits_app, !edits_app].map(usize::from).iter().for_each(|index| edits[*index]());
        fleet.expect("m", "RolledBack", "");
        fleet.expect(
            "app",
            "Halted",
            "ManagedManifest m: its revision 2, which this revision needs, was rolled back",
        );
        fleet.case.operator.restart();
        fleet.outlast_a_prune();
        fleet.expect("app", "Halted", "edit either manifest");
        assert_eq!(app_values(&fleet), ["1", "1"]);

        let value = if edits_app {
            edit_app(&fleet, "3", &app_spec);
            "3"
        } else {
            fleet.edit("2", stages("", "", ""));
            "2"
        };
        fleet.expect("app", "Ready", "");
        assert_eq!(app_values(&fleet), [value, value]);
    }
}

#[test]
fn the_wait_for_a_dependencys_approval_does_not_count_towards_the_timeout() {
    let app_spec = stages("", "", "{timeout: 4s, onFailure: Rollback}");
    let fleet = with_app(&stages("", "", ""));
    fleet.edit("2", manual());
    edit_app(&fleet, "2", &app_spec);
    let words = "ManagedManifest m awaits approval for stage production: its newest revision has not reached this target";
    fleet.expect("app", "WaitingForDependency", &format!("target p1: {words}"));
    fleet.outlast_a_prune();
    fleet.expect("app", "WaitingForDependency", words);
    assert_eq!(app_values(&fleet), ["1", "2"]);
    fleet.rollout("approve m");
    fleet.expect("app", "Ready", "");
    assert_eq!(app_values(&fleet), ["2", "2"]);
}

#[test]
fn status_names_a_halted_dependency_and_does_not_advise_waiting() {
    let app_spec = stages("", "", "");
    let fleet = Fleet::with(&["p1", "s1"], "1", &manual());
    fleet.edit("bad", manual());
    edit_app(&fleet, "1", &app_spec);
    fleet.expect("app", "WaitingForDependency", "ManagedManifest m is halted: ConfigMap");
    for command in ["status app", "rollout status app"] {
        let shown = whenready(&fleet, command, "").success();
        assert!(
            shown.contains("m is halted") && !shown.contains("Wait.") && !shown.contains("Wait "),
            "{shown}"
        );
    }
}
