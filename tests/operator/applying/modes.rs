//! Objects that somebody else installs: `whenready.dev/mode`.

use crate::support::*;

fn in_mode(object: Value, mode: &str) -> Value {
    annotated(object, "mode", mode)
}

fn absent(name: &str) -> Value {
    in_mode(object("v1", "ConfigMap", name), "Absent")
}

fn theirs(name: &str) -> Value {
    object("v1", "ConfigMap", name).with("data: {key: theirs, other: theirs}")
}

/// Counts the operator's reads of one ConfigMap, to show that it does not poll.
fn reads(case: &Case, name: &str) -> usize {
    let path = format!("/namespaces/{}/configmaps/{name}", case.name);
    let is_read = |request: &&Request| {
        request.user == "operator" && !request.is_write() && request.uri.ends_with(&path)
    };
    AWAY.requests().iter().filter(is_read).count()
}

#[test]
fn a_patch_waits_for_its_object_by_watch_follows_its_recreation_and_never_creates_or_deletes_it() {
    let mut case = Case::new();
    let (patch, spec) =
        ([in_mode(config_map("a", "ours"), "Patch")], "{adoptionPolicy: TakeOver, driftPolicy: Ignore}");
    diff(&case, &[case.manifest("m", &patch, spec)], 1, &["pending: ConfigMap NS/a: not found"]);
    case.declare("m", &patch, spec);
    case.expect("m", "WaitingForObject", "does not create objects");
    case.operator.restart();
    (0..3).for_each(|_| case.outlast_a_prune());
    assert_eq!((case.writes("configmaps/a"), reads(&case, "a")), (0, 1), "only diff has read it");

    for _ in 0..2 {
        case.away.apply(theirs("a"));
        let patched = case.away.until("ConfigMap/a", |live| live["data"]["key"] == "ours");
        assert_eq!((&patched["data"]["other"], origin(&patched)), (&json!("theirs"), "adopted"));
        case.expect("m", "Ready", "");
        case.away.delete("ConfigMap/a");
        case.expect("m", "WaitingForObject", "");
    }
    case.operator.kill();
    let uid = case.away.apply(theirs("a"))["metadata"]["uid"].take();
    case.operator.restart();
    case.expect("m", "Ready", "");
    case.remove("m");
    case.expect_event("Normal", "Kept", "only patched");
    assert_eq!((json!(case.away.uid("ConfigMap/a")), case.value("a")), (uid, "ours".to_owned()));
}

#[test]
fn a_patch_does_not_keep_another_manifest_from_pruning_and_does_not_prune_in_its_place() {
    let case = Case::new();
    let patch = |name| in_mode(object("v1", "ConfigMap", name).with("data: {extra: x}"), "Patch");
    case.declare("patcher", &[patch("a"), patch("b")], "");
    case.deliver("owner", &[config_map("a", "1"), config_map("b", "1")], "");
    case.expect("patcher", "Ready", "");
    case.deliver("owner", &[config_map("b", "1")], "");
    assert!(case.away.try_get("ConfigMap/a").is_none());
    case.remove("patcher");
    assert_eq!(origin(&case.away.get("ConfigMap/b")), "created");
}

#[test]
fn an_object_that_is_only_created_is_never_updated_and_is_pruned_only_if_it_is_ours() {
    let mut case = Case::new();
    let objects = |value| ["ours", "existing"].map(|name| in_mode(config_map(name, value), "CreateOnly"));
    let existing = case.away.apply(theirs("existing"));
    case.deliver("m", &objects("1"), "adoptionPolicy: TakeOver");
    // A controller that replaces the whole object drops our label too.
    let replacement = theirs("ours").with(json!({"metadata": {"uid": case.away.uid("ConfigMap/ours")}}));
    case.away.request("PUT", &case.away.path("ConfigMap/ours"), &replacement).unwrap();
    diff(&case, &[case.manifest("m", &objects("2"), "")], 0, &[]);
    case.deliver("m", &objects("2"), "");
    case.home.patch("ManagedManifest/m", "metadata: {annotations: {whenready.dev/reconcile: now}}");
    case.operator.restart();
    case.outlast_a_prune();
    assert_eq!(case.value("ours"), "theirs");

    case.away.delete("ConfigMap/ours");
    case.away.until("ConfigMap/ours", |live| live["data"]["key"] == "2");
    case.remove("m");
    assert_eq!(case.away.list("ConfigMap"), [existing.with("{apiVersion: null, kind: null}")]);
}

#[test]
fn an_absent_object_is_deleted_now_and_whenever_it_returns_until_it_leaves_the_manifest() {
    let mut case = Case::new();
    case.away.apply(theirs("a"));
    let objects = [absent("a"), absent("never"), in_mode(case.custom_object("Widget", "a"), "Absent")];
    let output = diff(&case, &[case.manifest("m", &objects, "")], 1, &["prune ConfigMap NS/a"]);
    assert!(output.contains("1 to prune, 0 pending"), "{output}");
    case.deliver("m", &objects, "driftPolicy: Ignore");
    assert!(case.away.list("ConfigMap").is_empty());
    case.expect_event("Normal", "Pruned", "ConfigMap");

    case.away.apply(theirs("a").with("metadata: {finalizers: [example.test/hold]}"));
    case.expect("m", "Progressing", "waiting for the object's deletion to finish");
    case.away.patch("ConfigMap/a", "metadata: {finalizers: null}");
    case.operator.kill();
    case.away.apply(theirs("a"));
    let kind = case.define("Widget", false);
    case.away.apply(case.custom_object("Widget", "a"));
    case.operator.restart();
    ["ConfigMap/a", &format!("{kind}/a")].iter().for_each(|object| case.away.until_gone(object));

    case.deliver("m", &[], "");
    case.away.apply(theirs("a"));
    case.outlast_a_prune();
    case.remove("m");
    assert_eq!(case.value("a"), "theirs");
}

#[test]
fn an_absent_object_that_another_manifest_wants_is_a_conflict_and_stays() {
    let case = Case::new();
    let uid = case.away.apply(theirs("a"))["metadata"]["uid"].take();
    case.declare("remover", &[absent("a")], "");
    // It has not applied the object, and wants it all the same.
    case.declare(
        "other",
        &[config_map("a", "1")],
        "waitFor: [{apiVersion: v1, kind: ConfigMap, name: gate}]",
    );
    case.expect("remover", "Conflict", &format!("ManagedManifest {}/other includes it", case.name));
    case.deliver("other", &[config_map("a", "1")], "conflictPolicy: Force");
    case.outlast_a_prune();
    assert_eq!(case.away.uid("ConfigMap/a"), uid);
    case.declare("other", &[absent("a")], "");
    ["other", "remover"].iter().for_each(|name| drop(case.expect(name, "Ready", "")));
    assert!(case.away.try_get("ConfigMap/a").is_none());
}

#[test]
fn deletions_slow_down_when_a_controller_keeps_bringing_the_object_back() {
    let case = Case::new();
    case.deliver("m", &[absent("a")], "");
    until("the manifest says so", || {
        case.away.try_apply(theirs("a")).ok();
        let manifest = case.home.get("ManagedManifest/m");
        require(has_reason(&manifest, "Drifted"), &manifest["status"])
    });
    case.away.until_gone("ConfigMap/a");
    case.expect("m", "Ready", "");
}

#[test]
fn a_mistaken_mode_is_named_and_nothing_is_deleted() {
    let case = Case::new();
    let namespace = in_mode(object("v1", "Namespace", &case.name), "Absent");
    for (object, words) in [
        (in_mode(config_map("a", ""), "patch"), "must be Patch, CreateOnly or Absent"),
        (
            annotated(absent("a"), "deletion-policy", "Orphan"),
            "also an annotation that prevents its deletion",
        ),
        (namespace, "also needs the annotation whenready.dev/deletion-policy: Delete"),
    ] {
        let manifest = case.manifest("m", &[object], "");
        let output = whenready(&case, "validate -f -", &manifest);
        assert!(output.code == 1 && output.stdout.contains(words), "{output:?}");
        case.home.apply(manifest);
        case.expect("m", "InvalidManifest", words);
    }
    let claim =
        annotated(in_mode(object("v1", "PersistentVolumeClaim", "a"), "Absent"), "deletion-policy", "Delete");
    case.deliver("m", &[claim], "");
}

#[test]
fn an_absent_namespace_or_crd_stays_while_another_manifest_has_objects_in_it() {
    let case = Case::new();
    let namespace = case.away.create_namespace(&format!("{}-b", case.name)).namespace;
    let kind = case.define("Widget", false);
    let inside = config_map("a", "1").with(json!({"metadata": {"namespace": namespace}}));
    case.deliver("user", &[inside, case.custom_object("Widget", "a")], "");
    let containers = [object("v1", "Namespace", &namespace), definition(&case.group(), "Widget", false)];
    for (name, container) in ["namespace", "crd"].into_iter().zip(containers) {
        let objects = [annotated(in_mode(container, "Absent"), "deletion-policy", "Delete")];
        diff(
            &case,
            &[case.manifest(name, &objects, "")],
            2,
            &["would delete objects of ManagedManifest NS/user"],
        );
        case.declare(name, &objects, "");
    }
    ["namespace", "crd"]
        .iter()
        .for_each(|name| drop(case.expect(name, "Conflict", "would delete objects of")));
    case.away.get(&format!("{kind}/a"));
    let is_deleting = |namespace: &Value| !namespace["metadata"]["deletionTimestamp"].is_null();
    assert!(!is_deleting(&case.away.get(&format!("Namespace/{namespace}"))));

    case.remove("user");
    case.expect("crd", "Ready", "");
    until("the namespace is deleted", || {
        require(
            case.away.try_get(&format!("Namespace/{namespace}")).as_ref().is_none_or(is_deleting),
            "it is not",
        )
    });
}

#[test]
fn a_mistyped_built_in_kind_is_not_taken_for_absent_and_a_variable_cannot_add_a_mode() {
    let case = Case::new();
    case.declare("typo", &[in_mode(object("apps/v1", "Daemonset", "a"), "Absent")], "");
    case.expect("typo", "WaitingForKind", "Daemonset");

    case.away.apply(theirs("a"));
    let templated = config_map("a", "1").with("metadata: {annotations: '<< var.extra | yaml >>'}");
    case.declare("m", &[templated], "variables: {extra: '{whenready.dev/mode: Absent}'}");
    case.expect("m", "InvalidManifest", "a variable cannot add an annotation");
    assert_eq!(case.value("a"), "theirs");
}

#[test]
fn a_namespace_that_is_only_created_stays_once_the_manifest_no_longer_asks_to_delete_it() {
    let case = Case::new();
    let name = format!("{}-b", case.name);
    let namespace = in_mode(object("v1", "Namespace", &name), "CreateOnly");
    case.deliver("m", &[annotated(namespace.clone(), "deletion-policy", "Delete")], "");
    case.deliver("m", &[namespace], "");
    case.remove("m");
    case.expect_event("Normal", "Kept", "holds data");
    assert!(case.away.get(&format!("Namespace/{name}"))["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn a_patch_does_not_make_an_orphaned_object_deletable_again() {
    let case = Case::new();
    case.deliver("owner", &[config_map("a", "1")], "deletionPolicy: Orphan");
    case.deliver("patcher", &[in_mode(object("v1", "ConfigMap", "a").with("data: {extra: x}"), "Patch")], "");
    case.remove("owner");
    case.away.until("ConfigMap/a", |live| origin(live) == "adopted");
    case.deliver("later", &[config_map("a", "1")], "");
    case.remove("later");
    assert_eq!(case.value("a"), "1");
}
