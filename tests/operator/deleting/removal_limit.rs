//! `removalLimit` holds a change that would delete too much.

use crate::support::{charts::*, rollouts::*, *};

fn maps(names: &str) -> Vec<Value> {
    names.chars().map(|name| config_map(&name.to_string(), "1")).collect()
}

fn present(case: &Case) -> String {
    case.away.list("ConfigMap").iter().map(|map| text(&map["metadata"]["name"])).collect()
}

fn approve(case: &Case, name: &str) -> String {
    whenready(case, &format!("rollout approve {name}"), "").success()
}

const TYPO: &str = "targetSelector: {matchLabels: {teir: production}}";

fn numbered(count: usize) -> Vec<Value> {
    (0..count).map(|number| config_map(&format!("n{number}"), "1")).collect()
}

/// Edits one ConfigMap and deletes it, and sees both being repaired.
#[track_caller]
fn expect_repairs(case: &Case, name: &str) {
    let name = format!("ConfigMap/{name}");
    let data = case.away.get(&name)["data"].take();
    case.away.patch(&name, "data: {key: edited}");
    case.away.until(&name, |live| live["data"] == data);
    case.away.delete(&name);
    case.away.until(&name, |live| live["data"] == data);
}

#[test]
fn by_default_a_typo_in_a_target_ref_a_selector_or_a_label_is_held_and_repaired() {
    let mut case = Case::new();
    let label = |case: &Case, tier: &str| {
        case.home.patch("ClusterTarget/prod", json!({"metadata": {"labels": {"tier": tier}}}))
    };
    let declare = |case: &Case, selection: &str| {
        let manifest = case.manifest("m", &[config_map("a", "<< target.labels.tier >>")], "targetRef: null");
        case.home.apply(manifest.with(format!("spec: {selection}")));
    };
    let selector = "{targetSelector: {matchLabels: {tier: production}}}";
    label(&case, "production");
    declare(&case, selector);
    case.expect("m", "Ready", "");
    let message = format!(
        "would remove the objects from 1 target, and removalLimit.targets is 0: prod; to allow this, run \
         `whenready rollout approve m -n {}`; to lift the limit, set spec.removalLimit.targets to 100%",
        case.name
    );
    for (selection, tier) in [
        ("{targetRef: {name: prdo}}", "production"),
        (&format!("{{{TYPO}}}"), "production"),
        (selector, "prodcution"),
    ] {
        declare(&case, selection);
        label(&case, tier);
        case.expect("m", "RemovalHeld", &message);
        expect_repairs(&case, "a");
        case.operator.restart();
        expect_repairs(&case, "a");
    }
    case.outlast_a_prune();
    assert_eq!(case.value("a"), "production");
    approve(&case, "m");
    case.away.until_gone("ConfigMap/a");
}

#[test]
fn by_default_a_source_that_was_cut_short_is_held_and_its_objects_are_repaired() {
    let mut case = Case::new();
    let store = |case: &Case, count| case.home.apply(config_map("source", &stream(&numbered(count))));
    store(&case, 40);
    case.deliver("m", &[], "manifestsFrom: [{configMapRef: {name: source}}]");
    store(&case, 3);
    case.expect(
        "m",
        "RemovalHeld",
        "would delete 37 of 40 objects, and by default removalLimit allows 20: ConfigMap",
    );
    case.expect(
        "m",
        "RemovalHeld",
        "to lift the limit, set spec.removalLimit to {objects: 100%, targets: 0}",
    );
    expect_repairs(&case, "n39");

    // A second edit, and one that cannot be read, hold objects of two earlier revisions.
    case.operator.kill();
    store(&case, 2);
    case.away.delete("ConfigMap/n38");
    case.operator.restart();
    case.away.until_exists("ConfigMap/n38");
    case.expect("m", "RemovalHeld", "38 of 40");
    case.home.apply(config_map("source", "a: [b"));
    case.expect("m", "InvalidManifest", "");
    case.operator.restart();
    ["n0", "n2", "n39"].into_iter().for_each(|name| expect_repairs(&case, name));

    store(&case, 2);
    case.expect("m", "RemovalHeld", "38 of 40");
    approve(&case, "m");
    case.expect("m", "Ready", "");
    assert_eq!(present(&case), "n0n1");
    case.expect_stored("revision", 1);
}

#[test]
fn by_default_half_of_the_objects_or_ten_may_go_and_deleting_the_manifest_is_never_held() {
    let case = Case::new();
    case.deliver("m", &numbered(24), "");
    case.deliver("m", &numbered(12), "");
    case.declare("m", &numbered(1), "");
    case.expect("m", "RemovalHeld", "11 of 12");
    // A repair must not let the others slip under the limit.
    (0..3).for_each(|_| expect_repairs(&case, "n5"));
    case.outlast_a_prune();
    case.expect("m", "RemovalHeld", "11 of 12");
    case.deliver("m", &numbered(2), "");
    case.deliver("m", &numbered(24), "");
    case.remove("m");
    assert_eq!(present(&case), "");
}

#[test]
fn a_deletion_does_not_wait_for_a_dependent_whose_removal_is_held() {
    let case = Case::new();
    case.deliver("base", &maps("a"), "deletionTimeout: 1h");
    case.deliver("app", &maps("b"), "dependsOn: [{name: base}]");
    case.declare("app", &maps("b"), "{dependsOn: [{name: base}], targetRef: {name: typo}}");
    case.expect("app", "RemovalHeld", "");
    case.remove("base");
    assert_eq!(present(&case), "b");
}

#[test]
fn objects_that_are_already_gone_do_not_count() {
    let case = Case::new();
    let spec = "driftPolicy: Ignore";
    case.deliver("m", &numbered(14), spec);
    (0..3).for_each(|number| case.away.delete(&format!("ConfigMap/n{number}")));
    case.declare("m", &[], spec);
    case.expect("m", "RemovalHeld", "would delete 11 of 11 objects");
    case.away.delete("ConfigMap/n3");
    case.expect("m", "Ready", "");
    assert_eq!(present(&case), "");
}

#[test]
fn copies_in_namespaces_that_are_deleted_do_not_count() {
    let case = Case::new();
    let namespaces: Vec<_> = (0..12).map(|number| format!("{}-{number}", case.name)).collect();
    let labels = json!({"copies": case.name});
    for name in &namespaces {
        case.away.apply(object("v1", "Namespace", name).with(json!({"metadata": {"labels": labels}})));
    }
    case.home.apply(config_map("shared", "1"));
    let copy = json!({"configMapRef": {"name": "shared"}, "namespaceSelector": {"matchLabels": labels}});
    case.deliver("m", &[], json!({"copy": [copy]}));
    case.expect("m", "Ready", "12 objects");
    case.home.patch("ManagedManifest/m", "spec: {suspend: true}");
    case.expect("m", "Suspended", "");
    namespaces.iter().for_each(|name| case.away.delete(&format!("Namespace/{name}")));
    case.home.patch("ManagedManifest/m", "spec: {suspend: false}");
    case.expect("m", "Ready", "0 objects");
}

#[test]
fn a_chart_that_is_taken_out_by_mistake_comes_back_with_its_password() {
    let (case, limit) = (Case::new(), "removalLimit: {objects: 0}");
    case.store_chart(&web("1.0.0").file("templates/password.yaml", RANDOM_PASSWORD));
    case.declare_chart("", limit);
    case.expect("web", "Ready", "");
    let first = password(&case.away);
    case.declare("web", &[], limit);
    case.expect("web", "RemovalHeld", "2 of 2");
    case.expect_repair();
    case.declare_chart("", limit);
    case.expect("web", "Ready", "");
    assert_eq!(password(&case.away), first);

    case.deliver("web", &[], "");
    assert!(case.away.list("Secret").is_empty());
}

#[test]
fn a_selector_typo_deletes_nothing_and_undoing_it_keeps_every_uid() {
    for (limit, words) in [
        (
            "{objects: 50%, targets: 1}",
            "would remove the objects from 3 targets, and removalLimit.targets is 1: p1, p2, s1",
        ),
        ("{objects: 50%}", "would delete 1 of 1 object"),
    ] {
        let spec = json!({}).with(format!("removalLimit: {limit}"));
        let mut fleet = Fleet::with(&["p1", "p2", "s1"], "1", &spec);
        let uids = fleet.uids();
        fleet.edit("1", spec.clone().with(TYPO));
        assert!(!holds(&fleet.expect("m", "RemovalHeld", words), "Stalled"));
        fleet.case.operator.restart();
        fleet.outlast_a_prune();
        fleet.expect_state("RemovalHeld", words, "1 1 1");
        fleet.edit("1", &spec);
        assert!(fleet.expect("m", "Ready", "")["status"]["departures"].is_null());
        assert_eq!(fleet.uids(), uids);

        // Deleting the manifest is deliberate.
        fleet.edit("1", spec.with(TYPO));
        fleet.expect("m", "RemovalHeld", "");
        fleet.remove("m");
        assert_eq!(fleet.values(), "- - -");
    }
}

#[test]
fn relabelled_targets_count_together_and_an_approval_lets_only_those_through() {
    let spec = json!({}).with(
        "{removalLimit: {objects: 50%, targets: 1}, targetSelector: {matchLabels: {tier: production}}}",
    );
    let mut fleet = Fleet::with(&["p1", "p2", "p3", "p4", "p5"], "1", &spec);
    fleet.relabel("p1", "none");
    fleet.expect_values("- 1 1 1 1");
    // Until its Delivery is gone, the target would count as one that still has objects.
    until("p1 has left", || require(fleet.case.home.list("Delivery").len() == 4, "it has not"));
    fleet.case.operator.restart();
    ["p2", "p3"].iter().for_each(|name| fleet.relabel(name, "none"));
    fleet.expect(
        "m",
        "RemovalHeld",
        "would remove the objects from 2 targets (deselected together with 1 more)",
    );
    fleet.relabel("p3", "production");
    fleet.outlast_a_prune();
    fleet.expect_state("RemovalHeld", "is 1: p2", "- 1 1 1 1");

    assert!(approve(&fleet, "m").contains("approved a removal that would remove the objects from 1 target"));
    fleet.expect_values("- - 1 1 1");
    ["p3", "p4"].iter().for_each(|name| fleet.relabel(name, "none"));
    fleet.outlast_a_prune();
    fleet.expect_state("RemovalHeld", "p3, p4", "- - 1 1 1");
}

#[test]
fn deletions_over_the_limit_are_held_while_additions_and_updates_go_on() {
    let (mut case, limit) = (Case::new(), "removalLimit: {objects: 50%}");
    case.deliver("m", &maps("abcdef"), limit);
    case.deliver("m", &maps("abc"), limit);
    case.deliver("m", &maps("abcd"), limit);
    let uid = case.away.uid("ConfigMap/b");

    // What the change adds does not make it look smaller.
    case.declare("m", &[maps("wxyz"), vec![config_map("a", "2")]].concat(), limit);
    let words =
        format!("would delete 3 of 4 objects, and removalLimit.objects is 50%: ConfigMap {}/b", case.name);
    case.expect("m", "RemovalHeld", &words);
    // Neither does a further removal, of one of the additions.
    case.declare("m", &[maps("wxy"), vec![config_map("a", "2")]].concat(), limit);
    case.operator.restart();
    case.outlast_a_prune();
    case.expect("m", "RemovalHeld", "would delete 4 of 4 objects");
    assert_eq!((present(&case), case.value("a")), ("abcdwxyz".to_owned(), "2".to_owned()));
    case.deliver("m", &maps("abcdwxyz"), limit);
    assert_eq!(case.away.uid("ConfigMap/b"), uid);

    case.declare("m", &maps("abc"), limit);
    case.expect("m", "RemovalHeld", "5 of 8");
    assert!(approve(&case, "m").contains("approved a removal on target prod that would delete 5"));
    until("the approval is stored", || {
        require(case.delivery("m")["status"]["heldRemoval"].is_null(), "it is held")
    });
    case.operator.restart();
    case.expect("m", "Ready", "");
    case.declare("m", &[], limit);
    case.outlast_a_prune();
    case.expect("m", "RemovalHeld", "3 of 3");
    assert_eq!(present(&case), "abc");
}

#[test]
fn a_target_that_counts_against_the_limit_on_objects_is_repaired_too() {
    let (mut case, limit) = (Case::new(), json!({"removalLimit": {"objects": 0}}));
    case.deliver("m", &maps("a"), &limit);
    case.declare("m", &maps("a"), limit.with("targetRef: {name: typo}"));
    case.expect("m", "RemovalHeld", "would delete 1 of 1 object");
    expect_repairs(&case, "a");
    case.operator.restart();
    expect_repairs(&case, "a");
    case.expect("m", "RemovalHeld", "would delete 1 of 1 object");
}

#[test]
fn objects_that_would_stay_anyway_do_not_count() {
    let (case, limit) = (Case::new(), "removalLimit: {objects: 1}");
    case.away.apply(config_map("a", "1"));
    let kept = annotated(config_map("k", ""), "deletion-policy", "Orphan");
    case.deliver("m", &[maps("abcd"), vec![kept]].concat(), limit);
    case.declare("m", &[], limit);
    case.expect("m", "RemovalHeld", "would delete 3 of 5");
    case.deliver("other", &maps("bc"), "");
    case.expect("m", "Ready", "");
    assert_eq!(present(&case), "abck");
}

#[test]
fn the_operators_default_covers_chart_values_and_a_changed_target_ref() {
    let case = Case::custom(&AWAY, |command, _| {
        command.env("WHENREADY_REMOVAL_LIMIT_OBJECTS", "0").env("WHENREADY_REMOVAL_LIMIT_TARGETS", "0%");
    })
    .connected();
    let optional = format!("{{{{ if .Values.on }}}}\n{}{{{{ end }}}}", config_map_template("optional", ""));
    let hook = hook(config_map("hook", ""), "pre-delete", 0, "");
    case.store_chart(
        &web("1.0.0").file("templates/optional.yaml", optional).file("templates/hook.yaml", hook),
    );
    case.declare_chart("values: {'on': true}", "");
    case.expect("web", "Ready", "");
    case.declare_chart("", "");
    case.expect("web", "RemovalHeld", "would delete 1 of 2 objects");
    case.declare_chart("", "{targetRef: {name: typo}}");
    case.expect("web", "RemovalHeld", "would remove the objects from 1 target");
    case.outlast_a_prune();
    assert_eq!(present(&case), "mainoptional");

    case.declare_chart("", "removalLimit: {objects: 100%}");
    case.expect("web", "Ready", "");
    assert_eq!(present(&case), "main");
}

#[test]
fn in_a_rollout_all_stages_count_and_a_held_removal_is_no_failure() {
    let spec = stages("", "", "{timeout: 8s, onFailure: Rollback}").with("removalLimit: {targets: 1}");
    let fleet = Fleet::with(&["p1", "s1"], "1", &spec);
    fleet.edit("1", spec.with(TYPO));
    fleet.expect("m", "RemovalHeld", "p1, s1");
    fleet.outlast_a_prune();
    fleet.outlast_a_prune();
    fleet.expect_state("RemovalHeld", "", "1 1");
    fleet.edit("1", stages("", "approval: Manual", "").with("removalLimit: {targets: 1}").with(TYPO));
    approve(&fleet, "m");
    fleet.expect_state("AwaitingApproval", "", "1 -");
}
