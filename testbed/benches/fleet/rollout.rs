//! What a rollout costs: between two stages, while it waits, and for a large fleet.

use std::{
    sync::mpsc::Receiver,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use testbed::{
    Server, arrival, median,
    objects::{With, config_map, credentials, has_reason, manifest, target},
};

use crate::{
    rig::{Rig, for_each, rounds},
    table::{Row, Table, Who, ratio},
};

const STAGES: [&str; 3] = ["a", "b", "c"];
const AT_REST: Duration = Duration::from_secs(15);

/// Each target has a namespace of its name, which starts with the name of its stage.
fn add_targets(rig: &Rig, clusters: &[&Server], count: usize) {
    let apis: Vec<_> = clusters.iter().map(|cluster| cluster.api()).collect();
    for_each(count, |n| {
        let stage = STAGES[n % STAGES.len()];
        let name = format!("{stage}-{n}");
        apis[n % apis.len()].create_namespace(&name);
        rig.home.apply(credentials(&name, &clusters[n % clusters.len()].url()));
        rig.home.apply(target(&name).with(json!({"metadata": {"labels": {"stage": stage}}})));
    });
}

fn fleet_manifest(objects: usize, value: &str, is_staged: bool) -> Value {
    let object = |n| config_map(&format!("o{n}"), value).with("metadata: {namespace: '<< target.name >>'}");
    let stages = STAGES.map(|name| json!({"name": name, "selector": {"matchLabels": {"stage": name}}}));
    let rollout = is_staged.then(|| json!({"stages": stages}));
    manifest("m", "", &(0..objects).map(object).collect::<Vec<_>>())
        .with(json!({"spec": {"targetRef": null, "targetSelector": {}, "rollout": rollout}}))
}

/// From the last Delivery of stage `a` saying Ready, to the first object of stage `b` having `value`.
fn gap(
    deliveries: &Receiver<(Instant, Value)>,
    objects: &[Receiver<(Instant, Value)>],
    value: &str,
) -> Duration {
    let is_in = |stage: &str, name: &Value| name.as_str().is_some_and(|name| name.starts_with(stage));
    let is_ready = |(_, event): &(Instant, Value)| {
        is_in("a-", &event["object"]["spec"]["targetName"]) && has_reason(&event["object"], "Ready")
    };
    let is_applied = |(_, event): &(Instant, Value)| {
        is_in("b-", &event["object"]["metadata"]["namespace"]) && event["object"]["data"]["key"] == value
    };
    let ready_at = deliveries.try_iter().filter(is_ready).map(|(at, _)| at).max().unwrap();
    let applied = objects.iter().flat_map(Receiver::try_iter).filter(is_applied);
    applied.map(|(at, _)| at).min().unwrap() - ready_at
}

pub fn between_stages(rig: &Rig, table: &mut Table) {
    let _operator = rig.replica();
    add_targets(rig, &[&rig.cluster], 30);
    rig.until_ready(&fleet_manifest(1, "", true));
    let (deliveries, objects) = (rig.home.watch("Delivery"), [rig.away.within("").watch("ConfigMap")]);
    let took = rounds(21, |round| {
        // More than ten edits in quick succession are taken in once a second.
        std::thread::sleep(Duration::from_secs(1));
        rig.until_ready(&fleet_manifest(1, &round.to_string(), true));
        gap(&deliveries, &objects, &round.to_string())
    });
    table.time(Row::NextStage, Who::Whenready, took);

    let writes = || {
        let requests = [&rig.management.server, &rig.cluster].into_iter().flat_map(Server::requests);
        let is_operator = |user: &str| user == "operator" || user.ends_with(":whenready");
        requests
            .filter(|request| {
                request.is_write() && is_operator(&request.user) && !request.uri.contains("/leases")
            })
            .count()
    };
    let counts = [(0, "soak", "1h", "Soaking"), (1, "approval", "Manual", "AwaitingApproval")].map(
        |(stage, field, value, state)| {
            let mut waiting = fleet_manifest(1, field, true);
            waiting["spec"]["rollout"]["stages"][stage][field] = json!(value);
            let events = rig.home.watch("ManagedManifest");
            rig.home.apply(waiting);
            arrival(&events, |manifest| manifest["status"]["rollout"]["stages"][stage]["state"] == state);
            std::thread::sleep(Duration::from_secs(1));
            let before = writes();
            std::thread::sleep(AT_REST);
            format!("{} writes", writes() - before)
        },
    );
    table.set(Row::RolloutAtRest, Who::Whenready, counts.join("; "));
}

pub fn many_targets(rig: &Rig, table: &mut Table) {
    let second = Server::started();
    let clusters = [&rig.cluster, &second];
    add_targets(rig, &clusters, 500);
    let _operator = rig.replica();
    rig.until_ready(&fleet_manifest(20, "", false));
    let (mut plain, mut staged, mut gaps) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..3 {
        for (is_staged, samples) in [(false, &mut plain), (true, &mut staged)] {
            // Adding or removing the rollout is an edit of its own, which is not timed.
            let value = format!("{round}-{is_staged}");
            let last = rig.home.get("ManagedManifest/m")["spec"]["manifests"][0]["data"]["key"].take();
            rig.home.apply(fleet_manifest(20, last.as_str().unwrap(), is_staged));
            rig.home.until("ManagedManifest/m", |manifest| has_reason(manifest, "Ready"));
            std::thread::sleep(Duration::from_secs(5));
            let deliveries = rig.home.watch("Delivery");
            let objects = clusters.map(|cluster| cluster.api().within("").watch("ConfigMap"));
            samples.push(rig.until_ready(&fleet_manifest(20, &value, is_staged)));
            gaps.extend(is_staged.then(|| gap(&deliveries, &objects, &value)));
        }
    }
    table.set(Row::RolloutFleet, Who::Whenready, ratio(median(staged), median(plain)));
    table.time(Row::NextStageInFleet, Who::Whenready, median(gaps));
}
