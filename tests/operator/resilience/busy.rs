//! Work goes on, and teardowns end, while much else is changing or queued.

use std::{
    os::unix::net::UnixListener,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use crate::support::{charts::*, *};

/// Runs `work` while `change` is called about ten times a second.
fn amid(change: impl Fn(usize) + Sync, work: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                change(round);
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        let _stop = Stop(&is_done);
        work();
    });
}

#[test]
fn copies_are_delivered_repaired_and_pruned_on_a_distant_cluster_whose_namespaces_keep_changing() {
    let server = Server::started();
    let mut case = Case::custom(&server, |_, _| {}).connected();
    let label = |name: &str, is_on: bool| {
        let labels = json!({"metadata": {"labels": {"team": is_on.then_some("yes")}}});
        case.away.patch(&format!("Namespace/{name}"), labels);
    };
    for name in (0..250).map(|number| format!("team-{number}")) {
        case.away.create_namespace(&name);
        label(&name, true);
    }
    case.proxy.set(Mode::Slow(Duration::from_millis(100)));
    let copy = "{manifests: null, copy: [{configMapRef: {name: source}, namespaceSelector: {matchLabels: {team: 'yes'}}}]}";
    let everywhere = case.away.within("");
    let expect_copies = |value: &str| {
        until(format!("all copies have {value}"), || {
            let copies = everywhere.list("ConfigMap").into_iter().filter(|copy| copy["data"]["key"] == value);
            let count =
                copies.filter(|copy| text(&copy["metadata"]["namespace"]).starts_with("team-")).count();
            require(count == 250, count)
        });
    };
    let annotate = |round: usize| {
        case.away.patch(
            &format!("Namespace/team-{}", round % 250),
            json!({"metadata": {"annotations": {"round": round.to_string()}}}),
        );
    };
    amid(annotate, || {
        case.home.apply(config_map("source", "1"));
        case.deliver("m", &[], copy);
        expect_copies("1");
        case.away.within("team-7").delete("ConfigMap/source");
        expect_copies("1");
    });

    let create = |round: usize| {
        drop(case.away.apply(
            object("v1", "Namespace", &format!("new-{round}")).with("metadata: {labels: {team: 'yes'}}"),
        ));
    };
    amid(create, || {
        case.home.apply(config_map("source", "2"));
        expect_copies("2");
        case.away.patch("Namespace/team-7", "metadata: {labels: null}");
        case.away.within("team-7").until_gone("ConfigMap/source");
    });
}

#[test]
fn every_object_gets_newer_content_although_the_goal_changes_faster_than_it_can_be_reached() {
    let mut case = Case::new();
    let objects: Vec<_> =
        (0..100).map(|number| config_map(&format!("o{number:02}"), "<< var.round >>")).collect();
    let set = |api: &Api, round: usize| {
        api.patch("ClusterTarget/prod", json!({"spec": {"variables": {"round": format!("r{round}")}}}));
    };
    set(&case.home, 0);
    case.deliver("m", &objects, "");
    case.proxy.set(Mode::Slow(Duration::from_millis(200)));
    amid(
        |round| set(&case.home, round + 1),
        || {
            until("no object has the first content", || {
                let behind =
                    case.away.list("ConfigMap").iter().filter(|object| object["data"]["key"] == "r0").count();
                require(behind == 0, behind)
            });
        },
    );
}

#[test]
fn a_teardown_deletes_its_objects_although_an_unrelated_chart_is_still_waiting_for_helm() {
    let socket = scratch("renderer").join("socket");
    let renderer = UnixListener::bind(&socket).unwrap();
    let case =
        Case::custom(&AWAY, |command, _| _ = command.env("WHENREADY_RENDERER_SOCKET", &socket)).connected();
    case.deliver("m", &[config_map("a", "1")], "deletionTimeout: 10s");
    case.store_chart(&web("1.0.0"));
    case.declare_chart("", "");
    renderer.set_nonblocking(true).unwrap();
    let _unanswered = until("the render starts", || renderer.accept().map_err(|error| error.to_string()));
    case.remove("m");
    assert!(case.away.try_get("ConfigMap/a").is_none());
    assert!(case.home.list("Event").iter().all(|event| event["reason"] != "Abandoned"));
}

#[test]
fn a_download_that_is_being_stored_when_its_manifest_is_deleted_is_deleted_too() {
    let (mut case, gateway, repository) = (Case::bare(), Gateway::new(&HOME.server), ChartServer::start());
    case.operator.kill();
    let mut command = command_behind(&gateway, &case.name);
    command.env("WHENREADY_SOURCE_HOSTS", "127.0.0.1");
    case.operator = Operator::spawn(command);
    repository.publish([&web("1.0.0")]);
    case.home.apply(ChartServer::credentials("login"));

    let write =
        gateway.delay(|method, path| method == "PATCH" && path.contains("/secrets/whenready-download-"));
    case.declare_remote_chart(repository.url(), "1.0.0", "");
    write.until_arrived();
    case.home.delete("ManagedManifest/web");
    // Without the write, the deletion would be over by the time that this one is.
    case.declare("clock", &[], "");
    case.expect("clock", "WaitingForTarget", "");
    case.remove("clock");
    write.pass_on();
    case.home.until_gone("ManagedManifest/web");
    case.expect_stored("download", 0);
}
