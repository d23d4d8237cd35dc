//! Charts, copies and rollouts on two generated targets, through random faults that all pass. Nothing that cannot be
//! undone may follow from those: no new UID or password, no second run of a hook, no skipped approval and no rollback.
//!
//! `FAULTS=2000 SEED=7 cargo test --test operator model_of_faults` makes it a long run.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use crate::support::{charts::*, rollouts::stages, *};

const GROUP: &str = "model.example.test";
/// The manifests with a rollout. `web` is a chart, and depends on `base`.
const STAGED: [&str; 2] = ["base", "web"];
const FAULTS_PER_ROUND: usize = 20;
/// A round ends early after this long, because 30 seconds of trouble are no longer a passing event.
const ROUND_LIMIT: Duration = Duration::from_secs(10);

struct Cluster {
    /// The name of its target and of its stage.
    name: &'static str,
    server: Server,
    api: Api,
    proxy: Proxy,
    throttle: Throttle,
    /// Whether the namespace `changing` should have a copy.
    is_changing_selected: bool,
    /// The UID of each object that has been seen, with its password if it has one.
    seen: BTreeMap<String, Value>,
}

impl Cluster {
    fn start(name: &'static str) -> Self {
        let server = Server::started();
        let (api, proxy) = (server.api(), Proxy::new(&server, Mode::Open));
        api.apply(definition(GROUP, "Widget", false));
        api.until_exists(&format!("Widget.{GROUP}"));
        for namespace in ["steady", "changing"] {
            api.apply(object("v1", "Namespace", namespace).with("metadata: {labels: {copy: 'yes'}}"));
        }
        let throttle = Throttle::install(&server, "default");
        Self { name, server, api, proxy, throttle, is_changing_selected: true, seen: BTreeMap::new() }
    }

    fn source(&self) -> Value {
        let config = kubeconfig(&self.proxy.url(), &json!({"token": self.throttle.token}));
        let labels = json!({"metadata": {"labels": {"fleet": "fleet", "tier": self.name}}});
        secret(self.name, &[("value", &config.to_string())]).with(labels)
    }

    fn value(&self, manifest: &str) -> Option<usize> {
        text(&self.api.try_get(&format!("ConfigMap/{manifest}"))?["data"]["key"]).parse().ok()
    }

    fn finish_hooks(&self) {
        for job in self.api.list("Job").iter().filter(|job| job["status"]["conditions"].is_null()) {
            end_job(&self.api, text(&job["metadata"]["name"]), true);
        }
    }

    /// Hooks are named after their revision, so one that ran again would have another UID too.
    fn check_identities(&mut self) {
        let kinds = ["ConfigMap", "Secret", "Job", &format!("Widget.{GROUP}")]
            .map(|kind| (self.api.clone(), kind.to_owned()));
        let mut now = BTreeMap::new();
        for (api, kind) in kinds.into_iter().chain([(self.api.within("steady"), "Secret".to_owned())]) {
            for object in api.list(&kind) {
                let name = format!("{kind} {}/{}", api.namespace, text(&object["metadata"]["name"]));
                now.insert(name, json!([object["metadata"]["uid"], object["data"]["password"]]));
            }
        }
        for (name, before) in &self.seen {
            assert_eq!(now.get(name), Some(before), "{name} on {}", self.name);
        }
        self.seen = now;
    }
}

struct Model {
    management: Management,
    home: Api,
    operator: Operator,
    clusters: [Cluster; 2],
    random: fastrand::Rng,
    /// The newest value of each of [`STAGED`], and those that were approved for production.
    values: BTreeMap<&'static str, (usize, BTreeSet<usize>)>,
    /// How often each fault has happened.
    faults: BTreeMap<&'static str, usize>,
}

/// Its Widget exists only if discovery lists that kind. `password` is a template for the value of its Secret.
fn chart(name: &str, password: &str) -> Chart {
    let widget = object(&format!("{GROUP}/v1"), "Widget", name);
    let widget =
        format!("{{{{ if .Capabilities.APIVersions.Has \"{GROUP}/v1\" }}}}\n{widget:#}\n{{{{ end }}}}");
    let secret = format!(
        "apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\ndata:\n  password: {{{{ {password} }}}}"
    );
    let hook = |phase: &str| {
        let job = job(&format!("{name}-{phase}-{{{{ .Values.key }}}}"), "a");
        hook(job, &format!("{phase}-install,{phase}-upgrade"), 0, "")
    };
    Chart::new(name, "1.0.0")
        .file("values.yaml", "key: 0")
        .file("templates/main.yaml", config_map_template(name, "{{ .Values.key }}"))
        .file("templates/widget.yaml", widget)
        .file("templates/secret.yaml", secret)
        .file("templates/pre.yaml", hook("pre"))
        .file("templates/post.yaml", hook("post"))
}

impl Model {
    fn start() -> Self {
        let management = Management::start(BINARY);
        let (home, operator) = (management.server.api(), management.operator());
        let clusters = ["staging", "production"].map(Cluster::start);
        let random = "randAlphaNum 24 | b64enc";
        let kept =
            format!("dig \"data\" \"password\" ({random}) (lookup \"v1\" \"Secret\" \"default\" \"web\")");
        home.apply(chart("db", random).config_map("db"));
        home.apply(chart("web", &kept).config_map("web"));
        home.apply(secret("pull", &[("password", "copied")]));
        home.apply(generator("fleet"));
        clusters.iter().for_each(|cluster| drop(home.apply(cluster.source())));
        expect(&home, "TargetGenerator/fleet", "Ready", "2 targets");
        let values = STAGED.map(|name| (name, (0, BTreeSet::new()))).into();
        let mut model = Self {
            management,
            home,
            operator,
            clusters,
            random: fastrand::Rng::with_seed(seed()),
            values,
            faults: BTreeMap::new(),
        };
        model.declare("db", &json!({"helm": {"chartFrom": {"configMapRef": {"name": "db"}}}}));
        STAGED.iter().for_each(|name| model.edit(name));
        model
    }

    fn declare(&self, name: &str, spec: &Value) {
        let resource =
            object("whenready.dev/v1alpha1", "ManagedManifest", name).with("spec: {targetSelector: {}}");
        self.home.apply(resource.with(json!({"spec": spec})));
    }

    fn edit(&mut self, name: &str) {
        let (value, _) = self.values.get_mut(name).unwrap();
        *value += 1;
        let content = if name == "base" {
            let copy =
                json!({"secretRef": {"name": "pull"}, "namespaceSelector": {"matchLabels": {"copy": "yes"}}});
            json!({"manifests": [config_map("base", &value.to_string())], "copy": [copy]})
        } else {
            let helm = json!({"chartFrom": {"configMapRef": {"name": "web"}}, "values": {"key": value}});
            json!({"helm": helm, "dependsOn": [{"name": "base"}]})
        };
        self.declare(name, &stages("soak: 1s", "approval: Manual", "onFailure: Rollback").with(content));
    }

    fn approve_if_asked(&mut self, name: &str) {
        let manifest = self.home.get(&format!("ManagedManifest/{name}"));
        if has_reason(&manifest, "AwaitingApproval") {
            let (value, approved) = self.values.get_mut(name).unwrap();
            approved.insert(*value);
            run(self.management.server.tool(BINARY).args(["rollout", "approve", name]), "");
        }
    }

    /// What users and controllers do meanwhile.
    fn act(&mut self) {
        let (name, cluster) = (STAGED[self.random.usize(..2)], &mut self.clusters[self.random.usize(..2)]);
        match self.random.u8(..40) {
            0 => self.edit(name),
            1 => {
                cluster.is_changing_selected ^= true;
                let label = cluster.is_changing_selected.then_some("yes");
                cluster.api.patch("Namespace/changing", json!({"metadata": {"labels": {"copy": label}}}));
            }
            2..=15 => self.approve_if_asked(name),
            _ => cluster.finish_hooks(),
        }
    }

    fn restart_a_server(&mut self) {
        let fault = if let Some(cluster) = self.clusters.get_mut(self.random.usize(..3)) {
            cluster.server.restart();
            cluster.api = cluster.server.api();
            "restart of a target's API server"
        } else {
            self.management.server.restart();
            self.home = self.management.server.api();
            "restart of the management cluster's API server"
        };
        *self.faults.entry(fault).or_default() += 1;
    }

    fn cause_a_fault(&mut self) {
        let cluster = &mut self.clusters[self.random.usize(..2)];
        // These sleeps wait for no condition. They pick how long a fault lasts, and what the next one hits.
        let (length, gap) = (self.random.u64(..600), self.random.u64(..200));
        let last = || std::thread::sleep(Duration::from_millis(length));
        let fault = match self.random.u8(..10) {
            0..=2 => {
                cluster.proxy.reset();
                "reset"
            }
            3 => {
                cluster.proxy.set(Mode::Down);
                last();
                cluster.proxy.set(Mode::Open);
                "outage"
            }
            4..=5 => {
                cluster.throttle.set(true);
                last();
                cluster.throttle.set(false);
                "throttling"
            }
            6..=8 => {
                self.home.delete(&format!("Secret/{}", cluster.name));
                last();
                self.home.apply(cluster.source());
                "rewritten Secret"
            }
            _ => {
                self.operator.restart();
                "killed operator"
            }
        };
        *self.faults.entry(fault).or_default() += 1;
        std::thread::sleep(Duration::from_millis(gap));
    }

    /// What must hold at any time.
    fn check(&mut self) {
        self.clusters.iter_mut().for_each(Cluster::check_identities);
        for (name, (_, approved)) in &self.values {
            let value = self.clusters[1].value(name);
            assert!(
                value.is_none_or(|value| approved.contains(&value)),
                "production has {name} {value:?} unapproved"
            );
            let status = self.home.get(&format!("ManagedManifest/{name}"))["status"].take();
            let history = status["rollout"]["history"].to_string();
            assert!(!history.contains("RolledBack") && !history.contains("Halted"), "{status}");
        }
        let hooked =
            self.clusters[1].seen.keys().filter_map(|name| name.strip_prefix("Job default/web-pre-"));
        for value in hooked {
            assert!(
                self.values["web"].1.contains(&value.parse().unwrap()),
                "production ran a hook of {value} unapproved"
            );
        }
    }

    fn settle(&mut self) {
        until("both clusters have the newest content", || {
            STAGED.iter().for_each(|name| self.approve_if_asked(name));
            self.clusters.iter().for_each(Cluster::finish_hooks);
            self.check();
            let manifests = self.home.list("ManagedManifest");
            let statuses: Vec<_> = manifests.iter().map(|manifest| &manifest["status"]).collect();
            require(manifests.iter().all(|manifest| has_reason(manifest, "Ready")), json!(statuses))?;
            self.clusters.iter().try_for_each(|cluster| {
                let has_copy = cluster.api.within("changing").try_get("Secret/pull").is_some();
                require(has_copy == cluster.is_changing_selected, "a copy is wrong")?;
                self.values.iter().try_for_each(|(name, (value, _))| {
                    require(
                        cluster.value(name) == Some(*value),
                        format!("{} lacks {name} {value}", cluster.name),
                    )
                })
            })
        });
        self.check();
        for cluster in &self.clusters {
            let web = self.values["web"].0;
            let hooks = [
                "db-pre-0".to_owned(),
                "db-post-0".to_owned(),
                format!("web-pre-{web}"),
                format!("web-post-{web}"),
            ];
            let expected = hooks.map(|name| format!("Job default/{name}")).into_iter();
            for name in expected.chain(["db", "web"].map(|name| format!("Widget.{GROUP} default/{name}"))) {
                assert!(cluster.seen.contains_key(&name), "{} lacks {name}", cluster.name);
            }
        }
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.operator.log();
            eprintln!("{}", &log[log.floor_char_boundary(log.len().saturating_sub(8000))..]);
        }
    }
}

#[test]
fn through_resets_throttling_restarts_and_rewritten_secrets_nothing_irreversible_happens() {
    let wanted = std::env::var("FAULTS").map_or(3 * FAULTS_PER_ROUND, |faults| faults.parse().unwrap());
    let mut model = Model::start();
    let targets = ["staging", "production"].map(|name| format!("ClusterTarget/{name}"));
    let uids = targets.each_ref().map(|target| model.home.uid(target));
    while model.faults.values().sum::<usize>() < wanted {
        let (started, restart_at) = (Instant::now(), model.random.usize(..FAULTS_PER_ROUND));
        for step in (0..FAULTS_PER_ROUND).take_while(|_| started.elapsed() < ROUND_LIMIT) {
            model.act();
            if step == restart_at {
                model.restart_a_server();
            } else {
                model.cause_a_fault();
            }
            model.check();
        }
        model.settle();
        let edited = [&STAGED[..1], &STAGED[1..], &STAGED][model.random.usize(..3)];
        edited.iter().for_each(|name| model.edit(name));
    }
    model.settle();
    assert_eq!(targets.each_ref().map(|target| model.home.uid(target)), uids);
    for cluster in &model.clusters {
        let deletions = cluster.server.requests().into_iter().filter(|request| request.verb == "delete");
        let others: Vec<_> =
            deletions.filter(|request| !request.uri.contains("/namespaces/changing/")).collect();
        assert!(others.is_empty(), "{others:?}");
    }
    assert!(!model.operator.log().contains("panicked"));
    eprintln!("{:#?}", model.faults);
}
