//! Memory and CPU, from one target to five hundred.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use testbed::{
    RUNTIME, Server,
    objects::{With, config_map, credentials, generator, has_reason, manifest, secret, target},
    require, until,
};

use crate::{
    floor::Floor,
    rig::{self, Rig, config_maps, for_each},
    table::{Row, Table, Who, ratio, show},
};

pub fn memory(rig: &Rig, table: &mut Table) {
    let mut operator = rig.management.operator();
    rig.connect("prod", &rig.cluster.url());
    let mut resident = |name: &str| {
        operator.restart();
        rig.deliver(name, "prod", &config_maps(20));
        operator.process.as_ref().unwrap().memory("VmRSS")
    };
    let alone = resident("first");
    table.set(Row::Memory, Who::Whenready, format!("{alone:.1} MiB"));
    // As after `kubectl apply`, the content is in the metadata too.
    let content = "x".repeat(10_000);
    let copy =
        json!({"metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": content}}});
    for_each(10_000, |n| {
        drop(rig.home.apply(secret(&format!("unrelated-{n}"), &[("key", &content)]).with(&copy)));
    });
    table.set(Row::UnrelatedSecrets, Who::Whenready, format!("{:.1} MiB", resident("second") - alone));
}

#[derive(Clone, Copy)]
enum Targets {
    Written(usize),
    Generated(usize),
}

/// The operator starts with everything declared. Returns the time to Ready, its CPU time and its peak memory.
fn roll_out(
    rig: &Rig,
    clusters: &[&Server],
    series: &str,
    targets: Targets,
    objects: usize,
) -> (Duration, Duration, f64) {
    let home = rig.home.create_namespace(series);
    let apis: Vec<_> = clusters.iter().map(|cluster| cluster.api()).collect();
    let (Targets::Written(count) | Targets::Generated(count)) = targets;
    for_each(count, |n| {
        let name = format!("{series}-{n}");
        apis[n % apis.len()].create_namespace(&name);
        home.apply(
            credentials(&name, &clusters[n % clusters.len()].url())
                .with("metadata: {labels: {fleet: fleet}}"),
        );
    });
    match targets {
        Targets::Written(_) => for_each(count, |n| drop(home.apply(target(&format!("{series}-{n}"))))),
        Targets::Generated(_) => drop(home.apply(generator("fleet"))),
    }
    let objects: Vec<_> = (0..objects)
        .map(|n| config_map(&format!("o{n}"), "").with("metadata: {namespace: '<< target.name >>'}"))
        .collect();
    home.apply(manifest("m", "", &objects).with("spec: {targetRef: null, targetSelector: {}}"));

    let (events, started) = (home.watch("ManagedManifest"), Instant::now());
    let operator = rig.operator_for(series);
    let is_done =
        |manifest: &Value| has_reason(manifest, "Ready") && manifest["status"]["targets"]["ready"] == count;
    let took = testbed::arrival_within(Duration::from_mins(15), &events, is_done) - started;
    until("it is counted", || require(operator.metric("whenready_leader") == Some(1), ""));
    let process = operator.process.as_ref().unwrap();
    (took, rig::cpu(process), process.memory("VmHWM"))
}

pub fn run(rig: &Rig, table: &mut Table) {
    let second = Server::started();
    let clusters = [&rig.cluster, &second];

    let (_, few, _) = roll_out(rig, &clusters, "fifty", Targets::Written(50), 20);
    let (took, many, peak) = roll_out(rig, &clusters, "all", Targets::Written(500), 20);
    table.time(Row::Fleet, Who::Whenready, took);
    table.set(Row::FleetMemory, Who::Whenready, format!("{peak:.0} MiB"));
    table.set(Row::TargetScaling, Who::Whenready, ratio(many, few));

    let (apis, objects) =
        (clusters.map(Server::api), (0..20).map(|n| config_map(&format!("o{n}"), "")).collect::<Vec<_>>());
    for_each(500, |n| drop(apis[n % 2].create_namespace(&format!("floor-{n}"))));
    let mut floors: Vec<_> =
        (0..500).map(|n| Floor::new(&clusters[n % 2].url(), &format!("floor-{n}"))).collect();
    let started = Instant::now();
    RUNTIME.block_on(stream::iter(&mut floors).for_each_concurrent(8, async |floor| {
        floor.connect().await;
        floor.deliver(&objects).await;
    }));
    table.time(Row::Fleet, Who::Floor, started.elapsed());
    drop(floors);

    let [small, large] = [("small", 500), ("large", 5000)]
        .map(|(series, count)| roll_out(rig, &clusters, series, Targets::Written(1), count).1);
    table.set(Row::ObjectScaling, Who::Whenready, ratio(large, small));
}

/// Each run has fresh clusters, so that neither finds the other's objects there.
pub fn generated_targets(rig: &Rig, table: &mut Table) {
    let measure =
        |rig: &Rig, targets| roll_out(rig, &[&rig.cluster, &Server::started()], "all", targets, 20).0;
    let written = measure(&Rig::start(), Targets::Written(500));
    table.set(Row::GeneratedFleet, Who::Whenready, ratio(measure(rig, Targets::Generated(500)), written));
}

pub fn large_fleet(rig: &Rig, table: &mut Table) {
    let (took, _, peak) =
        roll_out(rig, &[&rig.cluster, &Server::started()], "all", Targets::Written(5000), 20);
    table.set(Row::LargeFleet, Who::Whenready, format!("{peak:.0} MiB, in {}", show(took)));
}
