//! `spec.outputs`

use crate::support::*;

fn outputs(destination: &str, from: &str, value: &str) -> Value {
    let (kind, name) = from.split_once('/').unwrap();
    let values =
        json!([{"name": "key", "from": {"apiVersion": "v1", "kind": kind, "name": name}, "value": value}]);
    json!({"outputs": json!({"values": values}).with(destination)})
}

fn set_address(case: &Case, ip: &str) {
    case.away.patch("Service/lb/status", json!({"status": {"loadBalancer": {"ingress": [{"ip": ip}]}}}));
}

#[track_caller]
fn expect_output(case: &Case, name: &str, value: &str) {
    case.home.until(&format!("ConfigMap/{name}"), |output| output["data"] == json!({"key": value}));
}

#[test]
fn an_address_is_awaited_followed_kept_in_an_outage_used_by_another_manifest_and_goes_with_its_delivery() {
    let mut case = Case::new();
    let service = [object("v1", "Service", "lb").with("spec: {type: LoadBalancer, ports: [{port: 80}]}")];
    let spec = |name: &str| {
        outputs(
            &format!("configMapName: {name}-<< target.name >>"),
            "Service/lb",
            "self.status.loadBalancer.ingress[0].ip",
        )
    };
    case.declare(
        "dns",
        &[config_map("record", "<< var.key >>")],
        "variablesFrom: [{configMapRef: {name: lb-prod}}]",
    );
    diff(
        &case,
        &[case.manifest("m", &service, spec("lb"))],
        1,
        &["write the outputs key to ConfigMap lb-prod"],
    );
    case.declare("m", &service, spec("lb"));
    case.expect("m", "WaitingForOutput", "output key: Service");
    assert!(whenready(&case, "status", "").success().contains("check the expression in spec.outputs"));
    set_address(&case, "192.0.2.1");
    case.expect("m", "Ready", "");
    assert_eq!(case.home.get("ConfigMap/lb-prod")["data"]["key"], "192.0.2.1");
    diff(&case, &[case.manifest("m", &service, spec("lb"))], 0, &[]);
    set_address(&case, "192.0.2.2");
    case.away.until("ConfigMap/record", |record| record["data"]["key"] == "192.0.2.2");

    case.home.patch("ConfigMap/lb-prod", "data: {key: edited, extra: x}");
    expect_output(&case, "lb-prod", "192.0.2.2");
    case.home.delete("ConfigMap/lb-prod");
    expect_output(&case, "lb-prod", "192.0.2.2");
    case.proxy.set(Mode::Down);
    case.operator.restart();
    case.expect("m", "WaitingForTarget", "");
    expect_output(&case, "lb-prod", "192.0.2.2");
    set_address(&case, "192.0.2.3");
    case.proxy.set(Mode::Open);
    expect_output(&case, "lb-prod", "192.0.2.3");

    case.deliver("m", &service, spec("renamed"));
    assert!(case.home.try_get("ConfigMap/lb-prod").is_none());
    case.home.request("DELETE", &case.home.path_of(&case.delivery("m")), &Value::Null).unwrap();
    case.outlast_a_prune();
    expect_output(&case, "renamed-prod", "192.0.2.3");
    case.remove("m");
    case.home.until_gone("ConfigMap/renamed-prod");
}

#[test]
fn an_output_never_takes_over_what_somebody_else_or_another_target_has_written() {
    let case = Case::new();
    let spec = |destination| outputs(destination, "ConfigMap/a", "self.data.key");
    let theirs = [case.home.apply(config_map("theirs", "theirs")), case.home.get("Secret/prod")];
    for (destination, words) in
        [("configMapName: theirs", "ConfigMap theirs exists"), ("secretName: prod", "Secret prod exists")]
    {
        case.declare("m", &[config_map("a", "1")], spec(destination));
        case.expect("m", "Conflict", words);
    }
    case.remove("m");
    assert_eq!([case.home.get("ConfigMap/theirs"), case.home.get("Secret/prod")], theirs);

    case.declare("m", &[config_map("a", "1")], spec("configMapName: theirs"));
    case.expect("m", "Conflict", "");
    case.home.delete("ConfigMap/theirs");
    case.expect("m", "Ready", "");
    case.declare("other", &[], spec("configMapName: theirs"));
    case.expect("other", "Conflict", "is the output of m/prod");
    case.deliver("m", &[config_map("a", "2")], "");
    expect_output(&case, "theirs", "2");
}

#[test]
fn a_value_from_a_secret_goes_only_into_a_secret_and_is_never_shown() {
    let case = Case::new();
    case.home.apply(secret("values", &[("a", "hunter2")]));
    let objects = [secret("s", &[("a", "<< var.a >>")]), config_map("tainted", "<< var.a >>")];
    case.deliver("source", &objects, "variablesFrom: [{secretRef: {name: values}}]");
    for (from, value) in [("Secret/s", "self.stringData.a"), ("ConfigMap/tainted", "self.data.key")] {
        case.declare("m", &[], outputs("configMapName: out", from, value));
        case.expect("m", "InvalidManifest", "needs secretName");
        case.declare("m", &[], outputs("secretName: out", from, &format!("self.metadata[{value}]")));
        case.expect("m", "WaitingForOutput", "does not have the value yet");
        assert!(!case.all_output().contains("hunter2"));
        case.deliver("m", &[], outputs("secretName: out", from, value));
        let output = case.home.get("Secret/out");
        assert_eq!([&output["type"], &output["data"]["key"]], [&json!("Opaque"), &json!(base64("hunter2"))]);
        assert!(case.home.try_get("ConfigMap/out").is_none());
    }
}

#[test]
fn mistakes_are_named_by_validate_and_by_the_operator() {
    let case = Case::new();
    for (spec, words) in [
        (outputs("configMapName: out", "ConfigMap/a", "self."), "spec.outputs.values[0].value: invalid CEL"),
        (outputs("configMapName: ../Out", "ConfigMap/a", "self"), "spec.outputs.configMapName"),
        (outputs("configMapName: out", "ConfigMap/a/b", "self"), "spec.outputs.values[0].from"),
        (outputs("configMapName: out", "Secret/a", "self"), "needs secretName"),
    ] {
        let manifest = case.manifest("m", &[], spec);
        let output = whenready(&case, "validate -f -", &manifest);
        assert!(output.code == 1 && output.stdout.contains(words), "{output:?}");
        case.home.apply(manifest);
        case.expect("m", "InvalidManifest", words);
    }
}

#[test]
fn a_chart_value_withholds_the_permission_to_write_outputs() {
    let case = Case::with_values(&["outputs.enabled=false"]).connected();
    case.declare("m", &[config_map("a", "1")], outputs("configMapName: out", "ConfigMap/a", "self.data.key"));
    case.expect("m", "Forbidden", "outputs.enabled");
    assert_eq!(case.value("a"), "1");
    case.remove("m");
    assert!(case.away.try_get("ConfigMap/a").is_none());
}

#[test]
fn a_value_from_a_secret_stays_out_of_config_maps_after_its_manifest_has_gone() {
    let case = Case::new();
    case.home.apply(secret("values", &[("password", "hunter2")]));
    let spec = "{variablesFrom: [{secretRef: {name: values}}], deletionPolicy: Orphan}";
    case.deliver("writer", &[config_map("a", "<< var.password >>")], spec);
    case.remove("writer");
    case.declare("reader", &[], outputs("configMapName: out", "ConfigMap/a", "self.data.key"));
    case.expect("reader", "InvalidManifest", "secretName");
    let shown = diff(
        &case,
        &[case.manifest("next", &[config_map("a", "1")], "conflictPolicy: Force")],
        1,
        &["change ConfigMap"],
    );
    assert!(!shown.contains("hunter2") && case.home.try_get("ConfigMap/out").is_none(), "{shown}");
}
