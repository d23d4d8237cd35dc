//! One cluster: kube-apiserver, its etcd, and controllers where they matter.

use std::{fs, path::PathBuf, process::Command, sync::LazyLock};

use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Api, Etcd, EtcdSnapshot, Port, Process, Signal, pki::AUTHORITY, run, scratch, tool, until};

const ADMIN_TOKEN: &str = "admin-token";
/// An administrator too, under a name of its own, so that its requests can be counted.
pub const OPERATOR_TOKEN: &str = "operator-token-4f9a1c";

/// The minor version of Kubernetes, such as 34 for 1.34.
pub static MINOR_VERSION: LazyLock<u32> = LazyLock::new(|| {
    run(tool("kube-apiserver").arg("--version"), "").success().split('.').nth(1).unwrap().parse().unwrap()
});

/// Real clusters run with it. It needs an etcd that can tell it how far it is.
pub static HAS_WATCH_CACHE: LazyLock<bool> = LazyLock::new(|| {
    let output = run(tool("etcd").env("ETCD_UNSUPPORTED_ARCH", "arm64").arg("--version"), "").success();
    let numbers = output.split_whitespace().nth(2).unwrap().split(['.', '-']).take(3);
    let version: Vec<u32> = numbers.map(|number| number.parse().unwrap()).collect();
    version >= vec![3, 5, 13]
});

/// Servers that start together on a few cores all time out.
static STARTING: Mutex<()> = Mutex::new(());

pub struct Server {
    pub port: Port,
    /// More flags for the next start.
    pub flags: Vec<String>,
    folder: PathBuf,
    etcd_ports: [Port; 2],
    api: Option<Process>,
    others: Vec<Process>,
}

/// One line of the audit log.
#[derive(Debug)]
pub struct Request {
    pub verb: String,
    pub uri: String,
    pub user: String,
}

impl Request {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }
}

impl Server {
    /// A cluster that has an address and credentials, and does not exist yet.
    pub fn planned() -> Self {
        let (folder, identity) = (scratch("cluster"), AUTHORITY.server());
        let tokens =
            format!("{ADMIN_TOKEN},admin,1,system:masters\n{OPERATOR_TOKEN},operator,2,system:masters\n");
        let audit = json!({
            "apiVersion": "audit.k8s.io/v1", "kind": "Policy",
            // The one stage that is left is logged before the request has any effect.
            "omitStages": ["ResponseStarted", "ResponseComplete"],
            "rules": [{"level": "None", "users": ["admin", "system:apiserver"]}, {"level": "Metadata"}],
        });
        let port = Port::reserve();
        for (name, content) in [
            ("ca.crt", AUTHORITY.pem()),
            ("server.crt", identity.certificate),
            ("server.key", identity.key),
            ("tokens.csv", tokens),
            ("audit.json", audit.to_string()),
            ("kubeconfig", kubeconfig(&port.url("https"), &json!({"token": ADMIN_TOKEN})).to_string()),
        ] {
            fs::write(folder.join(name), content).unwrap();
        }
        Self {
            port,
            flags: Vec::new(),
            folder,
            etcd_ports: [Port::reserve(), Port::reserve()],
            api: None,
            others: Vec::new(),
        }
    }

    pub fn started() -> Self {
        let mut server = Self::planned();
        server.start();
        server
    }

    /// Its etcd, which is started if it does not run yet.
    pub fn etcd(&mut self) -> Etcd {
        if self.others.is_empty() {
            let [client, peer] = self.etcd_ports.each_ref().map(|port| port.url("http"));
            let mut etcd = tool("etcd");
            etcd.args(["--data-dir=etcd", "--unsafe-no-fsync", "--listen-peer-urls", &peer]);
            etcd.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
            etcd.args([
                "--initial-advertise-peer-urls",
                &peer,
                "--initial-cluster",
                &format!("default={peer}"),
            ]);
            etcd.env("ETCD_UNSUPPORTED_ARCH", "arm64");
            self.others.push(self.spawn(&mut etcd, "etcd"));
        }
        Etcd::at(self.etcd_ports[0].number)
    }

    /// Starts it, or starts it again with the data that it had.
    pub fn start(&mut self) {
        let _turn = STARTING.lock();
        self.launch();
    }

    /// Kills it and starts it again, with as short an outage as there can be.
    pub fn restart(&mut self) {
        let _turn = STARTING.lock();
        self.stop();
        self.launch();
    }

    fn launch(&mut self) {
        self.etcd();
        let client = self.etcd_ports[0].url("http");
        let mut command = tool("kube-apiserver");
        command.args(["--etcd-servers", &client, &format!("--secure-port={}", self.port.number)]).args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            // Keeps calls to webhooks and aggregated servers on loopback.
            "--service-cluster-ip-range=127.96.0.0/16",
            &format!("--watch-cache={}", *HAS_WATCH_CACHE),
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--service-account-key-file=server.crt",
            "--service-account-signing-key-file=server.key",
            "--service-account-issuer=https://kubernetes.test",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--audit-policy-file=audit.json",
            "--audit-log-path=audit.log",
        ]);
        if *MINOR_VERSION < 30 {
            command.args([
                "--feature-gates=ValidatingAdmissionPolicy=true",
                "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            ]);
        }
        let mut process = self.spawn(command.args(&self.flags), "kube-apiserver");
        let api = self.api();
        until("the API server is ready", || {
            process.assert_alive();
            api.request("GET", "/readyz", &Value::Null).map_err(|refusal| refusal.message)?;
            api.try_get("Namespace/kube-system")
                .and(api.try_get("Namespace/default"))
                .ok_or("no namespaces".to_owned())
        });
        self.api = Some(process);
    }

    /// Copies etcd's data. The cluster is down meanwhile.
    pub fn snapshot(&mut self) -> EtcdSnapshot {
        self.stop();
        self.others.clear();
        let snapshot = EtcdSnapshot(scratch("snapshot").join("etcd"));
        run(Command::new("cp").arg("-R").arg(self.folder.join("etcd")).arg(&snapshot.0), "").success();
        self.start();
        snapshot
    }

    /// Goes back to a snapshot. With `bump`, etcd's revision is moved past the lost writes and its history is
    /// compacted, as `etcdutl snapshot restore --bump-revision --mark-compacted` does.
    pub fn restore(&mut self, snapshot: EtcdSnapshot, bump: bool) {
        self.stop();
        let lost_revision = self.etcd().revision();
        self.others.clear();
        fs::remove_dir_all(self.folder.join("etcd")).unwrap();
        fs::rename(snapshot.0, self.folder.join("etcd")).unwrap();
        if bump {
            self.etcd().bump_past(lost_revision);
        }
        self.start();
    }

    /// Garbage collection, namespace deletion, role aggregation and Job TTLs. Define CRDs first.
    pub fn start_controllers(&mut self) {
        let mut command = tool("kube-controller-manager");
        command.args([
            "--kubeconfig=kubeconfig",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=200",
        ]);
        command.arg("--controllers=garbagecollector,namespace,clusterrole-aggregation,ttl-after-finished");
        self.others.push(self.spawn(&mut command, "kube-controller-manager"));
    }

    fn spawn(&self, command: &mut Command, name: &str) -> Process {
        Process::spawn(command.current_dir(&self.folder), &self.folder.join(format!("{name}.log")))
    }

    /// Its certificates and keys.
    pub fn folder(&self) -> &std::path::Path {
        &self.folder
    }

    pub fn stop(&mut self) {
        self.api = None;
    }

    pub fn signal(&self, signal: Signal) {
        self.api.as_ref().unwrap().signal(signal);
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.api.iter().chain(&self.others)
    }

    pub fn into_processes(self) -> Vec<Process> {
        self.api.into_iter().chain(self.others).collect()
    }

    pub fn url(&self) -> String {
        self.port.url("https")
    }

    /// An administrator's client.
    pub fn api(&self) -> Api {
        Api::new(&self.url(), ADMIN_TOKEN)
    }

    /// An administrator's kubeconfig file.
    pub fn kubeconfig_path(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    /// kubectl, helm or any other program that honours `KUBECONFIG`, as an administrator.
    pub fn tool(&self, name: &str) -> Command {
        let mut command = tool(name);
        command.env("KUBECONFIG", self.kubeconfig_path());
        command
    }

    /// All requests so far but the administrator's.
    pub fn requests(&self) -> Vec<Request> {
        let log = fs::read_to_string(self.folder.join("audit.log")).unwrap_or_default();
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        events
            .map(|e| Request {
                verb: text(&e["verb"]),
                uri: text(&e["requestURI"]),
                user: text(&e["user"]["username"]),
            })
            .collect()
    }
}

pub fn kubeconfig(server: &str, user: &Value) -> Value {
    let cluster = json!({"server": server, "certificate-authority-data": STANDARD.encode(AUTHORITY.pem())});
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "main",
        "contexts": [{"name": "main", "context": {"cluster": "main", "user": "main"}}],
        "clusters": [{"name": "main", "cluster": cluster}],
        "users": [{"name": "main", "user": user}],
    })
}
