//! A null in a chart's values or in a patch removes something, however the manifest is sent.

use crate::support::{charts::*, *};

fn start() -> Case {
    let case = Case::new();
    let main = config_map_template("main", r#"{{ keys .Values.limits | sortAlpha | join " " }}"#);
    let chart =
        web("1.0.0").file("values.yaml", "limits: {cpu: 1, memory: 1}").file("templates/main.yaml", main);
    case.store_chart(&chart);
    case
}

#[test]
fn a_null_that_kubectl_apply_drops_is_honoured() {
    let case = start();
    let apply = |limits: &str, patch: &str| {
        let mut manifest =
            case.chart_manifest("", json!({"manifests": [config_map("inline", "").with("data: {more: a}")]}));
        manifest["spec"]["helm"]["values"] = json!({"limits": documents(limits)[0]});
        manifest["spec"]["patches"] =
            json!([{"target": {"name": "inline"}, "patch": {"data": documents(patch)[0]}}]);
        run(HOME.server.tool("kubectl").args(["apply", "-n", &case.name, "-f-"]), manifest.to_string())
            .success();
        whenready(&case, "wait -f -", &manifest).success();
        assert_eq!(whenready(&case, "diff -f -", &manifest).success(), "");
        (case.value("main"), case.away.get("ConfigMap/inline")["data"].as_object().unwrap().len())
    };
    assert_eq!(apply("cpu: null", "more: null"), ("memory".to_owned(), 1));
    // These edits change only kubectl's annotation.
    assert_eq!(apply("memory: null", "more: null"), ("cpu".to_owned(), 1));
    assert_eq!(apply("{}", "{}"), ("cpu memory".to_owned(), 2));
    assert_eq!(apply("cpu: 2", "more: b"), ("cpu memory".to_owned(), 2));
    assert_eq!(apply("cpu: null", "more: null"), ("memory".to_owned(), 1));
}

#[test]
fn values_can_be_yaml_text() {
    let case = start();
    for text in
        ["limits:\n  cpu: null\n  << target.name >>: 1\n", "\u{feff}limits:\r\n  cpu: ~\r\n  prod: 1\r\n"]
    {
        case.declare_chart(json!({"values": text}), "");
        case.expect("web", "Ready", "");
        assert_eq!(case.value("main"), "memory prod");
    }
    for (values, reason, words) in [
        (json!(""), "WaitingForSource", "spec.helm.values: it is empty"),
        (json!("a: [b"), "InvalidManifest", "spec.helm.values, document 1, line"),
        (json!("text"), "InvalidManifest", "values must be a map"),
        (json!(["a"]), "InvalidManifest", "spec.helm.values: values must be a map"),
    ] {
        case.declare_chart(json!({"values": values}), "");
        case.expect("web", reason, words);
    }
}
