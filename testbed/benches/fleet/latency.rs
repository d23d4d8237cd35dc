//! How long after its cause each reaction is on the target.

use std::{
    sync::mpsc::Receiver,
    time::{Duration, Instant},
};

use serde_json::Value;
use testbed::{
    Api, Mode, Proxy, RUNTIME, Signal, arrival, median,
    objects::{
        With, condition, config_map, credentials, definition, generator, has_reason, issuer, manifest, target,
    },
    run as run_tool, until,
};

use crate::{
    floor::Floor,
    rig::{Rig, config_maps, in_turns, rounds},
    table::{Row, Table, Who, ratio, show},
};

const ROUNDS: usize = 21;

/// The server starts its own watch on etcd after it answers, and that must not be measured too.
pub fn settled_watch(api: &Api, kind: &str) -> Receiver<(Instant, Value)> {
    let events = api.watch(kind);
    std::thread::sleep(Duration::from_millis(150));
    events
}

/// From the start of `cause` until a ConfigMap of this name is seen.
pub fn until_object(away: &Api, name: &str, cause: impl FnOnce()) -> Duration {
    let (events, started) = (settled_watch(away, "ConfigMap"), Instant::now());
    cause();
    arrival(&events, |object| object["metadata"]["name"] == name) - started
}

/// From when the CRD is seen established until its object is stored. `react` runs in between.
///
/// The API server has no watch for a kind that it does not serve yet. Polling it would add up to one interval to
/// the time, and compete with the requests that are being timed, so this watches etcd.
pub fn until_resource(rig: &Rig, group: &str, react: impl FnOnce()) -> Duration {
    let stored = rig.away_etcd.next_write(&issuer(group, "a"));
    let events = settled_watch(&rig.away, "CustomResourceDefinition");
    rig.away.apply(definition(group, "ClusterIssuer", false));
    let established = arrival(&events, |crd| {
        crd["spec"]["group"] == group && condition(crd, "Established")["status"] == "True"
    });
    react();
    stored.recv_timeout(Duration::from_mins(5)).unwrap() - established
}

/// From the start of an edit until the old value is seen again. `react` runs once the edit is seen.
pub fn until_repaired(away: &Api, name: &str, react: impl FnOnce()) -> Duration {
    let (events, started) = (settled_watch(away, "ConfigMap"), Instant::now());
    away.patch(&format!("ConfigMap/{name}"), r#"{"data": {"key": "edited"}}"#);
    arrival(&events, |object| object["data"]["key"] == "edited");
    react();
    arrival(&events, |object| object["metadata"]["name"] == name && object["data"]["key"] != "edited")
        - started
}

/// One round of the operator, on the work of `row`. The objects that drift are in the namespace `series`.
fn operator_round(rig: &Rig, row: Row, series: &str, n: usize) -> Duration {
    let wait_for = |name: &str, reason| {
        rig.home.until(&format!("ManagedManifest/{name}"), |manifest| has_reason(manifest, reason))
    };
    match row {
        Row::Secret => {
            let name = format!("{series}-secret-{n}");
            rig.home.apply(target(&name));
            rig.home.apply(manifest(&name, &name, &[config_map(&name, "")]));
            wait_for(&name, "WaitingForTarget");
            let took = until_object(&rig.away, &name, || {
                drop(rig.home.apply(credentials(&name, &rig.cluster.url())));
            });
            // Otherwise each round would add a watch on the same objects.
            rig.home.delete(&format!("Secret/{name}"));
            took
        }
        Row::Definition => {
            let (name, group) = (format!("{series}-kind-{n}"), format!("{series}{n}.example.test"));
            rig.home.apply(manifest(&name, "prod", &[issuer(&group, "a")]));
            wait_for(&name, "WaitingForKind");
            std::thread::sleep(Duration::from_millis(700));
            until_resource(rig, &group, || {})
        }
        _ => until_repaired(&rig.away.within(series), &format!("object-{n}"), || {}),
    }
}

/// One round of a client that is told at once, and then only has to apply.
fn client_round(
    rig: &Rig,
    row: Row,
    name: &str,
    connect_and_apply: impl Fn(&Value),
    apply: impl Fn(&Value),
) -> Duration {
    match row {
        Row::Secret => until_object(&rig.away, name, || {
            rig.home.apply(credentials(name, &rig.cluster.url()));
            rig.home.get(&format!("Secret/{name}"));
            connect_and_apply(&config_map(name, ""));
        }),
        Row::Definition => {
            let group = format!("{name}.example.test");
            until_resource(rig, &group, || {
                // Discovery can lag behind the CRD's condition, and a pause between tries would add to the time.
                let is_served =
                    || rig.away.request("GET", &format!("/apis/{group}/v1"), &Value::Null).is_ok();
                assert!((0..10_000).any(|_| is_served()), "{group} is not served");
                apply(&issuer(&group, "a"));
            })
        }
        _ => until_repaired(&rig.away, name, || apply(&config_map(name, ""))),
    }
}

pub fn run(rig: &Rig, table: &mut Table) {
    const ROWS: [Row; 3] = [Row::Secret, Row::Definition, Row::Drift];
    let _operator = rig.management.operator();
    rig.connect("prod", &rig.cluster.url());
    rig.deliver("alone", "prod", &config_maps(ROUNDS));

    let floor = Floor::new(&rig.cluster.url(), "default");
    let connected = |object: &Value| RUNTIME.block_on(floor.apply(object));
    let afresh = |object: &Value| {
        let mut floor = Floor::new(&rig.cluster.url(), "default");
        RUNTIME.block_on(floor.connect());
        RUNTIME.block_on(floor.deliver(std::slice::from_ref(object)));
    };
    let kubectl = |object: &Value| {
        let arguments = ["apply", "--server-side", "--force-conflicts", "--validate=false", "-f-"];
        run_tool(rig.cluster.tool("kubectl").args(arguments), object.to_string()).success();
    };
    for row in ROWS {
        let times = in_turns(
            ROUNDS,
            [
                &mut |n| operator_round(rig, row, "alone", n),
                &mut |n| client_round(rig, row, &format!("floor-{n}"), afresh, connected),
                &mut |n| client_round(rig, row, &format!("kubectl-{n}"), kubectl, kubectl),
            ],
        );
        for (who, took) in [Who::Whenready, Who::Floor, Who::Kubectl].into_iter().zip(times) {
            table.time(row, who, took);
        }
    }

    let mut hanging = Proxy::new(&rig.cluster, Mode::Open);
    for n in 0..100 {
        let name = format!("hanging-{n}");
        rig.connect(&name, &hanging.url());
        rig.deliver(&name, &name, &config_maps(1));
    }
    hanging.set(Mode::Hanging);
    (0..100).for_each(|n| {
        drop(rig.home.patch(
            &format!("ManagedManifest/hanging-{n}"),
            "metadata: {annotations: {whenready.dev/reconcile: now}}",
        ));
    });
    rig.deliver("beside", "prod", &config_maps(ROUNDS));
    let beside = ROWS.map(|row| show(rounds(ROUNDS, |n| operator_round(rig, row, "beside", n))));
    table.set(Row::Hanging, Who::Whenready, beside.join(", "));
}

/// Rounds with a ClusterTarget that is there already take turns with rounds in which a generator has to create it.
pub fn generated_target(rig: &Rig, table: &mut Table) {
    let _operator = rig.management.operator();
    rig.home.apply(generator("fleet"));
    let (mut written, mut generated) = (Vec::new(), Vec::new());
    for n in 0..2 * ROUNDS {
        let (name, is_generated) = (format!("cluster-{n}"), n % 2 == 1);
        let mut secret = credentials(&name, &rig.cluster.url());
        if is_generated {
            secret = secret.with("metadata: {labels: {fleet: fleet}}");
        } else {
            rig.home.apply(target(&name));
        }
        rig.home.apply(manifest(&name, &name, &[config_map(&name, "")]));
        rig.home
            .until(&format!("ManagedManifest/{name}"), |manifest| has_reason(manifest, "WaitingForTarget"));
        std::thread::sleep(Duration::from_millis(200));
        let took = until_object(&rig.away, &name, || drop(rig.home.apply(&secret)));
        if is_generated { &mut generated } else { &mut written }.push(took);
        rig.home.delete(&format!("Secret/{name}"));
    }
    table.set(Row::GeneratedTarget, Who::Whenready, ratio(median(generated), median(written)));
}

pub fn failover(rig: &Rig, table: &mut Table) {
    let mut leader = rig.replica();
    rig.connect("prod", &rig.cluster.url());
    rig.deliver("m", "prod", &[]);
    for (row, signal) in [(Row::Killed, Signal::KILL), (Row::Stopped, Signal::TERM)] {
        let slowest = (0..3).map(|n| {
            let (standby, name) = (rig.replica(), format!("after-{}-{n}", signal.as_raw()));
            let took = until_object(&rig.away, &name, || {
                let process = leader.process.as_mut().unwrap();
                process.signal(signal);
                until("it has ended", || process.exited().ok_or(String::new()));
                rig.home.apply(manifest(&name, "prod", &[config_map(&name, "")]));
            });
            leader = standby;
            took
        });
        table.time(row, Who::Whenready, slowest.max().unwrap());
    }
}
