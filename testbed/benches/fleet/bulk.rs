//! A thousand objects on one target, and what they cost afterwards.

use std::time::Duration;

use serde_json::json;
use testbed::{Mode, Proxy, RUNTIME, Request, Server, Signal, objects::config_map, run as run_tool};

use crate::{
    floor::Floor,
    rig::{Rig, config_maps, cpu, in_turns, rounds, timed},
    table::{Row, Table, Who, show},
};

pub fn run(rig: &Rig, table: &mut Table) {
    let (mut operator, objects) = (rig.replica(), config_maps(1000));
    let cpu_times = || {
        let of = |server: &Server| server.processes().map(cpu).sum();
        [cpu(operator.process.as_ref().unwrap()), of(&rig.management.server), of(&rig.cluster)]
    };
    let delayed = Proxy::new(&rig.cluster, Mode::Slow(Duration::from_millis(50)));
    for (row, series, url, count) in
        [(Row::Bulk, "near", rig.cluster.url(), 5), (Row::DelayedBulk, "far", delayed.url(), 3)]
    {
        let mut operator_round = |n| {
            let name = format!("{series}-{n}");
            rig.connect(&name, &url);
            let before = cpu_times();
            let took = rig.deliver(&name, &name, &objects);
            let [in_operator, home, away] = [0, 1, 2].map(|n| show(cpu_times()[n].saturating_sub(before[n])));
            eprintln!(
                "    CPU: {in_operator} in the operator, {home} in the management cluster, {away} in the target"
            );
            rig.home.delete(&format!("Secret/{name}"));
            took
        };
        let mut floor_round = |n| {
            let mut floor =
                Floor::new(&url, &rig.away.create_namespace(&format!("{series}-floor-{n}")).namespace);
            RUNTIME.block_on(floor.connect());
            timed(|| RUNTIME.block_on(floor.deliver(&objects)))
        };
        let [took, floor] = in_turns(count, [&mut operator_round, &mut floor_round]);
        table.time(row, Who::Whenready, took);
        table.time(row, Who::Floor, floor);
        let took = rounds(if row == Row::Bulk { 3 } else { 1 }, |n| {
            let namespace = rig.away.create_namespace(&format!("{series}-kubectl-{n}")).namespace;
            let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
            let arguments =
                ["apply", "--server-side", "--validate=false", "--server", &url, "-n", &namespace, "-f-"];
            timed(|| drop(run_tool(rig.cluster.tool("kubectl").args(arguments), list).success()))
        });
        table.time(row, Who::Kubectl, took);
    }

    let (counted, mut edited) = (Proxy::new(&rig.cluster, Mode::Open), objects.clone());
    let (_, first) = requests_during(rig, || {
        rig.connect("prod", &counted.url());
        rig.deliver("m", "prod", &objects);
    });
    edited[500] = config_map("object-500", "edited");
    let (_, away) = requests_during(rig, || _ = rig.deliver("m", "prod", &edited));
    table.set(Row::Edit, Who::Whenready, format!("{} apply", writes(&away)));

    let (home, away) = requests_during(rig, || std::thread::sleep(Duration::from_secs(30)));
    let open = first.iter().chain(&away).filter(|request| request.verb == "watch").count();
    let connections = counted.connections();
    let result = format!(
        "{} writes but the Lease, {open} watch, {connections} connection",
        writes(&home) + writes(&away)
    );
    table.set(Row::Idle, Who::Whenready, result);

    let (home, away) = requests_during(rig, || {
        let process = operator.process.as_mut().unwrap();
        process.signal(Signal::TERM);
        testbed::until("it has ended", || process.exited().ok_or(String::new()));
        operator.restart();
        std::thread::sleep(Duration::from_secs(5));
    });
    table.set(
        Row::Restart,
        Who::Whenready,
        format!("{} applies, {} status writes", writes(&away), writes(&home)),
    );
}

/// On the management cluster, and on the target.
fn requests_during(rig: &Rig, work: impl FnOnce()) -> (Vec<Request>, Vec<Request>) {
    let servers: [&Server; 2] = [&rig.management.server, &rig.cluster];
    let before = servers.map(|server| server.requests().len());
    work();
    [0, 1].map(|side| servers[side].requests().split_off(before[side])).into()
}

fn writes(requests: &[Request]) -> usize {
    requests.iter().filter(|request| request.is_write() && !request.uri.contains("/leases")).count()
}
