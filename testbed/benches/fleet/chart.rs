//! A chart of cert-manager's size: six large CRDs, 44 small objects, and a schema for its values.

use std::{
    collections::HashSet,
    process::Command,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use testbed::{
    Api, Chart, ChartServer, EchoClusters, Operator, arrival,
    objects::{With, config_map, credentials, has_reason, manifest, target},
    run,
};

use crate::{
    isolation::{CRD_SIZES, large_definition, peak_memory},
    latency::{settled_watch, until_repaired},
    rig::{Rig, for_each, rounds},
    table::{Row, Table, Who, show},
};

pub const ROUNDS: usize = 5;
const SMALL_OBJECTS: usize = 44;

/// Its API group is made of the release's namespace, so that one cluster can take it many times.
pub fn large() -> Chart {
    let mut chart = without_definitions();
    for (index, size) in CRD_SIZES.into_iter().enumerate() {
        let crd = format!("{:#}", large_definition(index, size));
        chart = chart.file(
            &format!("templates/crd-{index}.yaml"),
            crd.replace("example.test", "{{ .Release.Namespace }}.test"),
        );
    }
    chart
}

pub fn without_definitions() -> Chart {
    let schema = json!({"properties": {"password": {"type": "boolean"}}});
    let mut chart = Chart::new("large", "1.0.0").file("values.schema.json", schema.to_string());
    for index in 0..SMALL_OBJECTS {
        let value = "{{ if .Values.password }}{{ randAlphaNum 24 }}{{ end }}".to_owned() + &"x".repeat(1000);
        chart = chart.file(
            &format!("templates/{index}.yaml"),
            format!("{:#}", config_map(&format!("object-{index}"), &value)),
        );
    }
    chart
}

/// From the start of `cause` until all of the chart's objects have been seen, for a release in a new namespace.
pub fn until_applied(away: &Api, namespace: &str, cause: impl FnOnce()) -> Duration {
    let config_maps = settled_watch(&away.create_namespace(namespace), "ConfigMap");
    let (crds, started) = (settled_watch(away, "CustomResourceDefinition"), Instant::now());
    cause();
    let last = [(config_maps, SMALL_OBJECTS), (crds, CRD_SIZES.len())].map(|(events, count)| {
        let mut seen = HashSet::new();
        let mut is_last =
            |object: &Value| seen.insert(object["metadata"]["name"].to_string()) && seen.len() == count;
        events.iter().find(|(_, event)| event["type"] == "ADDED" && is_last(&event["object"])).unwrap().0
    });
    last[0].max(last[1]) - started
}

fn serve(home: &Api) -> ChartServer {
    let server = ChartServer::start();
    server.publish([&large()]);
    home.apply(ChartServer::credentials("login"));
    server
}

pub fn chart_manifest(name: &str, server: &ChartServer) -> Value {
    let helm =
        json!({"repo": server.url(), "chart": "large", "version": "1.0.0", "secretRef": {"name": "login"}});
    manifest(name, name, &[]).with(json!({"spec": {"helm": helm}}))
}

pub fn helm_install(rig: &Rig, server: &ChartServer, namespace: &str) -> Command {
    let mut command = rig.cluster.tool("helm");
    command.args([
        "install",
        "large",
        "large",
        "--insecure-skip-tls-verify",
        "--repo",
        server.url(),
        "-n",
        namespace,
    ]);
    command
}

fn renders(operator: &Operator) -> i64 {
    operator.metric("whenready_renders_total{result=\"success\"}").unwrap()
}

pub fn one_target(rig: &Rig, table: &mut Table) {
    let server = serve(&rig.home);
    let mut operator = rig.management.operator();
    let mut ours = Vec::new();
    // They take turns, because each round leaves the cluster with more CRDs.
    let helms = rounds(ROUNDS, |round| {
        let name = format!("ours-{round}");
        rig.home.apply(target(&name));
        rig.home.apply(chart_manifest(&name, &server).with(json!({"spec": {"defaultNamespace": name}})));
        rig.home
            .until(&format!("ManagedManifest/{name}"), |manifest| has_reason(manifest, "WaitingForTarget"));
        ours.push(until_applied(&rig.away, &name, || {
            drop(rig.home.apply(credentials(&name, &rig.cluster.url())));
        }));
        std::thread::sleep(Duration::from_secs(2));

        let name = format!("helm-{round}");
        let took = until_applied(&rig.away, &name, || {
            drop(run(&mut helm_install(rig, &server, &name), "").success());
        });
        std::thread::sleep(Duration::from_secs(2));
        took
    });
    table.time(Row::Chart, Who::Whenready, testbed::median(ours));
    table.time(Row::Chart, Who::Kubectl, helms);

    let (away, requests, before) = (rig.away.within("ours-0"), server.requests(""), renders(&operator));
    until_repaired(&away, "object-0", || {});
    let for_repair = renders(&operator) - before;
    operator.restart();
    until_repaired(&away, "object-0", || {});
    let (runs, requests) = (for_repair + renders(&operator), server.requests("") - requests);
    table.set(
        Row::ChartAtRest,
        Who::Whenready,
        format!("{runs} renders, {requests} requests to the repository"),
    );
}

pub fn many_targets(rig: &Rig, table: &mut Table) {
    let results = [("shared", false), ("generated", true)].map(|(series, password)| {
        let (home, clusters) = (rig.home.create_namespace(series), EchoClusters::start());
        let server = serve(&home);
        for_each(200, |number| {
            let name = format!("cluster-{number}");
            home.apply(credentials(&name, &clusters.url(&name)));
            home.apply(target(&name));
        });
        let spec =
            json!({"targetRef": null, "targetSelector": {}, "helm": {"values": {"password": password}}});
        home.apply(chart_manifest("m", &server).with(json!({"spec": spec})));
        let (events, started) = (home.watch("ManagedManifest"), Instant::now());
        let operator = rig.operator_for(series);
        let took = show(arrival(&events, |manifest| has_reason(manifest, "Ready")) - started);
        format!(
            "{} download, {} renders, {}, {took}",
            server.requests(".tgz"),
            renders(&operator),
            peak_memory(&operator)
        )
    });
    table.set(Row::ChartFleet, Who::Whenready, results.join("; "));
}
