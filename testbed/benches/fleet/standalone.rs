//! `whenready apply`, against kubectl and Helm.

use std::{process::Command, time::Duration};

use serde_json::{Value, json};
use testbed::{Chart, ChartServer, objects::With, run, tool};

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

fn namespace(rig: &Rig, series: &str, round: usize) -> String {
    rig.away.create_namespace(&format!("{series}-{round}")).namespace
}

pub fn objects(rig: &Rig, table: &mut Table) {
    let objects = config_maps(1000);
    let mut ours = |round| {
        let name = namespace(rig, "ours", round);
        time(apply(rig).args(["--name", &name, "-n", &name]), &objects)
    };
    let mut kubectl = |round| {
        let arguments =
            ["apply", "--server-side", "--validate=false", "-f-", "-n", &namespace(rig, "kubectl", round)];
        time(rig.cluster.tool("kubectl").args(arguments), &objects)
    };
    let [ours, kubectl] = in_turns(7, [&mut ours, &mut kubectl]);
    table.time(Row::StandaloneBulk, Who::Whenready, ours);
    table.time(Row::StandaloneBulk, Who::Kubectl, kubectl);
}

/// The two ways to install a chart in a namespace.
struct Installers<'a> {
    rig: &'a Rig,
    server: ChartServer,
}

impl<'a> Installers<'a> {
    fn of(rig: &'a Rig, chart: &Chart) -> Self {
        let server = ChartServer::start();
        server.publish([chart]);
        Self { rig, server }
    }

    fn ours(&self, namespace: &str) -> Duration {
        let manifest = chart::chart_manifest(namespace, &self.server)
            .with(json!({"spec": {"defaultNamespace": namespace}}));
        time(&mut apply(self.rig), &[manifest, ChartServer::credentials("login")])
    }

    fn helm(&self, namespace: &str, flags: &[&str]) -> Duration {
        time(chart::helm_install(self.rig, &self.server, namespace).args(flags), &[])
    }
}

pub fn charts(rig: &Rig, table: &mut Table) {
    let plain = Installers::of(rig, &chart::without_definitions());
    let [ours, helm] = in_turns(
        7,
        [&mut |round| plain.ours(&namespace(rig, "ours-plain", round)), &mut |round| {
            plain.helm(&namespace(rig, "helm-plain", round), &[])
        }],
    );
    table.time(Row::StandalonePlainChart, Who::Whenready, ours);
    table.time(Row::StandalonePlainChart, Who::Kubectl, helm);

    let large = Installers::of(rig, &chart::large());
    // `apply` always waits until the CRDs are established.
    let [ours, helm, waiting] = in_turns(
        7,
        [
            &mut |round| settled(large.ours(&namespace(rig, "ours", round))),
            &mut |round| settled(large.helm(&namespace(rig, "helm", round), &[])),
            &mut |round| settled(large.helm(&namespace(rig, "wait", round), &["--wait"])),
        ],
    );
    table.time(Row::StandaloneChart, Who::Whenready, ours);
    table.set(Row::StandaloneChart, Who::Kubectl, format!("{}; {} with --wait", show(helm), show(waiting)));
}

/// As the operator's chart is measured: until a watch has shown the last object.
pub fn chart_until_applied(rig: &Rig, table: &mut Table) {
    let large = Installers::of(rig, &chart::large());
    let measure = |name: String, install: &dyn Fn(&str) -> Duration| {
        settled(chart::until_applied(&rig.away, &name, || _ = install(&name)))
    };
    let [ours, helm] = in_turns(
        7,
        [&mut |round| measure(format!("ours-{round}"), &|name| large.ours(name)), &mut |round| {
            measure(format!("helm-{round}"), &|name| large.helm(name, &[]))
        }],
    );
    table.time(Row::StandaloneChartApplied, Who::Whenready, ours);
    table.time(Row::StandaloneChartApplied, Who::Kubectl, helm);
}

/// The server goes on working on new CRDs after a round.
fn settled(took: Duration) -> Duration {
    std::thread::sleep(Duration::from_secs(2));
    took
}
