//! Dozens of manifests on hundreds of targets, which are stand-ins.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use serde_json::Value;
use testbed::{
    Api, Browser, EchoClusters, Process, arrival,
    objects::{With, config_map, credentials, has_reason, manifest, target},
    require, scratch, tool, until,
};

use crate::{
    isolation::peak_memory,
    rig::{Rig, for_each, program, rounds, timed},
    table::{Row, Table, Who, show},
};

const MANIFESTS: usize = 30;

fn register(home: &Api, clusters: &EchoClusters, numbers: Range<usize>) {
    for_each(numbers.len(), |offset| {
        let name = format!("cluster-{}", numbers.start + offset);
        home.apply(credentials(&name, &clusters.url(&name)));
        home.apply(target(&name).with("metadata: {labels: {tier: edge}}"));
    });
}

fn for_fleet(name: &str, objects: usize) -> Value {
    let objects: Vec<_> = (0..objects).map(|n| config_map(&format!("{name}-{n}"), "")).collect();
    manifest(name, "", &objects).with("spec: {targetRef: null, targetSelector: {matchLabels: {tier: edge}}}")
}

/// It asks seldom, so as not to add to the load.
fn until_ready_on(home: &Api, manifests: usize, targets: usize) {
    let deadline = Instant::now() + Duration::from_mins(15);
    let is_done = |manifest: &&Value| manifest["status"]["targets"]["ready"] == targets;
    while home.list("ManagedManifest").iter().filter(is_done).count() < manifests {
        assert!(Instant::now() < deadline, "gave up waiting for {targets} targets");
        std::thread::sleep(Duration::from_secs(1));
    }
}

pub fn many_on_many(rig: &Rig, table: &mut Table) {
    let clusters = EchoClusters::start();
    register(&rig.home, &clusters, 0..300);
    let operator = rig.management.operator();
    rig.connect("prod", &rig.cluster.url());
    until("all are connected", || {
        require(rig.home.list("ClusterTarget").iter().all(|it| has_reason(it, "Connected")), "")
    });
    let writes = || rig.management.server.requests().iter().filter(|request| request.is_write()).count();
    let (before, started) = (writes(), Instant::now());

    (1..MANIFESTS).for_each(|n| drop(rig.home.apply(for_fleet(&format!("m{n}"), 5))));
    std::thread::sleep(Duration::from_secs(5));
    let (events, declared) = (rig.home.watch("ManagedManifest"), Instant::now());
    rig.home.apply(for_fleet("late", 5));
    let has_status = |it: &Value| it["metadata"]["name"] == "late" && it["status"]["conditions"].is_array();
    let first_status = arrival(&events, has_status) - declared;
    drop(events);
    let small = rounds(5, |n| rig.deliver(&format!("small-{n}"), "prod", &[config_map("a", "")]));
    table.set(Row::BesideHub, Who::Whenready, format!("{}; {}", show(small), show(first_status)));

    until_ready_on(&rig.home, MANIFESTS, 300);
    let (took, hundredths) = (show(started.elapsed()), (writes() - before) * 100 / (MANIFESTS * 300));
    let per_delivery = format!("{}.{:02} writes for each Delivery", hundredths / 100, hundredths % 100);
    table.set(
        Row::Hub,
        Who::Whenready,
        format!("{} at its peak, {per_delivery}, {took}", peak_memory(&operator)),
    );

    register(&rig.home, &clusters, 300..500);
    until_ready_on(&rig.home, MANIFESTS, 500);
    page(rig, table);
}

fn page(rig: &Rig, table: &mut Table) {
    let mut command = tool(program());
    command.arg("ui").env("KUBECONFIG", rig.management.server.kubeconfig_path());
    let server = Process::spawn(&mut command, &scratch("ui").join("log"));
    let url = until("it prints its address", || {
        server.log().split(' ').nth(1).map(str::to_owned).ok_or_else(String::new)
    });
    let browser = Browser::start();
    browser.open(&url);
    browser.until_shown("#summary", "15005 ready");
    let view = rounds(5, |_| timed(|| browser.open(&url)));
    let click = rounds(5, |n| {
        timed(|| {
            browser.click(&format!("tbody tr:nth-child({}) .cell", n + 1));
            let row = browser.evaluate(&format!("document.querySelectorAll('tbody th')[{n}].textContent"));
            browser.until_shown("#detail h2", &format!("on {}", row.as_str().unwrap()));
        })
    });
    table.set(Row::Page, Who::Whenready, format!("{}; {}", show(view), show(click)));
}
