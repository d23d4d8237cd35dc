//! No target or manifest holds up another.

use std::time::Duration;

use crate::support::*;

/// Delivers, edits, repairs and tears down a manifest on `prod`.
fn live_a_whole_life(case: &Case) {
    for value in ["1", "2"] {
        case.deliver("healthy", &[config_map("healthy", value)], "deletionTimeout: 1m");
        assert_eq!(case.value("healthy"), value);
    }
    case.away.patch("ConfigMap/healthy", "data: {key: drifted}");
    case.away.until("ConfigMap/healthy", |live| live["data"]["key"] == "2");
    case.remove("healthy");
    assert!(case.away.try_get("ConfigMap/healthy").is_none());
}

#[test]
#[cfg(target_os = "linux")]
fn beside_all_bad_neighbours_a_healthy_manifest_is_delivered_repaired_and_torn_down() {
    let case = Case::new();
    let neighbours = BadNeighbours::start(&case.home, &AWAY, "prod");
    live_a_whole_life(&case);
    neighbours.until_reported();
    live_a_whole_life(&case);

    let values = documents(&std::fs::read_to_string(project_path("charts/whenready/values.yaml")).unwrap());
    let limit: f64 =
        text(&values[0]["resources"]["limits"]["memory"]).strip_suffix("Mi").unwrap().parse().unwrap();
    let peak = case.operator.process.as_ref().unwrap().memory("VmHWM");
    assert!(peak < limit / 2.0, "{peak} MiB");
    case.expect("endless-apply", "ApplyFailed", "the server's answer is larger than 8 MiB");
    case.expect_event("Warning", "ResponseTooLarge", "watching configmaps failed");
    // Without a watch, the objects are still delivered and then polled.
    for name in ["endless-list", "endless-watch"] {
        case.expect(name, "Ready", "");
    }
}

#[test]
fn a_source_that_keeps_changing_does_not_make_another_teardown_run_out_of_time() {
    let mut case = Case::new();
    let objects: Vec<_> = (0..20).map(|number| config_map(&format!("leaving-{number}"), "")).collect();
    case.deliver("leaving", &objects, "deletionTimeout: 1m");
    case.proxy.set(Mode::Slow(Duration::from_millis(100)));
    let _churn = Churn::start(&case.home, "prod", &case.name);
    case.away.until_exists("ConfigMap/churn");
    case.remove("leaving");
    assert_eq!(case.away.list("ConfigMap").len(), 1);
}

/// The webhook's calls end only when it is dropped or after its timeout, so what has arrived while none of
/// them has failed has not waited for them.
#[test]
fn hanging_applies_hold_up_neither_another_manifest_nor_another_kind() {
    let case = Case::new();
    case.deliver("other", &[config_map("other", "1")], "");
    let _webhook = HangingWebhook::install(&AWAY, &case.name);
    let stuck = |name: &str| {
        (0..48).map(|number| hooked(config_map(&format!("stuck-{name}-{number}"), ""))).collect::<Vec<_>>()
    };
    for name in ["a", "b"] {
        case.declare(name, &stuck(name), "");
    }
    let service =
        object("v1", "Service", "service").with("spec: {type: ExternalName, externalName: example.test}");
    case.declare("c", &[stuck("c"), vec![service]].concat(), "");
    until("all three manifests hang", || require(case.writes("stuck-") >= 48, case.writes("stuck-")));

    case.away.until_exists("Service/service");
    case.deliver("other", &[config_map("other", "2")], "");
    case.away.delete("ConfigMap/other");
    case.away.until_exists("ConfigMap/other");
    assert_eq!(case.writes("stuck-"), 48);
}

#[test]
fn a_new_target_is_retried_often_however_many_others_are_dead() {
    let case = Case::bare();
    let dead = Proxy::new(&AWAY, Mode::Down);
    for number in 0..20 {
        let name = format!("dead-{number}");
        case.home.apply(credentials(&name, &dead.url()));
        case.home.apply(target(&name));
        case.expect_target(&name, "Unreachable", "");
    }
    let gateway = Gateway::new(&AWAY);
    gateway.inject(|_, _| http::Response::builder().status(503).body(String::new()).ok());
    case.home.apply(credentials("new", &gateway.url()));
    case.home.apply(target("new"));
    // With a pause of 30 s, as for the followers among objects, this many tries would take minutes.
    until("it has been tried ten times", || require(gateway.requests() >= 10, gateway.requests()));
    gateway.inject(|_, _| None);
    case.expect_target("new", "Connected", "");
}

#[test]
fn a_request_that_crosses_a_goaway_is_sent_again_and_is_no_failure() {
    let mut cluster = Server::planned();
    cluster.flags.push("--goaway-chance=0.02".to_owned());
    cluster.start();
    let mut case = Case::custom(&cluster, |_, _| {}).connected();
    // The delay makes sure that requests are on their way whenever the server sends its GOAWAY.
    case.proxy.set(Mode::Slow(Duration::from_millis(20)));
    let objects: Vec<_> = (0..500).map(|number| config_map(&format!("o{number}"), "")).collect();
    case.expect_target("prod", "Connected", "");
    let statuses = case.home.watch("Delivery");
    case.declare("m", &objects, "");
    arrival(&statuses, |delivery| {
        assert!(!has_reason(delivery, "WaitingForTarget"), "{}", delivery["status"]["conditions"][0]);
        has_reason(delivery, "Ready")
    });
    assert!(case.proxy.connections() > 2, "the server sent no GOAWAY");
    let log = case.operator.log();
    assert!(!log.contains("request failed"), "{log}");
}
