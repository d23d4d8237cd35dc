//! The same work for Argo CD, with the settings that make it fastest at it.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testbed::{
    ArgoCd, Mode, OPERATOR_TOKEN, Proxy, arrival,
    objects::{With, config_map, issuer, object, secret},
    pki::AUTHORITY,
    run as run_tool, tool,
};

use crate::{
    chart,
    latency::{until_object, until_repaired, until_resource},
    rig::{Rig, config_maps, rounds},
    table::{Row, Table, Who},
};

const ROUNDS: usize = 5;

fn cluster_secret(name: &str, url: &str) -> Value {
    let authority = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, AUTHORITY.pem());
    let config = json!({"bearerToken": OPERATOR_TOKEN, "tlsClientConfig": {"caData": authority}}).to_string();
    let labels = json!({"argocd.argoproj.io/secret-type": "cluster", "name": name});
    secret(name, &[("name", name), ("server", url), ("config", &config)])
        .with(json!({"metadata": {"labels": labels}}))
}

/// An `ApplicationSet` that waits for a cluster of the same name.
fn declare_for_new_cluster(argo: &ArgoCd, name: &str, source: &Value, namespace: &str) {
    let template = ArgoCd::application(name, source, "{{server}}", namespace);
    let generators = json!([{"clusters": {"selector": {"matchLabels": {"name": name}}}}]);
    let spec = json!({"generators": generators, "template": template.with("{apiVersion: null, kind: null}")});
    argo.api.apply(object("argoproj.io/v1alpha1", "ApplicationSet", name).with(json!({"spec": spec})));
    argo.api.until(&format!("ApplicationSet/{name}"), |set| set["status"]["conditions"].is_array());
    std::thread::sleep(Duration::from_secs(1));
}

pub fn run(rig: &Rig, table: &mut Table) {
    // It then lists and watches only the kinds in use, as whenready does.
    let kinds = json!([{"apiGroups": ["*"], "kinds": ["ConfigMap", "ClusterIssuer", "CustomResourceDefinition"], "clusters": ["*"]}]);
    let argo = ArgoCd::start(&rig.management.server, &json!({"resource.inclusions": kinds.to_string()}));
    let (url, is_synced) = (rig.cluster.url(), |application: &Value| {
        application["status"]["sync"]["status"] == "Synced" && application["operation"].is_null()
    });
    argo.api.apply(cluster_secret("prod", &url));
    argo.api.apply(ArgoCd::application(
        "drift",
        &argo.commit_objects("drift", &config_maps(ROUNDS)),
        &url,
        "default",
    ));
    argo.api.until("Application/drift", is_synced);
    let resident: f64 = argo.processes.iter().map(|process| process.memory("VmRSS")).sum();
    table.set(Row::Memory, Who::ArgoCd, format!("{resident:.0} MiB"));

    let took = rounds(ROUNDS, |n| {
        argo.api.until("Application/drift", is_synced);
        until_repaired(&rig.away, &format!("object-{n}"), || {})
    });
    table.time(Row::Drift, Who::ArgoCd, took);

    let took = rounds(ROUNDS, |n| {
        let (name, group) = (format!("kind-{n}"), format!("argo{n}.example.test"));
        argo.api.apply(ArgoCd::application(
            &name,
            &argo.commit_objects(&name, &[issuer(&group, "a")]),
            &url,
            "default",
        ));
        argo.api.until(&format!("Application/{name}"), |application| {
            application["status"]["operationState"]["retryCount"].is_number()
        });
        until_resource(rig, &group, || {})
    });
    table.time(Row::Definition, Who::ArgoCd, took);

    // It tells clusters apart by their addresses.
    let addresses: Vec<_> = (0..ROUNDS).map(|_| Proxy::new(&rig.cluster, Mode::Open)).collect();
    let took = rounds(ROUNDS, |n| {
        let name = format!("secret-{n}");
        declare_for_new_cluster(
            &argo,
            &name,
            &argo.commit_objects(&name, &[config_map(&name, "")]),
            "default",
        );
        until_object(&rig.away, &name, || drop(argo.api.apply(cluster_secret(&name, &addresses[n].url()))))
    });
    table.time(Row::Secret, Who::ArgoCd, took);

    let source = argo.commit("chart", |folder| {
        run_tool(tool("/bin/cp").arg("-r").arg(chart::large().folder.join(".")).arg(folder), "").success();
    });
    let addresses: Vec<_> = (0..chart::ROUNDS).map(|_| Proxy::new(&rig.cluster, Mode::Open)).collect();
    let took = rounds(chart::ROUNDS, |n| {
        let name = format!("chart-{n}");
        declare_for_new_cluster(&argo, &name, &source, &name);
        chart::until_applied(&rig.away, &name, || {
            drop(argo.api.apply(cluster_secret(&name, &addresses[n].url())));
        })
    });
    table.time(Row::Chart, Who::ArgoCd, took);

    rig.away.create_namespace("bulk");
    let application =
        ArgoCd::application("bulk", &argo.commit_objects("bulk", &config_maps(1000)), &url, "bulk");
    let (events, started) = (argo.api.watch("Application"), Instant::now());
    argo.api.apply(application);
    table.time(
        Row::Bulk,
        Who::ArgoCd,
        arrival(&events, |application| {
            application["metadata"]["name"] == "bulk" && application["status"]["sync"]["status"] == "Synced"
        }) - started,
    );
}
