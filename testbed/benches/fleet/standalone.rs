//! `whenready apply`, against kubectl and Helm. Each time is that of the whole command.

use std::{process::Command, time::Duration};

use serde_json::{Value, json};
use testbed::{ChartServer, objects::With, run, tool};

use crate::{
    chart,
    rig::{Rig, config_maps, in_turns, program, timed},
    table::{Row, Table, Who, show},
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
    let helm = |series: &str, round, flags: &[&str]| {
        let name = namespace(series, round);
        let arguments =
            ["install", "large", "large", "--insecure-skip-tls-verify", "--repo", server.url(), "-n", &name];
        settle();
        time(rig.cluster.tool("helm").args(arguments).args(flags), &[])
    };
    // `apply` always waits until the CRDs are established.
    let [ours, plain, waiting] = in_turns(
        7,
        [&mut ours, &mut |round| helm("helm", round, &[]), &mut |round| helm("wait", round, &["--wait"])],
    );
    table.time(Row::StandaloneChart, Who::Whenready, ours);
    table.set(Row::StandaloneChart, Who::Kubectl, format!("{}; {} with --wait", show(plain), show(waiting)));
}
