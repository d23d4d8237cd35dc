//! Work that could take more than its share: copies, slow renders, large responses and dead connections.

use std::{
    fmt::Write,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use testbed::{
    Chart, ChartServer, EchoClusters, Mode, Operator, Proxy, arrival,
    objects::{With, config_map, credentials, has_reason, manifest, target},
    run,
};

use crate::{
    chart::chart_manifest,
    isolation::peak_memory,
    rig::{Rig, for_each, rounds, timed},
    table::{Row, Table, Who, ratio, show},
};

pub fn copies(rig: &Rig, table: &mut Table) {
    let clusters = EchoClusters::start();
    for_each(30, |number| {
        let name = format!("cluster-{number}");
        rig.home.apply(credentials(&name, &clusters.url(&name)));
        rig.home.apply(target(&name));
    });
    rig.home.apply(config_map("bundle", &"x".repeat(200_000)));
    let namespaces: Vec<_> = (0..100).map(|number| format!("team-{number}")).collect();
    let copy = json!({"configMapRef": {"name": "bundle"}, "namespaces": namespaces});
    let operator = rig.management.operator();
    rig.until_ready(
        &manifest("m", "", &[])
            .with(json!({"spec": {"targetRef": null, "targetSelector": {}, "copy": [copy]}})),
    );
    table.set(Row::Copies, Who::Whenready, peak_memory(&operator));
}

/// A manifest of a chart with one ConfigMap, whose template does `work` first.
fn with_chart(rig: &Rig, name: &str, target: &str, work: &str) -> Value {
    let template = format!("{work}\n{:#}", config_map(name, ""));
    rig.home.apply(Chart::new(name, "1.0.0").file("templates/a.yaml", template).config_map(name));
    manifest(name, target, &[])
        .with(json!({"spec": {"helm": {"chartFrom": {"configMapRef": {"name": name}}}}}))
}

pub fn renders(rig: &Rig, table: &mut Table) {
    let (_operator, proxy) =
        (rig.management.operator(), Proxy::new(&rig.cluster, Mode::Slow(Duration::from_millis(300))));
    rig.connect("near", &rig.cluster.url());
    rig.connect("far", &proxy.url());
    let measure =
        |series: &str| rounds(5, |n| rig.until_ready(&with_chart(rig, &format!("{series}-{n}"), "near", "")));
    let alone = measure("alone");
    let lookups =
        r#"{{ range until 99 }}{{ $_ := lookup "v1" "ConfigMap" "default" (printf "n%d" .) }}{{ end }}"#;
    let burning = "{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}";
    for (row, series, count, target, work) in [
        (Row::BesideLookups, "lookups", 8, "far", lookups),
        (Row::BesideBurners, "burning", 2, "near", burning),
    ] {
        let others: Vec<_> =
            (0..count).map(|n| with_chart(rig, &format!("{series}-{n}"), target, work)).collect();
        others.iter().for_each(|other| drop(rig.home.apply(other)));
        std::thread::sleep(Duration::from_secs(3));
        table.set(row, Who::Whenready, ratio(measure(&format!("beside-{series}")), alone));
        (0..count).for_each(|n| rig.home.delete(&format!("ManagedManifest/{series}-{n}")));
    }
}

pub fn large_list(rig: &Rig, table: &mut Table) {
    let (_operator, proxy) =
        (rig.management.operator(), Proxy::new(&rig.cluster, Mode::Slow(Duration::from_millis(200))));
    rig.connect("far", &proxy.url());
    let large = rig.away.create_namespace("large");
    // kubectl asks for gzip, which would leave nothing of a text that repeats itself.
    let text = || std::iter::repeat_with(fastrand::alphanumeric).take(100_000).collect::<String>();
    (0..45).for_each(|n| drop(large.apply(config_map(&format!("part-{n}"), &text()))));
    let measure = |namespace: &str| {
        let work = format!(r#"{{{{ $_ := lookup "v1" "ConfigMap" "{namespace}" "" }}}}"#);
        rounds(3, |n| rig.until_ready(&with_chart(rig, &format!("{namespace}-{n}"), "far", &work)))
    };
    // The lookup of nothing takes one round trip.
    let list = measure("large").saturating_sub(measure("empty")) + Duration::from_millis(200);
    table.time(Row::LargeList, Who::Whenready, list);
    let arguments = ["--server", &proxy.url(), "get", "--raw", "/api/v1/namespaces/large/configmaps"];
    let kubectl =
        rounds(3, |_| timed(|| drop(run(rig.cluster.tool("kubectl").args(arguments), "").success())));
    table.time(Row::LargeList, Who::Kubectl, kubectl);
}

pub fn anchors(rig: &Rig, table: &mut Table) {
    let (server, mut index) = (ChartServer::start(), "entries:\n  other:\n".to_owned());
    while index.len() < 56 << 20 {
        let number = index.len();
        writeln!(index, "  - &a{number} x").unwrap();
    }
    std::fs::write(server.folder().join("index.yaml"), index).unwrap();
    rig.home.apply(ChartServer::credentials("login"));
    let operator = rig.management.operator();
    let (events, started) = (rig.home.watch("ManagedManifest"), Instant::now());
    rig.home.apply(chart_manifest("m", &server));
    let took = arrival(&events, |manifest| has_reason(manifest, "FetchFailed")) - started;
    table.set(
        Row::Anchors,
        Who::Whenready,
        format!("refused after {}, at {}", show(took), peak_memory(&operator)),
    );
}

pub fn half_open(rig: &Rig, table: &mut Table) {
    let proxy = Proxy::new(&rig.management.server, Mode::Open);
    let mut operator = Operator::spawn(rig.management.command("whenready", &proxy.url()));
    operator.until_ready();
    rig.connect("prod", &rig.cluster.url());
    let round = |n| {
        rig.deliver(&format!("before-{n}"), "prod", &[config_map("a", "")]);
        proxy.strand();
        rig.deliver(&format!("after-{n}"), "prod", &[config_map("a", "")])
    };
    table.time(Row::HalfOpen, Who::Whenready, (0..3).map(round).max().unwrap());
}
