//! `spec.patches` edits objects from any source.

use crate::{chart_support::*, support::*};

#[test]
fn patches_edit_inline_objects_chart_objects_and_hooks_without_another_render() {
    let case = Case::new();
    case.store_chart(
        &web("1.0.0").file("templates/hook.yaml", hook(config_map("hook", "a"), "pre-install", 0, "")),
    );
    let declare = |patches: Value| {
        let inline = config_map("inline", "a").with("data: {dropped: a}");
        case.declare_chart("", json!({"manifests": [inline], "patches": patches}));
    };
    let for_all = json!({"target": {"kind": "ConfigMap"}, "patch": [{"op": "replace", "path": "/data/key", "value": "<< target.name >>"}]});
    declare(json!([for_all, {"target": {"name": "inline", "group": ""}, "patch": "data:\n  dropped: null"}]));
    case.expect("web", "Ready", "");
    for name in ["main", "hook", "inline"] {
        assert_eq!(case.away.get(&format!("ConfigMap/{name}"))["data"], json!({"key": "prod"}), "{name}");
    }
    declare(json!([{"target": {"name": "main"}, "patch": {"data": {"key": "merged"}}}]));
    case.expect("web", "Ready", "");
    assert_eq!((case.value("main"), case.renders()), ("merged".to_owned(), 1));
    declare(json!([{"target": {"name": "mian"}, "patch": {}}]));
    case.expect("web", "InvalidManifest", "spec.patches[0]: its target matches no object");
}

#[test]
fn a_bad_patch_is_named_and_nothing_is_applied() {
    let case = Case::new();
    case.home.apply(secret("values", &[("token", "hunter2")]));
    let doubling = (0..40).map(|n| json!({"op": "copy", "from": "/data", "path": format!("/data/{n}")}));
    for (target, patch, words) in [
        ("other", json!({}), "its target matches no object"),
        ("a", json!("a: [b"), "line 1: invalid YAML"),
        ("a", json!([{"op": "rename"}]), "a list of JSON Patch operations"),
        ("a", json!([{"op": "remove", "path": "/<< var.token >>"}]), "operation 0 fails on ConfigMap a"),
        (
            "a",
            json!({"metadata": {"name": "<< var.token >>"}}),
            "cannot change an object's type, name or namespace",
        ),
        ("a", doubling.collect(), "larger than the 3 MiB"),
    ] {
        let spec = json!({"patches": [{"target": {"name": target}, "patch": patch}], "variablesFrom": [{"secretRef": {"name": "values"}}]});
        case.declare("m", &[config_map("a", "")], spec);
        case.expect("m", "InvalidManifest", words);
    }
    assert!(case.away.list("ConfigMap").is_empty() && !case.all_output().contains("hunter"));
}
