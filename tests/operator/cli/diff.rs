//! `whenready diff`

use crate::support::*;

#[test]
fn it_shows_what_would_be_created_changed_and_pruned_and_does_none_of_it() {
    let case = Case::new();
    case.away.apply(config_map("theirs", ""));
    let before = [
        config_map("same", "1"),
        config_map("edited", "1"),
        config_map("dropped", "1"),
        config_map("theirs", ""),
        config_map("moved", ""),
    ];
    case.deliver("m", &before, "");
    assert_eq!(diff(&case, &[case.manifest("m", &before, "")], 0, &[]), "");

    let (live, after) = (
        case.away.list("ConfigMap"),
        [config_map("same", "1"), config_map("edited", "<< var.a >>"), config_map("new", "1")],
    );
    let proposal =
        [case.manifest("m", &after, "variables: {a: two}"), case.manifest("heir", &before[4..], "")];
    let shown = diff(
        &case,
        &proposal,
        1,
        &[
            "manifest m, target prod: change ConfigMap NS/edited",
            "\n+  key: two\n",
            "create ConfigMap NS/new",
            "prune ConfigMap NS/dropped",
            "keep ConfigMap NS/theirs but stop managing it, because it existed before",
            "keep ConfigMap NS/moved but stop managing it, because the manifest heir takes it over",
            "1 to create, 3 to change, 1 to prune",
        ],
    );
    assert!(!shown.contains("/same"));
    assert_eq!(case.away.list("ConfigMap"), live);
}

#[test]
fn what_does_not_exist_yet_is_pending_and_a_refusal_is_an_error() {
    let case = Case::new();
    case.deliver("m", &[config_map("a", "1")], "");
    let elsewhere = config_map("b", "").with("metadata: {namespace: not-yet}");
    diff(
        &case,
        &[case.manifest("n", &[case.custom_object("Widget", "a"), elsewhere], "")],
        1,
        &["pending: Widget a", "pending: ConfigMap not-yet/b"],
    );
    let moved = case.manifest("m", &[config_map("a", "1")], "targetRef: {name: later}");
    diff(
        &case,
        &[target("later"), moved],
        1,
        &["target later: pending: Secret later not found", "target prod: prune ConfigMap NS/a"],
    );
    diff(&case, &[case.manifest("n", &[invalid("a")], "")], 2, &["error: ConfigMap NS/a", "not a key"]);
    diff(&case, &[case.manifest("c", &[], "dependsOn: [{name: c}]")], 2, &["a cycle: c → c"]);
    diff(&case, &[config_map("a", "")], 2, &[]);
    diff(&case, &[case.manifest("m", &[config_map("a", "1")], "prun: false")], 2, &[]);
}

#[test]
fn secret_values_are_masked_wherever_they_come_from() {
    let case = Case::new();
    case.home.apply(secret("hidden", &[("a", "hunter1")]));
    let manifest = |value: &str| {
        let objects =
            [secret("s", &[("changed", value), ("same", "hunter3")]), config_map("c", "<< var.a >>")];
        case.manifest("m", &objects, "variablesFrom: [{secretRef: {name: hidden}}]")
    };
    case.home.apply(manifest("hunter4"));
    case.expect("m", "Ready", "");
    diff(&case, &[manifest("hunter4")], 0, &[]);
    let shown = diff(
        &case,
        &[manifest("hunter5"), secret("hidden", &[("a", "hunter2")])],
        1,
        &["change Secret", "change ConfigMap", "*** (before)", "*** (after)"],
    );
    let sharer = case.manifest("other", &[object("v1", "ConfigMap", "c").with("data: {other: plain}")], "");
    let shown = shown + &diff(&case, &[sharer], 1, &["change ConfigMap"]);
    assert!(!shown.contains("hunter") && !shown.contains(&base64("hunter")), "{shown}");
}

#[test]
fn an_object_that_moves_to_a_new_suspended_manifest_is_not_shown_as_pruned() {
    let case = Case::new();
    case.deliver("old", &[config_map("a", "1")], "");
    let moved =
        [case.manifest("old", &[], ""), case.manifest("new", &[config_map("a", "1")], "suspend: true")];
    diff(&case, &moved, 1, &["the manifest new takes it over", "0 to prune"]);
}
