//! Through resets, stalls, throttling, server errors and expired watches, everything converges.

use std::{collections::HashSet, time::Instant};

use crate::support::*;

const COUNT: usize = 40;

/// Keeps one half of the objects, changes it, and replaces the other half.
fn objects(round: usize) -> Vec<Value> {
    let name = |n| if n % 2 == 0 { format!("kept-{n}") } else { format!("round{round}-{n}") };
    (0..COUNT).map(|n| config_map(&name(n), &round.to_string())).collect()
}

fn assert_converged(case: &Case, round: usize, kept_uid: &str) {
    case.expect("m", "Ready", "");
    let contents = |all: Vec<Value>| {
        let mut all: Vec<_> =
            all.iter().map(|object| format!("{} {}", object["metadata"]["name"], object["data"])).collect();
        all.sort();
        all
    };
    assert_eq!(contents(case.away.list("ConfigMap")), contents(objects(round)));
    assert_eq!(case.away.uid("ConfigMap/kept-0"), kept_uid);
}

fn behind_gateway() -> (Case, Gateway, String) {
    let (case, gateway) = (Case::bare(), Gateway::new(&AWAY));
    case.home.apply(credentials("prod", &gateway.url()));
    case.home.apply(target("prod"));
    case.deliver("m", &objects(0), "");
    let uid = case.away.uid("ConfigMap/kept-0");
    (case, gateway, uid)
}

fn answer(code: u16, body: &str) -> Option<http::Response<String>> {
    http::Response::builder().status(code).header("retry-after", "1").body(body.to_owned()).ok()
}

#[test]
fn resets_and_stalls_in_the_middle_of_a_pass_lose_nothing() {
    let mut case = Case::new();
    case.deliver("m", &objects(0), "");
    let uid = case.away.uid("ConfigMap/kept-0");
    for (round, mode) in (1..).zip([Mode::Down, Mode::Hanging]) {
        case.proxy.set(Mode::Slow(std::time::Duration::from_millis(200)));
        case.declare("m", &objects(round), "");
        case.away.until("ConfigMap/kept-0", |object| object["data"]["key"] == *round.to_string());
        case.proxy.set(mode);
        case.expect("m", "WaitingForTarget", "");
        case.proxy.set(Mode::Open);
        assert_converged(&case, round, &uid);
    }
    assert!(case.writes("") < 8 * COUNT, "{}", case.writes(""));
}

#[test]
fn a_server_that_throttles_is_asked_no_sooner_than_it_says() {
    let (case, gateway, uid) = behind_gateway();
    let (before, started) = (gateway.requests(), Instant::now());
    gateway.inject(|_, _| answer(429, "too many requests"));
    case.declare("m", &objects(1), "");
    until("it has tried a few times", || require(gateway.requests() > before + 80, "it has not"));
    let allowance = 20 * (started.elapsed().as_secs() + 1) + 10;
    assert!((gateway.requests() - before) as u64 <= allowance);
    case.expect_target("prod", "Connected", "");
    gateway.inject(|_, _| None);
    assert_converged(&case, 1, &uid);
}

#[test]
fn the_server_version_follows_an_upgrade_that_breaks_no_connection() {
    let (case, gateway, _) = behind_gateway();
    case.expect_target("prod", "Connected", "");
    gateway.inject(|_, path| answer(200, r#"{"gitVersion": "v1.99.0"}"#).filter(|_| path == "/version"));
    case.home.until("ClusterTarget/prod", |target| target["status"]["serverVersion"] == "v1.99.0");
}

#[test]
fn server_errors_on_any_request_never_mean_gone() {
    let (case, gateway, uid) = behind_gateway();
    let mut random = fastrand::Rng::with_seed(seed());
    gateway
        .inject(move |_, _| [500, 502, 503, 504].get(random.usize(..16)).and_then(|code| answer(*code, "")));
    case.declare("m", &objects(1), "");
    assert_converged(&case, 1, &uid);
}

#[test]
fn many_objects_that_fail_together_make_no_storm_and_recover_together() {
    let (case, gateway, _) = behind_gateway();
    gateway.inject(|method, _| answer(500, "").filter(|_| method == "PATCH"));
    let many: Vec<_> = (0..300).map(|n| config_map(&format!("many-{n}"), "")).collect();
    let before = gateway.requests();
    case.declare("many", &many, "");
    case.expect("many", "ApplyFailed", "299 more");
    case.deliver("m", &objects(0)[1..], "");
    assert!(gateway.requests() - before < 3 * many.len(), "{}", gateway.requests() - before);
    gateway.inject(|_, _| None);
    case.expect("many", "Ready", "");
}

#[test]
fn after_an_expired_watch_what_was_missed_is_repaired() {
    let (mut case, gateway, uid) = behind_gateway();
    let status =
        json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "Expired", "code": 410});
    let expired = json!({"type": "ERROR", "object": status}).to_string() + "\n";
    gateway.inject(move |_, path| answer(200, &expired).filter(|_| path.contains("watch=true")));
    case.operator.restart();
    case.away.patch("ConfigMap/kept-0", "data: {key: edited}");
    case.away.delete("ConfigMap/kept-2");
    case.away.until_exists("ConfigMap/kept-2");
    gateway.inject(|_, _| None);
    case.away.until("ConfigMap/kept-0", |object| object["data"]["key"] == "0");
    assert_converged(&case, 0, &uid);
    assert!(case.writes("") <= COUNT + 4, "{}", case.writes(""));
}

#[test]
fn a_built_in_kind_that_a_cluster_lacks_is_waited_for_and_holds_no_teardown() {
    let (case, gateway) = (Case::bare(), Gateway::new(&AWAY));
    gateway.inject(|_, path| answer(404, "404 page not found").filter(|_| path.starts_with("/apis/apps")));
    case.home.apply(credentials("prod", &gateway.url()));
    case.home.apply(target("prod"));
    case.deliver("m", &[config_map("a", ""), object("v1", "ServiceAccount", "a")], "");

    for name in ["stays", "goes"] {
        case.declare(name, &[deployment(name)], "");
        case.expect(name, "WaitingForKind", "the cluster does not serve Deployment in apps/v1 yet");
    }
    case.remove("goes");
    assert!(case.home.list("Event").iter().all(|event| event["reason"] != "Abandoned"));

    gateway.inject(|_, _| None);
    case.expect("stays", "Progressing", "Deployment");
    case.away.until_exists("Deployment/stays");
}

#[test]
fn while_a_watch_is_behind_only_objects_that_are_not_ready_are_read() {
    let (case, gateway, _) = behind_gateway();
    let kind = case.define("Widget", true);
    let widget = |name: &str| case.custom_object("Widget", name);
    case.declare("first", &[widget("first")], "");
    case.expect("first", "Progressing", "no Ready condition yet");

    // From now on each watch ends at once, so it stays where it is.
    let (sender, watched) = std::sync::mpsc::channel();
    gateway.inject(move |_, path| {
        let (collection, _) = path.split_once('?').filter(|_| path.contains("watch=true"))?;
        sender.send(collection.rsplit('/').next()?.to_owned()).ok();
        answer(200, "")
    });
    let mut behind = HashSet::new();
    until("both watches have been opened again", || {
        gateway.end_watches();
        behind.extend(watched.try_iter());
        require(behind.contains("configmaps") && behind.contains("widgets"), format!("{behind:?}"))
    });

    case.declare("second", &[config_map("second", ""), widget("second")], "");
    case.expect("second", "Progressing", "no Ready condition yet");
    case.away
        .patch(&format!("{kind}/second/status"), "status: {conditions: [{type: Ready, status: 'True'}]}");
    case.expect("second", "Ready", "");
    let path = case.away.path("ConfigMap/second");
    assert!(!AWAY.requests().iter().any(|request| request.verb == "get" && request.uri == path));
}

#[test]
fn a_manifest_has_a_status_while_its_delivery_cannot_be_created() {
    let (mut case, gateway) = (Case::new(), Gateway::new(&HOME.server));
    case.operator.kill();
    gateway
        .inject(|method, path| answer(403, "").filter(|_| method == "POST" && path.contains("/deliveries")));
    let _operator = operator_behind(&gateway, &case.name);
    case.declare("m", &[config_map("a", "1")], "");
    case.expect("m", "Progressing", "");
    assert!(case.home.list("Delivery").is_empty());

    gateway.inject(|_, _| None);
    case.expect("m", "Ready", "");
}

#[test]
fn after_410_gone_both_clusters_are_listed_again_and_what_was_missed_is_acted_on() {
    // One cluster plays both parts. Its history is compacted, so it cannot be a shared one.
    let mut server = Server::planned();
    // The cache would keep the history that etcd drops.
    server.flags.push("--watch-cache=false".to_owned());
    server.start();
    let mut management = Management::on(server, BINARY);
    let (api, gateway) = (management.server.api(), Gateway::new(&management.server));
    let _operator = operator_behind(&gateway, "default");
    let source = |value| config_map("source", &config_map("sourced", value).to_string());
    let objects = |value| [config_map("edited", value), config_map("drifted", "1"), config_map("lost", "1")];
    api.apply(credentials("prod", &gateway.url()));
    api.apply(target("prod"));
    api.apply(source("1"));
    api.apply(manifest("m", "prod", &objects("1")));
    api.apply(manifest("n", "prod", &[]).with("spec: {manifestsFrom: [{configMapRef: {name: source}}]}"));
    for name in ["m", "n"] {
        expect(&api, &format!("ManagedManifest/{name}"), "Ready", "");
    }

    // An empty watch makes the operator ask again from the same resource version, until that is gone.
    gateway.inject(|_, path| answer(200, "").filter(|_| path.contains("watch=true")));
    gateway.end_watches();
    api.apply(manifest("m", "prod", &objects("2")));
    api.apply(source("2"));
    api.patch("ConfigMap/drifted", "data: {key: edited}");
    api.delete("ConfigMap/lost");
    api.apply(config_map("latest", ""));
    management.server.etcd().compact();
    assert_eq!(api.get("ConfigMap/edited")["data"]["key"], "1");
    gateway.inject(|_, _| None);

    for (name, value) in [("edited", "2"), ("sourced", "2"), ("drifted", "1"), ("lost", "1")] {
        api.until(&format!("ConfigMap/{name}"), |object| object["data"]["key"] == value);
    }
    // One list fills each cache at the start, and the second follows the 410.
    for watched in ["/managedmanifests?", "/configmaps?labelSelector"] {
        let requests = management.server.requests();
        let lists = requests.iter().filter(|request| request.verb == "list" && request.uri.contains(watched));
        assert_eq!(lists.count(), 2, "{watched}");
    }
}

#[test]
fn a_restart_of_the_management_api_server_changes_nothing_on_a_target() {
    let (mut management, away) =
        (Management::start(BINARY), AWAY.api().create_namespace("management-restart"));
    let mut operator = Operator::spawn(management.command("whenready", &management.server.url()));
    operator.until_ready();
    let home = management.server.api();
    let deliver = |objects: &[Value]| {
        home.apply(manifest("m", "prod", objects).with("spec: {defaultNamespace: management-restart}"));
        expect(&home, "ManagedManifest/m", "Ready", "");
    };
    home.apply(credentials("prod", &AWAY.url()));
    home.apply(target("prod"));
    deliver(&objects(0));
    let before = away.list("ConfigMap");

    management.server.stop();
    management.server.start();
    deliver(&[objects(0), vec![config_map("z", "")]].concat());
    assert_eq!(away.list("ConfigMap")[..COUNT], before);
    assert!(management.server.requests().len() < 300, "{}", management.server.requests().len());
}
