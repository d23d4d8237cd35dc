//! Argo CD's real controllers, repository server and Redis, with a Git repository on disk.
//!
//! Its controller listens on all addresses, so run this through `scripts/offline.sh`.

use std::{net::TcpStream, path::PathBuf, process::Command};

use serde_json::{Value, json};

use crate::{
    Api, Port, Process, Server, installed,
    objects::{With, definition, object, secret},
    run, scratch, tool, until,
};

pub struct ArgoCd {
    /// In the namespace `argocd`.
    pub api: Api,
    repository: PathBuf,
    pub processes: Vec<Process>,
    _ports: [Port; 7],
}

impl ArgoCd {
    /// `settings` is the data of `argocd-cm`. It retries and heals as quickly as it can be made to.
    pub fn start(server: &Server, settings: &Value) -> Self {
        let api = server.api().create_namespace("argocd");
        // Its CRDs are in no package, so these take any content.
        for kind in ["Application", "AppProject", "ApplicationSet"] {
            let mut crd = definition("argoproj.io", kind, false);
            let version = &mut crd["spec"]["versions"][0];
            version["name"] = json!("v1alpha1");
            version["subresources"] =
                if kind == "ApplicationSet" { json!({"status": {}}) } else { json!({}) };
            api.apply(crd);
            api.until_exists(kind);
        }
        let part_of = "metadata: {labels: {app.kubernetes.io/part-of: argocd}}";
        api.apply(object("v1", "ConfigMap", "argocd-cm").with(part_of).with(json!({"data": settings})));
        api.apply(secret("argocd-secret", &[("server.secretkey", "unused")]).with(part_of));
        let anything = "spec: {sourceRepos: ['*'], destinations: [{server: '*', namespace: '*'}], clusterResourceWhitelist: [{group: '*', kind: '*'}]}";
        api.apply(object("argoproj.io/v1alpha1", "AppProject", "default").with(anything));

        let (folder, ports) = (scratch("argocd"), std::array::from_fn(|_| Port::reserve()));
        let [redis, repo, repo_metrics, metrics, set_metrics, set_probes, set_hooks] =
            ports.each_ref().map(|port: &Port| port.number);
        let spawn = |program: &str, name: &str, arguments: String| {
            let mut command = tool(installed("argocd").join(program));
            command
                .args(arguments.split(' '))
                .current_dir(&folder)
                .env("KUBECONFIG", server.kubeconfig_path());
            command
                .env("PATH", format!("{}:/usr/bin:/bin", installed("test").display()))
                .env("ARGOCD_BINARY_NAME", name);
            command.envs(
                ["TMPDIR", "ARGOCD_TLS_DATA_PATH", "ARGOCD_SSH_DATA_PATH", "ARGOCD_PLUGINSOCKFILEPATH"]
                    .map(|name| (name, scratch("argocd"))),
            );
            command.envs([("ARGOCD_FAKE_IN_CLUSTER", "true"), ("ARGOCD_GPG_ENABLED", "false")]);
            command.envs([
                ("ARGOCD_SYNC_WAVE_DELAY", "0"),
                ("ARGOCD_K8S_CLIENT_QPS", "1000"),
                ("ARGOCD_K8S_CLIENT_BURST", "2000"),
            ]);
            Process::spawn(&mut command, &folder.join(format!("{name}.log")))
        };
        let (redis_flag, cluster) = (
            format!("--redis 127.0.0.1:{redis}"),
            format!("--kubeconfig {} --namespace argocd", server.kubeconfig_path().display()),
        );
        let mut processes = vec![
            spawn("redis-server", "redis", format!("--bind 127.0.0.1 --port {redis} --appendonly no")),
            spawn(
                "argocd",
                "argocd-repo-server",
                format!("--address 127.0.0.1 --port {repo} --metrics-port {repo_metrics} {redis_flag}"),
            ),
        ];
        until("the repository server listens", || {
            processes.iter_mut().for_each(Process::assert_alive);
            TcpStream::connect(("127.0.0.1", repo)).map_err(|error| error.to_string())
        });
        let healing = "--self-heal-timeout-seconds 0 --self-heal-backoff-timeout-seconds 0";
        let listeners = format!(
            "--metrics-addr 127.0.0.1:{set_metrics} --probe-addr 127.0.0.1:{set_probes} --webhook-addr 127.0.0.1:{set_hooks}"
        );
        processes.extend([
            spawn(
                "argocd",
                "argocd-application-controller",
                format!(
                    "{cluster} {redis_flag} --repo-server 127.0.0.1:{repo} --metrics-port {metrics} {healing}"
                ),
            ),
            spawn(
                "argocd",
                "argocd-applicationset-controller",
                format!("{cluster} --argocd-repo-server 127.0.0.1:{repo} {listeners}"),
            ),
        ]);
        let argo = Self { api, repository: scratch("repository"), processes, _ports: ports };
        argo.git("init --initial-branch=main");
        argo
    }

    fn git(&self, arguments: &str) -> String {
        let mut git = Command::new("git");
        git.current_dir(&self.repository).env("GIT_CONFIG_GLOBAL", "/dev/null");
        run(
            git.args(["-c", "user.name=testbed", "-c", "user.email=testbed@example.test"])
                .args(arguments.split(' ')),
            "",
        )
        .success()
    }

    /// Commits what `fill` puts into a folder, and returns an Application's `source` for it.
    pub fn commit(&self, folder: &str, fill: impl FnOnce(PathBuf)) -> Value {
        std::fs::create_dir_all(self.repository.join(folder)).unwrap();
        fill(self.repository.join(folder));
        self.git("add --all");
        self.git("commit --message=change");
        json!({
            "repoURL": format!("file://{}", self.repository.display()),
            "path": folder,
            "targetRevision": self.git("rev-parse HEAD").trim(),
        })
    }

    pub fn commit_objects(&self, folder: &str, objects: &[Value]) -> Value {
        let text =
            objects.iter().map(|object| ["---\n", &object.to_string(), "\n"].concat()).collect::<String>();
        self.commit(folder, |path| std::fs::write(path.join("objects.yaml"), text).unwrap())
    }

    /// An Application that syncs, heals and retries by itself.
    pub fn application(name: &str, source: &Value, server: &str, namespace: &str) -> Value {
        let policy = json!({
            "automated": {"prune": true, "selfHeal": true},
            "syncOptions": ["ServerSideApply=true", "SkipDryRunOnMissingResource=true"],
            "retry": {"limit": -1, "backoff": {"duration": "1s", "factor": 1, "maxDuration": "1s"}},
        });
        let spec = json!({
            "project": "default",
            "source": source,
            "destination": {"server": server, "namespace": namespace},
            "syncPolicy": policy,
        });
        object("argoproj.io/v1alpha1", "Application", name).with(json!({"spec": spec}))
    }
}
