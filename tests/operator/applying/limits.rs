//! Input past a limit is refused before anything is applied, and input within one works.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use crate::support::*;

fn gzipped(text: &str) -> String {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    base64(encoder.finish().unwrap())
}

#[test]
fn many_gzipped_keys_whose_sum_passes_the_limit_are_refused() {
    let case = Case::new();
    let key = gzipped(&config_map("a", &"x".repeat(1 << 20)).to_string());
    let keys: Value = (0..400).map(|number| (format!("part-{number:03}"), key.clone())).collect();
    case.home.apply(object("v1", "ConfigMap", "source").with(json!({"binaryData": keys})));
    case.declare("m", &[], "manifestsFrom: [{configMapRef: {name: source}}]");
    case.expect("m", "InvalidManifest", "key part-031: the manifest is larger than 32 MiB");
    assert_eq!(case.writes(""), 0);
}

#[test]
fn sources_are_read_only_until_they_pass_their_limit() {
    let case = Case::new();
    let names: Vec<_> = (0..55).map(|number| format!("source-{number}")).collect();
    for name in &names {
        case.home.apply(config_map(name, &"#".repeat(1_000_000)));
    }
    let sources: Vec<_> = names.iter().map(|name| json!({"configMapRef": {"name": name}})).collect();
    case.declare("m", &[config_map("a", "")], json!({"manifestsFrom": sources}));
    let manifest = case.expect("m", "InvalidManifest", "larger than 48 MiB together");
    assert_eq!(manifest["status"]["sources"].as_array().unwrap().len(), 51);
    assert_eq!(case.writes(""), 0);
}

#[test]
fn an_inventory_that_would_outgrow_its_delivery_is_refused_before_any_apply() {
    let case = Case::new();
    // Each of these letters takes six bytes in the inventory.
    let role =
        |number| object("rbac.authorization.k8s.io/v1", "Role", &format!("{}{number}", "é".repeat(100)));
    case.declare("m", &(0..2500).map(role).collect::<Vec<_>>(), "");
    case.expect("m", "InvalidManifest", "too large for the status of a Delivery");
    assert_eq!(case.writes(""), 0);
    case.remove("m");
}

#[test]
fn a_list_that_is_too_large_for_one_answer_is_read_in_smaller_pages() {
    let mut case = Case::new();
    let large = |number| config_map(&format!("large-{number}"), "<< var.key >>");
    case.home.apply(config_map("values", &"x".repeat(800_000)));
    case.deliver(
        "m",
        &(0..12).map(large).collect::<Vec<_>>(),
        "variablesFrom: [{configMapRef: {name: values}}]",
    );
    case.operator.restart();
    let is_ours = |request: &Request, words| request.uri.contains(&case.name) && request.uri.contains(words);
    until("it lists ten at a time", || {
        require(AWAY.requests().iter().any(|request| is_ours(request, "limit=10&")), "it does not")
    });
    case.away.patch("ConfigMap/large-3", "data: {key: drifted}");
    case.away.until("ConfigMap/large-3", |live| text(&live["data"]["key"]).len() == 800_000);
    assert!(condition(&case.home.get("ClusterTarget/prod"), "Degraded").is_null());
}

#[test]
fn a_list_of_endless_pages_or_objects_is_given_up() {
    let (case, gateway) = (Case::bare(), Gateway::new(&AWAY));
    let mut page = 0;
    gateway.inject(move |_, path| {
        page += 1;
        let item = |number| json!({"metadata": {"name": format!("{}-{page}-{number}", "x".repeat(200))}});
        let count = if path.contains("/configmaps?") { 2000 } else { 0 };
        let list =
            json!({"metadata": {"continue": "more"}, "items": (0..count).map(item).collect::<Value>()});
        Some(http::Response::new(list.to_string())).filter(|_| path.contains("limit="))
    });
    for (name, object, words) in
        [("objects", config_map("a", ""), "too many objects"), ("pages", secret("a", &[]), "2,000 pages")]
    {
        case.home.apply(credentials(name, &gateway.url()));
        case.home.apply(target(name));
        case.deliver(name, &[object], json!({"targetRef": {"name": name}}));
        case.home.until(&format!("ClusterTarget/{name}"), |target| {
            text(&condition(target, "Degraded")["message"]).contains(words)
        });
    }
}
