//! Real Kubernetes API servers on loopback, and the operator beside them.
//!
//! Everything here blocks, and panics with a reason when it fails. No process outlives the one that
//! started it, and none sees the developer's environment or kubeconfig.

mod api;
mod argocd;
mod browser;
mod charts;
mod echo;
mod etcd;
mod gateway;
mod git;
mod gitea;
mod node;
pub mod objects;
mod operator;
pub mod pki;
mod process;
mod proxy;
mod receiver;
mod server;
mod showcase;
mod throttle;
mod tls;
mod tools;
mod trouble;

use std::{
    fmt::Display,
    sync::LazyLock,
    time::{Duration, Instant},
};

pub use self::{
    api::{Api, Refusal, arrival, arrival_within, documents},
    argocd::ArgoCd,
    browser::Browser,
    charts::{CHART_LOGIN, Chart, ChartServer, IDENTITY_TOKEN},
    echo::EchoClusters,
    etcd::{Etcd, EtcdSnapshot},
    gateway::Gateway,
    git::{GIT_TOKEN, GitMode, GitServer, Repository, SshKey, git_tool},
    gitea::Gitea,
    node::{NODE_ADDRESS, Node},
    operator::{Management, Operator},
    process::{Port, Process, Signal, keep_running, scratch},
    proxy::{Mode, Proxy},
    receiver::{Message, Receiver},
    server::{HAS_WATCH_CACHE, MINOR_VERSION, OPERATOR_TOKEN, Request, Server, kubeconfig},
    showcase::mixed_fleet,
    throttle::Throttle,
    tools::{Output, installed, project_path, run, tool},
    trouble::{BadNeighbours, Churn, HangingWebhook, dead_webhook, hooked},
};

/// Runs what is async underneath: clients, watches and proxies.
pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
});

/// Far beyond what anything takes, even on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(90);

/// Waits until `check` passes. Its error says what is there instead.
#[track_caller]
pub fn until<T>(what: impl Display, mut check: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match check() {
            Ok(value) => return value,
            Err(instead) => assert!(started.elapsed() < TIMEOUT, "gave up waiting until {what}: {instead}"),
        }
        std::thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(200)),
        );
    }
}

/// For [`until`]: passes if `holds`.
pub fn require(holds: bool, instead: impl Display) -> Result<(), String> {
    if holds { Ok(()) } else { Err(instead.to_string()) }
}

pub fn median(mut samples: Vec<Duration>) -> Duration {
    samples.sort();
    samples[samples.len() / 2]
}
