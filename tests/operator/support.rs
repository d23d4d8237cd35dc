//! Two clusters that all tests share. Each test gets a namespace on both, and an operator of its own.

pub mod apply;
pub mod charts;
pub mod git;
pub mod guide;
pub mod rollouts;
pub mod sops;
pub mod stand_ins;

use std::{
    fmt::Display,
    process::Command,
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

pub use serde_json::{Value, json};
pub use testbed::{objects::*, *};

pub const BINARY: &str = env!("CARGO_BIN_EXE_whenready");

pub static HOME: LazyLock<Management> = LazyLock::new(|| {
    let mut management = Management::start(BINARY);
    management.server.start_controllers();
    management
});

pub static AWAY: LazyLock<Server> = LazyLock::new(|| {
    let mut server = Server::started();
    server.start_controllers();
    server
});

/// For the spec of a manifest that is meant to leave targets without an approval.
pub const MAY_LEAVE: &str = "removalLimit: {targets: 100%}";

pub struct Case {
    /// The name of the case's namespace on both clusters.
    pub name: String,
    /// The management cluster.
    pub home: Api,
    /// The target cluster.
    pub away: Api,
    /// Between the operator and the target.
    pub proxy: Proxy,
    pub operator: Operator,
}

impl Case {
    /// With a ClusterTarget `prod` for the shared cluster.
    pub fn new() -> Self {
        Self::bare().connected()
    }

    /// Like [`Self::new`], for a test that has to take its next step within the grace period before a prune.
    pub fn with_full_grace() -> Self {
        Self::custom(&AWAY, |command, _| _ = command.env_remove("WHENREADY_GRACE")).connected()
    }

    pub fn bare() -> Self {
        Self::custom(&AWAY, |_, _| {})
    }

    /// `configure` gets the operator's command and the name of the namespace.
    pub fn custom(cluster: &Server, configure: impl FnOnce(&mut Command, &str)) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("case-{:03}", COUNT.fetch_add(1, Ordering::Relaxed));
        let (home, away) = (HOME.server.api().create_namespace(&name), cluster.api().create_namespace(&name));
        let mut command = HOME.command("whenready", &HOME.server.url());
        command.env("WHENREADY_LEADER_ELECT", "false");
        command.env("WHENREADY_GRACE", "1s").env("WHENREADY_SOURCE_GRACE", "1s");
        configure(command.env("WHENREADY_NAMESPACES", &name).env("WHENREADY_LOG_LEVEL", "debug"), &name);
        let mut operator = Operator::spawn(command);
        operator.until_ready();
        Self { name, home, away, proxy: Proxy::new(cluster, Mode::Open), operator }
    }

    /// With a release of the chart of its own, for what needs other permissions. `NS` in a value stands for
    /// the case's namespace. The release has that name with `-release`.
    pub fn with_values(values: &[&str]) -> Self {
        let mut case = Self::bare();
        case.operator.kill();
        case.upgrade(values);
        case
    }

    /// Installs or upgrades the case's own release, and starts its operator.
    pub fn upgrade(&mut self, values: &[&str]) {
        let release = format!("{}-release", self.name);
        let own = ["crds.install=false", "leaderElect=false", "namespaces={NS}"];
        let values: Vec<_> = own.iter().chain(values).map(|value| value.replace("NS", &self.name)).collect();
        HOME.install(&release, &values.iter().map(String::as_str).collect::<Vec<_>>());
        self.operator.kill();
        self.operator = Operator::spawn(HOME.command(&release, &HOME.server.url()));
        self.operator.until_ready();
    }

    pub fn connected(self) -> Self {
        self.home.apply(credentials("prod", &self.proxy.url()));
        self.home.apply(target("prod"));
        self
    }

    /// A Secret with these values, and a ClusterTarget of the same name with more of its spec given as YAML.
    pub fn register(&self, name: &str, values: &[(&str, &str)], spec: impl Display) {
        self.home.apply(secret(name, values));
        let mut resource = target(name);
        resource["spec"] = resource["spec"].take().with(spec);
        self.home.apply(resource);
    }

    /// Shows that a target works, by delivering a ConfigMap of its name in a manifest of its name.
    #[track_caller]
    pub fn deliver_through(&self, target: &str) {
        self.deliver(target, &[config_map(target, "1")], json!({"targetRef": {"name": target}}));
        assert_eq!(self.value(target), "1");
    }

    /// An API group that no other test uses.
    pub fn group(&self) -> String {
        format!("{}.example.test", self.name)
    }

    /// Defines a kind on the target. Returns it as `Kind.group`.
    pub fn define(&self, kind: &str, prints_ready: bool) -> String {
        self.away.apply(definition(&self.group(), kind, prints_ready));
        let kind = format!("{kind}.{}", self.group());
        self.away.until_exists(&kind);
        kind
    }

    pub fn custom_object(&self, kind: &str, name: &str) -> Value {
        object(&format!("{}/v1", self.group()), kind, name)
    }

    /// A manifest for `prod`, with more of its spec given as YAML.
    pub fn manifest(&self, name: &str, objects: &[Value], spec: impl Display) -> Value {
        let mut resource = manifest(name, "prod", objects);
        resource["spec"] = resource["spec"].take().with(json!({"defaultNamespace": self.name})).with(spec);
        resource
    }

    #[track_caller]
    pub fn declare(&self, name: &str, objects: &[Value], spec: impl Display) {
        self.home.apply(self.manifest(name, objects, spec));
    }

    /// Declares a manifest, and waits until it is Ready.
    #[track_caller]
    pub fn deliver(&self, name: &str, objects: &[Value], spec: impl Display) {
        self.declare(name, objects, spec);
        self.expect(name, "Ready", "");
    }

    /// Waits until a manifest has this reason, and these words in its message.
    #[track_caller]
    pub fn expect(&self, name: &str, reason: &str, words: &str) -> Value {
        expect(&self.home, &format!("ManagedManifest/{name}"), reason, words)
    }

    #[track_caller]
    pub fn expect_target(&self, name: &str, reason: &str, words: &str) -> Value {
        expect(&self.home, &format!("ClusterTarget/{name}"), reason, words)
    }

    #[track_caller]
    pub fn expect_event(&self, kind: &str, reason: &str, words: &str) {
        until(format!("a {kind} event {reason} says {words}"), || {
            let events = self.home.list("Event");
            let is_it = |event: &Value| {
                event["type"] == kind && event["reason"] == reason && text(&event["message"]).contains(words)
            };
            require(
                events.iter().any(is_it),
                json!(events.iter().map(|event| &event["message"]).collect::<Vec<_>>()),
            )
        });
    }

    /// Deletes a manifest, and waits until it is gone.
    #[track_caller]
    pub fn remove(&self, name: &str) {
        self.home.delete(&format!("ManagedManifest/{name}"));
        self.home.until_gone(&format!("ManagedManifest/{name}"));
    }

    #[track_caller]
    pub fn delivery(&self, manifest: &str) -> Value {
        self.home
            .list("Delivery")
            .into_iter()
            .find(|delivery| delivery["spec"]["manifestName"] == manifest)
            .unwrap()
    }

    /// The `key` of a ConfigMap on the target.
    #[track_caller]
    pub fn value(&self, name: &str) -> String {
        text(&self.away.get(&format!("ConfigMap/{name}"))["data"]["key"]).to_owned()
    }

    /// Takes as long as a prune does. What is still there afterwards was not about to be pruned.
    pub fn outlast_a_prune(&self) {
        self.outlast_a_prune_on("prod");
    }

    pub fn outlast_a_prune_on(&self, target: &str) {
        let spec = json!({"targetRef": {"name": target}, "removalLimit": {"objects": "100%"}});
        self.deliver("clock", &[config_map("clock", "")], &spec);
        self.deliver("clock", &[], &spec);
    }

    /// The operator's writes to the target so far, among those whose path has this in it.
    pub fn writes(&self, part: &str) -> usize {
        let is_counted = |request: &&Request| {
            request.user == "operator" && request.uri.contains(&self.name) && request.uri.contains(part)
        };
        AWAY.requests().iter().filter(is_counted).filter(|request| request.is_write()).count()
    }

    /// The operator's writes to the management cluster so far.
    pub fn writes_at_home(&self) -> usize {
        let is_counted = |request: &&Request| {
            request.user.ends_with(":whenready")
                && request.uri.contains(&self.name)
                && !request.uri.contains("/events")
        };
        HOME.server.requests().iter().filter(is_counted).filter(|request| request.is_write()).count()
    }

    /// Everything that the operator has said anywhere.
    pub fn all_output(&self) -> String {
        let statuses = ["ClusterTarget", "ManagedManifest", "Delivery"].map(|kind| self.home.list(kind));
        let statuses: Vec<_> = statuses.iter().flatten().map(|resource| &resource["status"]).collect();
        format!(
            "{} {} {} {}",
            json!(statuses),
            self.home.get("Event"),
            self.operator.log(),
            self.operator.http("/metrics")
        )
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        let log = self.operator.log();
        if std::thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            eprintln!("{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        } else {
            assert!(!log.contains("panicked") && !log.contains("ERROR"), "{log}");
        }
    }
}

#[track_caller]
pub fn expect(api: &Api, resource: &str, reason: &str, words: &str) -> Value {
    until(format!("{resource} is {reason} and says {words:?}"), || {
        let found = api.try_get(resource).ok_or("it does not exist")?;
        check_rules(&found);
        let says = text(&condition(&found, "Ready")["message"]).contains(words);
        require(has_reason(&found, reason) && says, &found["status"]).map(|()| found)
    })
}

/// What every status must obey, whenever it is seen.
fn check_rules(resource: &Value) {
    let status = &resource["status"];
    for condition in status["conditions"].as_array().into_iter().flatten() {
        assert_eq!(condition["observedGeneration"], status["observedGeneration"], "{status}");
    }
    if resource["kind"] == "ManagedManifest" && status["observedGeneration"] != -1 {
        let states =
            ["Ready", "Reconciling", "Stalled"].into_iter().filter(|kind| holds(resource, kind)).count();
        assert_eq!(states, usize::from(condition(resource, "Ready")["reason"] != "Suspended"), "{status}");
        let (all, ready) = (&status["targets"]["total"], &status["targets"]["ready"]);
        assert!(
            !holds(resource, "Ready") || (holds(resource, "Applied") && all == ready && all != 0),
            "{status}"
        );
    }
}

pub fn holds(resource: &Value, kind: &str) -> bool {
    condition(resource, kind)["status"] == "True"
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn origin(object: &Value) -> &str {
    text(&object["metadata"]["labels"]["whenready.dev/managed"])
}

pub fn annotated(object: Value, name: &str, value: &str) -> Value {
    object.with(json!({"metadata": {"annotations": {format!("whenready.dev/{name}"): value}}}))
}

/// An object that the API server always refuses.
pub fn invalid(name: &str) -> Value {
    object("v1", "ConfigMap", name).with("data: {'not a key': x}")
}

const POD: &str = "template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: a}]}}";

pub fn deployment(name: &str) -> Value {
    object("apps/v1", "Deployment", name)
        .with(format!("spec: {{selector: {{matchLabels: {{app: a}}}}, {POD}}}"))
}

pub fn job(name: &str, image: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": image}]});
    object("batch/v1", "Job", name).with(json!({"spec": {"template": {"spec": pod}}}))
}

/// Points the APIService of a custom kind at a Service that does not exist. Deleting it restores the kind.
pub fn break_api_service(case: &Case, service: &str, kind: &str) {
    case.away.until_exists(service);
    let broken = "{metadata: {labels: null}, spec: {insecureSkipTLSVerify: true, service: {namespace: none, name: none, port: 443}}}";
    case.away.patch(service, broken);
    until("it is broken", || {
        require(case.away.request("GET", &case.away.path(kind), &Value::Null).is_err(), "it works")
    });
}

/// For randomised tests. `SEED=7 cargo test` tries another.
pub fn seed() -> u64 {
    std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap())
}

/// Stands in for the Job controller.
pub fn end_job(api: &Api, name: &str, succeeds: bool) {
    let time = "2020-01-01T00:00:00Z";
    let (kinds, count) = if succeeds {
        (["SuccessCriteriaMet", "Complete"], "succeeded")
    } else {
        (["FailureTarget", "Failed"], "failed")
    };
    let conditions = kinds.map(
        |kind| json!({"type": kind, "status": "True", "lastTransitionTime": time, "message": "exit code 3"}),
    );
    let status = json!({"startTime": time, "completionTime": succeeds.then_some(time), count: 1, "conditions": conditions});
    api.patch(&format!("Job/{name}/status"), json!({"status": status}));
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    base64::Engine::encode(&base64::engine::general_purpose::STANDARD, bytes)
}

/// Runs openssl in a folder.
pub fn openssl(folder: &std::path::Path, arguments: &str) -> String {
    run(tool("openssl").current_dir(folder).args(arguments.split_whitespace()), "").success()
}

/// Runs the command line as an administrator, in the case's namespace.
pub fn whenready(case: &Case, arguments: &str, input: impl Display) -> Output {
    let mut command = HOME.server.tool(BINARY);
    run(
        command
            .env("WHENREADY_HELM", tool("helm").get_program())
            .env("WHENREADY_KUSTOMIZE", installed("kustomize").join("kustomize"))
            .args(["-n", &case.name])
            .args(arguments.split(' ')),
        input.to_string(),
    )
}

/// An operator for one namespace that reaches its management cluster through a gateway.
pub fn operator_behind(gateway: &Gateway, namespace: &str) -> Operator {
    Operator::spawn(command_behind(gateway, namespace))
}

pub fn command_behind(gateway: &Gateway, namespace: &str) -> Command {
    let config = scratch("gateway").join("kubeconfig");
    std::fs::write(&config, kubeconfig(&gateway.url(), &json!({"token": OPERATOR_TOKEN})).to_string())
        .unwrap();
    let mut command = tool(BINARY);
    command.args(["run", "-n", "whenready", "--namespaces", namespace, "--kubeconfig"]).arg(config);
    command
}

/// Several objects as one text.
pub fn stream(objects: &[Value]) -> String {
    objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n---\n")
}

#[track_caller]
pub fn diff(case: &Case, objects: &[Value], code: i32, expected: &[&str]) -> String {
    let output = whenready(case, "diff -f -", stream(objects));
    assert_eq!(output.code, code, "{output:?}");
    for words in expected {
        assert!(output.stdout.contains(&words.replace("NS", &case.name)), "{words} in\n{}", output.stdout);
    }
    output.stdout
}
