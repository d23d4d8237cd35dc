//! `whenready apply`, against kubectl and Helm. Each time is that of the whole command.

use std::{process::Command, time::Duration};

use serde_json::{Value, json};
use testbed::{ChartServer, objects::With, run, tool};

use crate::{
    chart,
    rig::{Rig, config_maps, in_turns, program, timed},
    table::{Row, Table, Who},
};

fn apply(rig: &Rig) -> Command {
    let mut command = rig.cluster.tool(&program().to_string_lossy());
    command.env("WHENREADY_HELM", tool("helm").get_program()).args(["apply", "-f-"]);
    command
}

fn time(command: &mut Command, objects: &[Value]) -> Duration {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    timed(|| drop(run(command, list).success()))
}

pub fn run_all(rig: &Rig, table: &mut Table) {
    let namespace =
        |series: &str, round: usize| rig.away.create_namespace(&format!("{series}-{round}")).namespace;
    let objects = config_maps(1000);
    let mut ours = |round| {
        let name = namespace("ours", round);
        time(apply(rig).args(["--name", &name, "-n", &name]), &objects)
    };
    let mut kubectl = |round| {
        let arguments =
            ["apply", "--server-side", "--validate=false", "-f-", "-n", &namespace("kubectl", round)];
        time(rig.cluster.tool("kubectl").args(arguments), &objects)
    };
    let [ours, kubectl] = in_turns(7, [&mut ours, &mut kubectl]);
    table.time(Row::StandaloneBulk, Who::Whenready, ours);
    table.time(Row::StandaloneBulk, Who::Kubectl, kubectl);

    let server = ChartServer::start();
    server.publish([&chart::large()]);
    // The server goes on working on new CRDs after a round.
    let settle = || std::thread::sleep(Duration::from_secs(2));
    let mut ours = |round| {
        let name = namespace("chart", round);
        let manifest =
            chart::chart_manifest(&name, &server).with(json!({"spec": {"defaultNamespace": name}}));
        settle();
        time(&mut apply(rig), &[manifest, ChartServer::credentials("login")])
    };
    let mut helm = |round| {
        let name = namespace("helm", round);
        let arguments =
            ["install", "large", "large", "--insecure-skip-tls-verify", "--repo", server.url(), "-n", &name];
        settle();
        time(rig.cluster.tool("helm").args(arguments), &[])
    };
    let [ours, helm] = in_turns(7, [&mut ours, &mut helm]);
    table.time(Row::StandaloneChart, Who::Whenready, ours);
    table.time(Row::StandaloneChart, Who::Kubectl, helm);
}
