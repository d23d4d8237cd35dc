//! Fresh clusters for each part, and ways to measure.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use testbed::{
    Api, Etcd, Management, Operator, Process, Server, arrival, median,
    objects::{With, config_map, credentials, has_reason, manifest, target},
};

pub struct Rig {
    pub management: Management,
    pub cluster: Server,
    pub home: Api,
    pub away: Api,
    pub away_etcd: Etcd,
}

impl Rig {
    pub fn start() -> Self {
        let (management, mut cluster) = (Management::start(program()), Server::started());
        Self {
            home: management.server.api(),
            away: cluster.api(),
            away_etcd: cluster.etcd(),
            management,
            cluster,
        }
    }

    /// As the chart runs it, Lease and all.
    pub fn replica(&self) -> Operator {
        let mut operator =
            Operator::spawn(self.management.command("whenready", &self.management.server.url()));
        operator.until_ready();
        operator
    }

    /// Serves one namespace. It may not be ready yet.
    pub fn operator_for(&self, namespace: &str) -> Operator {
        let mut command = self.management.command("whenready", &self.management.server.url());
        command.env("WHENREADY_NAMESPACES", namespace).env("WHENREADY_LEADER_ELECT", "false");
        Operator::spawn(command)
    }

    pub fn connect(&self, name: &str, url: &str) {
        self.home.apply(credentials(name, url));
        self.home.apply(target(name));
        self.home.until(&format!("ClusterTarget/{name}"), |target| has_reason(target, "Connected"));
    }

    /// From handing the manifest over until it is Ready. Its objects go to a namespace of its name.
    pub fn deliver(&self, name: &str, target: &str, objects: &[Value]) -> Duration {
        self.away.create_namespace(name);
        self.until_ready(&manifest(name, target, objects).with(json!({"spec": {"defaultNamespace": name}})))
    }

    pub fn until_ready(&self, manifest: &Value) -> Duration {
        let (events, started) = (self.home.watch("ManagedManifest"), Instant::now());
        let generation = self.home.apply(manifest)["metadata"]["generation"].take();
        let is_this_generation = |object: &Value| {
            object["metadata"]["name"] == manifest["metadata"]["name"]
                && object["metadata"]["generation"] == generation
        };
        arrival(&events, |object| is_this_generation(object) && has_reason(object, "Ready")) - started
    }
}

/// `make bench` builds it first.
pub fn program() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("release").join("whenready")
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

pub fn config_maps(count: usize) -> Vec<Value> {
    (0..count).map(|n| config_map(&format!("object-{n}"), &"x".repeat(100))).collect()
}

/// Takes the round's number, and returns what was measured.
type Round<'a> = &'a mut dyn FnMut(usize) -> Duration;

/// The median of some rounds.
pub fn rounds(count: usize, mut round: impl FnMut(usize) -> Duration) -> Duration {
    let [took] = in_turns(count, [&mut round]);
    took
}

/// The median of each contender's rounds. They take turns, so that a busy moment of the machine slows them all.
/// Between rounds, the servers get a moment to finish the last one's work.
pub fn in_turns<const N: usize>(count: usize, mut contenders: [Round<'_>; N]) -> [Duration; N] {
    let mut samples = [const { Vec::new() }; N];
    for n in 0..count {
        for (round, samples) in contenders.iter_mut().zip(&mut samples) {
            std::thread::sleep(Duration::from_millis(200));
            samples.push(round(n));
        }
    }
    samples.map(median)
}

/// User and system time, which the kernel counts in hundredths of a second.
pub fn cpu(process: &Process) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    Duration::from_millis(
        stat.split(' ').skip(13).take(2).map(|ticks| 10 * ticks.parse::<u64>().unwrap()).sum(),
    )
}

/// Sets things up on a few threads.
pub fn for_each(count: usize, work: impl Fn(usize) + Sync) {
    let work = &work;
    std::thread::scope(|threads| {
        (0..8).for_each(|first| _ = threads.spawn(move || (first..count).step_by(8).for_each(work)));
    });
}
