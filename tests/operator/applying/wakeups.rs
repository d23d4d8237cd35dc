//! Whatever a Delivery waits for wakes it through a watch. Each test fails if its watch is removed.
//!
//! Most waits also have a retry or a poll behind them, which would hide a missing watch. So these
//! tests make their change when the next retry is far away, and look again before it is due.

use std::time::{Duration, Instant};

use crate::support::*;

/// Makes a change right after a retry that was slow to come. The pauses double, so the next retry is
/// further away than a prune takes, and only a watch can make the manifest Ready before then.
fn assert_wakes(case: &Case, cluster: &Server, retried_path: &str, change: impl FnOnce()) {
    let is_retry = |request: &&Request| request.uri.split('?').next().unwrap().ends_with(retried_path);
    let (mut retries, mut last_retry) = (0, Instant::now());
    until("the operator has backed off", || {
        let count = cluster.requests().iter().filter(is_retry).count();
        require(count > std::mem::replace(&mut retries, count), "it has not tried again")?;
        let pause = std::mem::replace(&mut last_retry, Instant::now()).elapsed();
        require(pause > Duration::from_secs(4) && count > 1, format!("it paused for {pause:?}"))
    });
    change();
    case.outlast_a_prune();
    let manifest = case.home.get("ManagedManifest/m");
    assert!(has_reason(&manifest, "Ready"), "{retried_path}: {}", manifest["status"]);
}

/// A broken APIService would stop namespace deletion on the shared cluster, so this test starts another.
#[test]
fn a_namespace_a_crd_and_an_api_service_each_wake_what_waits_for_them() {
    let cluster = &Server::started();
    let new_case = || Case::custom(cluster, |_, _| {}).connected();
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let case = new_case();
            case.declare("m", &[config_map("a", "").with("metadata: {namespace: later}")], "");
            assert_wakes(&case, cluster, "/later/configmaps/a", || drop(case.away.create_namespace("later")));
        });
        threads.spawn(|| {
            // The group is served already, so its second kind changes no APIService.
            let case = new_case();
            case.define("Gadget", false);
            case.away.until_exists(&format!("APIService/v1.{}", case.group()));
            case.declare("m", &[case.custom_object("Widget", "a")], "");
            assert_wakes(&case, cluster, &format!("/{}/v1", case.group()), || {
                drop(case.define("Widget", false));
            });
        });
        threads.spawn(|| {
            // The CRD stays as it is, and only its APIService breaks and recovers.
            let case = new_case();
            let service = format!("APIService/v1.{}", case.group());
            break_api_service(&case, &service, &case.define("Widget", false));
            case.declare("m", &[case.custom_object("Widget", "a")], "");
            assert_wakes(&case, cluster, &format!("/{}/v1", case.group()), || {
                // An entry that said `sent` could not be removed for as long as discovery fails.
                assert!(!case.delivery("m")["status"]["inventory"].to_string().contains(" sent"));
                case.away.delete(&service);
            });
        });
    });
}

#[test]
fn drift_and_health_are_noticed_without_reading_the_object() {
    let case = Case::new();
    let widget = format!("{}/a", case.define("Widget", true));
    case.declare("m", &[case.custom_object("Widget", "a").with("spec: {size: 1}")], "");
    case.expect("m", "Progressing", "no Ready condition yet");
    case.away.patch(&format!("{widget}/status"), "status: {conditions: [{type: Ready, status: 'True'}]}");
    case.expect("m", "Ready", "");
    case.away.patch(&widget, "spec: {size: 2}");
    case.away.until(&widget, |object| object["spec"]["size"] == 1);

    // Without a watch, the operator would have had to read the object to see either change.
    let path = case.away.path(&widget);
    assert!(!AWAY.requests().iter().any(|request| request.verb == "get" && request.uri == path));
}

#[test]
fn an_object_of_wait_for_wakes_the_manifest() {
    let cluster = &Server::started();
    let case = Case::custom(cluster, |_, _| {}).connected();
    case.declare("m", &[], "waitFor: [{apiVersion: v1, kind: ConfigMap, name: theirs}]");
    assert_is_not_polled(&case, cluster, "WaitingForObject");
}

#[test]
fn a_config_map_of_variables_on_the_target_wakes_the_manifest() {
    let cluster = &Server::started();
    let case = Case::custom(cluster, |_, _| {}).connected();
    case.away.apply(object("v1", "ConfigMap", "theirs").with("data: {other: x}"));
    let from = json!([{"targetConfigMapRef": {"namespace": case.name, "name": "theirs"}}]);
    case.declare("m", &[config_map("a", "<< var.key >>")], json!({"variablesFrom": from}));
    assert_is_not_polled(&case, cluster, "WaitingForVariable");
}

/// The manifest waits for the ConfigMap `theirs` without asking for it again and again, and goes on when it is right.
/// The cluster is not the shared one, where the processes of other tests may read that ConfigMap too.
fn assert_is_not_polled(case: &Case, cluster: &Server, reason: &str) {
    let path = case.away.path("ConfigMap/theirs");
    let reads = || cluster.requests().iter().filter(|request| request.uri == path).count();
    case.expect("m", reason, "");
    case.outlast_a_prune();
    // One read at the start, and at most one more when the watch has its first list.
    assert!(reads() <= 2, "{}", reads());
    case.away.apply(config_map("theirs", "1"));
    case.expect("m", "Ready", "");
}

/// Nothing retries or polls these, so only their watches can end the waits.
#[test]
fn a_secret_and_a_config_map_of_the_management_cluster_wake_what_refers_to_them() {
    let case = Case::bare();
    case.home.apply(target("prod"));
    case.declare("m", &[], "manifestsFrom: [{configMapRef: {name: source}}]");
    case.expect_target("prod", "SecretNotFound", "");
    case.expect("m", "WaitingForSource", "");
    case.home.apply(credentials("prod", &case.proxy.url()));
    case.expect_target("prod", "Connected", "");
    case.home.apply(config_map("source", &config_map("a", "1").to_string()));
    case.expect("m", "Ready", "");
}

/// Without a watch, each next try would come after at least 24 s, and then after twice as long.
#[test]
fn partial_objects_are_applied_when_another_tool_creates_the_rest() {
    let case = Case::new();
    let names: Vec<_> = (0..20).map(|index| format!("d{index}")).collect();
    let partial = |name: &String| object("apps/v1", "Deployment", name).with("spec: {replicas: 3}");
    case.declare("m", &names.iter().map(partial).collect::<Vec<_>>(), "");
    case.expect("m", "ApplyFailed", "19 more objects");
    until("the kind is watched for single objects and as a whole", || {
        let is_ours = |request: &&Request| request.verb == "watch" && request.uri.contains("/deployments");
        let requests = AWAY.requests();
        let by_name = requests
            .iter()
            .filter(is_ours)
            .filter(|request| request.uri.contains(&case.name) && request.uri.contains("fieldSelector"));
        require(by_name.count() >= 16, "it is not")
    });
    for name in &names {
        case.away.apply(deployment(name));
    }
    case.outlast_a_prune();
    for name in &names {
        let live = case.away.get(&format!("Deployment/{name}"));
        assert_eq!(live["spec"]["replicas"], 3, "{name}");
        assert_eq!(origin(&live), "adopted");
    }
}
