//! Servers that are far away, that allow few streams, or that ask for long pauses.

use std::time::Duration;

use crate::support::*;

#[test]
fn a_server_with_few_streams_takes_many_objects_with_a_mode() {
    let mut cluster = Server::planned();
    cluster.flags.push("--http2-max-streams-per-connection=8".to_owned());
    cluster.start();
    let case = Case::custom(&cluster, |_, _| {}).connected();
    let object = |n| annotated(config_map(&format!("n{n}"), "1"), "mode", "CreateOnly");
    case.deliver("m", &(0..60).map(object).collect::<Vec<_>>(), "");
    for name in ["ConfigMap/n0", "ConfigMap/n59"] {
        case.away.delete(name);
        case.away.until_exists(name);
    }
    case.expect_target("prod", "Connected", "");
    let is_watch =
        |request: &Request| request.uri.contains("/configmaps?") && request.uri.contains("watch=true");
    let watched: std::collections::HashSet<_> = cluster
        .requests()
        .into_iter()
        .filter(is_watch)
        .map(|request| request.uri.split("watch=").next().unwrap().to_owned())
        .collect();
    assert!(watched.len() <= 12, "{watched:?}");
}

#[test]
fn a_large_list_comes_from_far_away() {
    let mut case = Case::new();
    (0..45).for_each(|n| drop(case.away.apply(config_map(&format!("part-{n}"), &"x".repeat(100_000)))));
    case.proxy.set(Mode::Slow(Duration::from_millis(200)));
    let count = "{{ len (lookup `v1` `ConfigMap` .Release.Namespace ``).items }}";
    let chart =
        Chart::new("a", "1.0.0").file("templates/a.yaml", format!("{:#}", config_map("count", count)));
    case.home.apply(chart.config_map("chart"));
    case.deliver("m", &[], "helm: {chartFrom: {configMapRef: {name: chart}}}");
    assert_eq!(case.value("count"), "45");
}

#[test]
fn a_watch_that_is_throttled_waits_as_long_as_it_is_told() {
    let (case, gateway) = (Case::bare(), Gateway::new(&AWAY));
    let (seen, refused) = std::sync::mpsc::channel();
    gateway.inject(move |_, path| {
        let refusal =
            http::Response::builder().status(429).header("retry-after", "12").body(String::new()).ok();
        refusal.filter(|_| {
            path.contains("/configmaps?")
                && path.contains("watch=true")
                && seen.send(std::time::Instant::now()).is_ok()
        })
    });
    case.home.apply(credentials("prod", &gateway.url()));
    case.home.apply(target("prod"));
    case.deliver("m", &[config_map("a", "1")], "");
    let [first, second] = [(); 2].map(|()| refused.recv_timeout(Duration::from_secs(90)).unwrap());
    assert!(second - first >= Duration::from_secs(12));
}

#[test]
fn work_resumes_when_the_connections_to_the_management_cluster_are_half_open() {
    let (mut case, proxy) = (Case::new(), Proxy::new(&HOME.server, Mode::Open));
    let mut command = HOME.command("whenready", &proxy.url());
    command.env("WHENREADY_LEADER_ELECT", "false").env("WHENREADY_NAMESPACES", &case.name);
    case.operator.kill();
    case.operator = Operator::spawn(command);
    case.deliver("m", &[config_map("a", "1")], "");
    proxy.strand();
    case.deliver("m", &[config_map("a", "2")], "");
    assert_eq!(case.value("a"), "2");
}
