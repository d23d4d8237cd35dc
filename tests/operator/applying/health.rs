//! Ready means that the objects work.

use crate::support::*;

#[test]
fn an_issuer_is_ready_only_when_it_says_so_for_its_generation() {
    let case = Case::new();
    let path = format!("{}/a", case.define("ClusterIssuer", true));
    let say = |status, generation| {
        let ready = json!({
            "type": "Ready",
            "status": status,
            "observedGeneration": generation,
            "message": "no account",
        });
        case.away.patch(&format!("{path}/status"), json!({"status": {"conditions": [ready]}}));
    };
    case.declare("m", &[issuer(&case.group(), "a")], "");
    assert!(holds(&case.expect("m", "Progressing", "no Ready condition yet"), "Applied"));
    say("True", 1);
    case.expect("m", "Ready", "");
    case.declare("m", &[issuer(&case.group(), "a").with("spec: {more: 1}")], "");
    case.expect("m", "Progressing", "older generation");
    say("False", 2);
    case.expect("m", "Progressing", "no account");
    say("True", 2);
    case.expect("m", "Ready", "");
}

#[test]
fn editing_and_deleting_never_wait_behind_a_health_check() {
    let case = Case::new();
    case.declare("m", &[deployment("never"), config_map("a", "1")], "");
    case.expect("m", "Progressing", "its controller has not seen");
    case.declare("m", &[deployment("never"), config_map("b", "1")], "");
    case.away.until_gone("ConfigMap/a");
    case.remove("m");
    assert!(case.away.list("Deployment").is_empty() && case.away.list("ConfigMap").is_empty());
}

#[test]
fn a_deployment_follows_its_rollout() {
    let case = Case::new();
    case.declare("m", &[deployment("a")], "");
    case.away.until_exists("Deployment/a");
    let status = "status: {observedGeneration: 1, replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1}";
    case.away.patch("Deployment/a/status", status);
    case.expect("m", "Ready", "");
    case.away.patch("Deployment/a/status", "status: {availableReplicas: 0}");
    case.expect("m", "Progressing", "0 of 1 replicas available");
    case.away.patch(
        "Deployment/a/status",
        "status: {conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]}",
    );
    assert!(!holds(&case.expect("m", "Unhealthy", "ProgressDeadlineExceeded"), "Stalled"));
}

#[test]
fn a_cel_rule_replaces_the_built_in_one() {
    let case = Case::new();
    let path = format!("{}/a/status", case.define("Widget", true));
    let check = json!({
        "group": case.group(),
        "kind": "Widget",
        "ready": "self.status.phase == 'Up'",
        "failed": "self.status.phase == 'Broken'",
    });
    case.declare("m", &[case.custom_object("Widget", "a")], json!({"healthChecks": [check]}));
    case.expect("m", "Progressing", "its health check");
    for (phase, reason) in [("Up", "Ready"), ("Broken", "Unhealthy")] {
        case.away.patch(&path, json!({"status": {"phase": phase}}));
        case.expect("m", reason, "");
    }
}

#[test]
fn a_new_health_check_counts_before_a_slow_target_has_answered() {
    let mut case = Case::new();
    case.deliver("m", &[config_map("a", "1")], "");
    let statuses = case.home.watch("ManagedManifest");
    case.proxy.set(Mode::Slow(std::time::Duration::from_secs(4)));
    case.declare("m", &[config_map("a", "1")], "healthChecks: [{kind: ConfigMap, ready: 'false'}]");
    arrival(&statuses, |manifest| {
        assert!(!has_reason(manifest, "Ready"), "{manifest}");
        text(&condition(manifest, "Ready")["message"]).contains("health check")
    });
}

#[test]
fn a_claim_that_waits_for_its_first_consumer_holds_nothing_back() {
    let case = Case::new();
    let class = |suffix: &str, mode: &str| {
        object("storage.k8s.io/v1", "StorageClass", &format!("{}-{suffix}", case.name))
            .with(json!({"provisioner": "example.test/disk", "volumeBindingMode": mode}))
    };
    let claim = |name: &str| {
        object("v1", "PersistentVolumeClaim", name)
            .with("spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}")
            .with(json!({"spec": {"storageClassName": format!("{}-{name}", case.name)}}))
    };
    case.declare("eager", &[class("eager", "Immediate"), claim("eager")], "");
    case.declare("lazy", &[claim("lazy")], "");
    case.declare("consumer", &[config_map("consumer", "")], "dependsOn: [{name: lazy}]");
    case.expect("lazy", "Progressing", "its StorageClass does not exist");
    case.away.apply(class("lazy", "WaitForFirstConsumer"));
    case.expect("consumer", "Ready", "");
    case.expect("eager", "Progressing", "not bound");

    case.away.patch(
        "PersistentVolumeClaim/lazy",
        "metadata: {annotations: {volume.kubernetes.io/selected-node: a}}",
    );
    case.expect("lazy", "Progressing", "not bound");
}

#[test]
fn a_kind_that_prints_a_phase_is_not_ready_until_its_controller_reports() {
    let case = Case::new();
    let mut crd = definition(&case.group(), "Database", true);
    crd["spec"]["versions"][0]["additionalPrinterColumns"][0]["jsonPath"] = json!(".status.phase");
    case.declare("m", &[crd, case.custom_object("Database", "a")], "");
    case.expect("m", "Progressing", "its controller has not seen it yet");
    for (phase, reason) in [("Creating", "Progressing"), ("Running", "Ready"), ("UpdateFailed", "Unhealthy")]
    {
        case.away.patch(&format!("Database.{}/a/status", case.group()), json!({"status": {"phase": phase}}));
        case.expect("m", reason, if reason == "Ready" { "" } else { phase });
    }
}

#[test]
fn a_status_that_no_rule_understands_is_counted_and_does_not_block() {
    let case = Case::new();
    let kind = case.define("Widget", false);
    let report = |name: &str, status: &str| case.away.patch(&format!("{kind}/{name}/status"), status);
    let objects = [case.custom_object("Widget", "a"), case.custom_object("Widget", "b"), config_map("c", "")];
    case.declare("m", &objects, "");
    let manifest =
        case.expect("m", "Ready", &format!("3 objects applied; the health of 2 objects is unknown ({kind})"));
    assert_eq!(manifest["status"]["unknownHealth"], json!({"objects": 2, "kinds": [kind]}));
    report("a", "status: {phase: Running}");
    report("b", "status: {phase: Brewing}");
    case.expect("m", "Ready", "the health of 1 object is unknown");
    report("b", "status: {phase: Running}");
    assert_eq!(case.expect("m", "Ready", "applied and healthy")["status"]["unknownHealth"], Value::Null);
}

#[test]
fn the_schema_on_the_target_says_which_counts_a_status_must_reach() {
    let case = Case::new();
    let mut crd = definition(&case.group(), "Pool", false);
    let count = json!({"type": "integer"});
    let status = json!({"type": "object", "properties": {"replicas": count, "readyReplicas": count}});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = json!({"status": status});
    crd["spec"]["versions"][0]["additionalPrinterColumns"] =
        json!([{"name": "Ready", "type": "integer", "jsonPath": ".status.readyReplicas"}]);
    case.declare("m", &[crd, case.custom_object("Pool", "a").with("spec: {replicas: 2}")], "");
    case.expect("m", "Progressing", "its controller has not seen it yet");
    let path = format!("Pool.{}/a/status", case.group());
    case.away.patch(&path, "status: {replicas: 2}");
    case.expect("m", "Progressing", "readyReplicas is 0 of 2");
    case.away.patch(&path, "status: {readyReplicas: 2}");
    case.expect("m", "Ready", "applied and healthy");
}
