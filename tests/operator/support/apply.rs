//! Runs `whenready apply` and `whenready delete`.

use std::{
    path::PathBuf,
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use super::*;

/// A namespace on a cluster that has no operator. It holds the records too.
pub struct Site {
    pub name: String,
    pub api: Api,
    pub kubeconfig: PathBuf,
}

impl Site {
    pub fn new() -> Self {
        Self::behind(&AWAY.url())
    }

    /// For another address of the shared cluster.
    pub fn behind(url: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("site-{:03}", COUNT.fetch_add(1, Ordering::Relaxed));
        Self { api: AWAY.api().create_namespace(&name), kubeconfig: kubeconfig_file(url), name }
    }

    /// With more of its spec given as YAML.
    pub fn manifest(&self, name: &str, objects: &[Value], spec: impl Display) -> Value {
        let spec = json!({"defaultNamespace": self.name}).with(spec);
        manifest(name, "unused", objects).with(json!({"spec": spec}))
    }

    /// A manifest `web` with its chart.
    pub fn chart(&self, chart: &Chart, objects: &[Value]) -> [Value; 2] {
        [
            chart.config_map("chart"),
            self.manifest("web", objects, "helm: {chartFrom: {configMapRef: {name: chart}}}"),
        ]
    }

    pub fn command(&self, arguments: &str, files: &[Value]) -> Command {
        let mut command = standalone(arguments, files);
        command.args(["--record-namespace", &self.name]).env("KUBECONFIG", &self.kubeconfig);
        command
    }

    pub fn run(&self, arguments: &str, files: &[Value]) -> Output {
        run(&mut self.command(arguments, files), "")
    }

    #[track_caller]
    pub fn apply(&self, files: &[Value]) -> String {
        self.run("apply", files).success()
    }

    /// Without the cluster's own.
    pub fn names(&self, kind: &str) -> Vec<String> {
        self.api.list(kind).iter().map(|object| text(&object["metadata"]["name"]).to_owned()).collect()
    }

    #[track_caller]
    pub fn value(&self, name: &str) -> String {
        text(&self.api.get(&format!("ConfigMap/{name}"))["data"]["key"]).to_owned()
    }

    /// Those so far, among the requests whose path has this in it.
    pub fn writes(&self, part: &str) -> usize {
        let is_counted = |request: &&Request| request.uri.contains(&self.name) && request.uri.contains(part);
        AWAY.requests().iter().filter(is_counted).filter(|request| request.is_write()).count()
    }
}

pub fn kubeconfig_file(url: &str) -> PathBuf {
    file("kubeconfig", kubeconfig(url, &json!({"token": OPERATOR_TOKEN})).to_string())
}

pub fn file(name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = scratch("file").join(name);
    std::fs::write(&path, content).unwrap();
    path
}

/// The command line with Helm and Kustomize, and without a kubeconfig.
pub fn standalone(arguments: &str, files: &[Value]) -> Command {
    let mut command = tool(BINARY);
    command.env("WHENREADY_HELM", tool("helm").get_program());
    command.env("WHENREADY_KUSTOMIZE", installed("kustomize").join("kustomize")).args(arguments.split(' '));
    if !files.is_empty() {
        command.arg("-f").arg(file("all.yaml", stream(files)));
    }
    command
}

/// A command that goes on while the test acts.
pub struct Running(pub Process);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(Process::spawn(command, &scratch("run").join("log")))
    }

    #[track_caller]
    pub fn until_printed(&mut self, words: &str) {
        until(format!("it has printed {words:?}"), || {
            let has_ended = self.0.exited().is_some();
            let log = self.0.log();
            assert!(log.contains(words) || !has_ended, "it has ended without {words:?}:\n{log}");
            require(log.contains(words), log)
        });
    }

    #[track_caller]
    pub fn ends_with(mut self, code: i32) -> String {
        let status = until("it has ended", || self.0.exited().ok_or_else(|| self.0.log()));
        assert_eq!(status.code(), Some(code), "{}", self.0.log());
        self.0.log()
    }
}

#[track_caller]
pub fn fails(output: &Output, words: &str) {
    assert!(output.code == 1 && output.stderr.contains(words), "{words} in {output:?}");
}
