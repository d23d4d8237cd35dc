//! What the tests of rollouts and of removal limits share: a small fleet, and a manifest `m` for it.

use std::{collections::BTreeMap, fmt::Display, ops::Deref};

use crate::support::*;

/// A value that starts with `slow` is Ready once [`Fleet::finish`] is called. `bad` fails until it is.
const HEALTH_CHECK: &str = "healthChecks:
  - kind: ConfigMap
    ready: \"!has(self.data.broken) && (!self.data.key.startsWith('slow') || self.data.done == self.data.key)\"
    failed: self.data.key == 'bad' && !has(self.data.done)";

/// Its targets share a cluster, so each gets a ConfigMap of its own name. Those whose names start with `s` are
/// in the tier `staging`, and the others in `production`.
pub struct Fleet {
    pub case: Case,
    proxies: BTreeMap<String, Proxy>,
}

impl Deref for Fleet {
    type Target = Case;

    fn deref(&self) -> &Case {
        &self.case
    }
}

/// `spec.rollout` with a stage for each tier. Each argument is YAML with more fields.
pub fn stages(staging: &str, production: &str, rollout: &str) -> Value {
    let stage = |name, more| json!({"name": name, "selector": {"matchLabels": {"tier": name}}}).with(more);
    json!({"rollout": json!({"stages": [stage("staging", staging), stage("production", production)]}).with(rollout)})
}

/// Production waits for approval.
pub fn manual() -> Value {
    stages("", "approval: Manual", "")
}

impl Fleet {
    /// All targets have `value`, and `m` has this spec. If that has a rollout, revision 1 has completed.
    pub fn with(targets: &[&str], value: &str, spec: &Value) -> Self {
        let fleet = Self::of(Case::bare(), targets);
        fleet.release(value, spec);
        fleet
    }

    pub fn of(case: Case, targets: &[&str]) -> Self {
        let mut fleet = Self { case, proxies: BTreeMap::new() };
        targets.iter().for_each(|name| fleet.join(name));
        fleet
    }

    /// Delivers without a rollout, and then adds it.
    pub fn release(&self, value: &str, spec: &Value) {
        for spec in [&spec.clone().with("rollout: null"), spec] {
            self.edit(value, spec);
            self.expect("m", "Ready", "");
        }
        if !spec["rollout"].is_null() {
            until("each Delivery shows revision 1", || {
                let deliveries = self.home.list("Delivery");
                let has_it = |delivery: &Value| delivery["status"]["rollout"]["revision"] == 1;
                require(
                    deliveries.iter().filter(|one| one["spec"]["manifestName"] == "m").all(has_it),
                    json!(deliveries),
                )
            });
        }
    }

    pub fn join(&mut self, name: &str) {
        let proxy = Proxy::new(&AWAY, Mode::Open);
        let tier = if name.starts_with('s') { "staging" } else { "production" };
        self.home.apply(credentials(name, &proxy.url()));
        self.home.apply(target(name).with(json!({"metadata": {"labels": {"tier": tier}}})));
        self.expect_target(name, "Connected", "");
        self.proxies.insert(name.to_owned(), proxy);
    }

    pub fn manifest_with(&self, value: &str, spec: impl Display) -> Value {
        let spec = json!({"targetSelector": {}}).with(HEALTH_CHECK).with(spec);
        self.manifest("m", &[config_map("<< target.name >>", value)], spec).with("spec: {targetRef: null}")
    }

    pub fn edit(&self, value: &str, spec: impl Display) {
        self.home.apply(self.manifest_with(value, spec));
    }

    pub fn relabel(&self, name: &str, tier: &str) {
        self.home.patch(&format!("ClusterTarget/{name}"), json!({"metadata": {"labels": {"tier": tier}}}));
    }

    pub fn set_mode(&mut self, name: &str, mode: Mode) {
        self.proxies.get_mut(name).unwrap().set(mode);
    }

    pub fn reset_connections(&self, name: &str) {
        self.proxies[name].reset();
    }

    /// Also waits until the operator has noticed.
    pub fn set_reachable(&mut self, name: &str, is_reachable: bool) {
        self.set_mode(name, if is_reachable { Mode::Open } else { Mode::Down });
        self.expect_target(name, if is_reachable { "Connected" } else { "Unreachable" }, "");
    }

    /// Each target's value, in the order of their names. `-` stands for none.
    pub fn values(&self) -> String {
        let all = self.away.list("ConfigMap");
        let value = |name: &String| {
            all.iter()
                .find(|map| map["metadata"]["name"] == *name)
                .map_or("-", |map| text(&map["data"]["key"]))
        };
        self.proxies.keys().map(value).collect::<Vec<_>>().join(" ")
    }

    pub fn uids(&self) -> Vec<String> {
        self.proxies.keys().map(|name| self.away.uid(&format!("ConfigMap/{name}"))).collect()
    }

    #[track_caller]
    pub fn expect_values(&self, values: &str) {
        until(format!("the targets have {values}"), || require(self.values() == values, self.values()));
    }

    /// Waits for the state of `m`, and checks what the targets have then.
    #[track_caller]
    pub fn expect_state(&self, reason: &str, words: &str, values: &str) -> Value {
        let manifest = self.expect("m", reason, words);
        assert_eq!(self.values(), values);
        manifest
    }

    /// Makes a `slow` or `bad` value Ready.
    pub fn finish(&self, name: &str) {
        self.away.patch(&format!("ConfigMap/{name}"), json!({"data": {"done": self.value(name)}}));
    }

    /// Takes as long as a prune does, through the first target.
    pub fn outlast_a_prune(&self) {
        self.outlast_a_prune_on(self.proxies.keys().next().unwrap());
    }

    /// Runs `whenready rollout …`, which must succeed.
    #[track_caller]
    pub fn rollout(&self, arguments: &str) -> String {
        whenready(self, &format!("rollout {arguments}"), "").success()
    }

    /// Runs a command that must fail with these words.
    #[track_caller]
    pub fn expect_refusal(&self, arguments: &str, words: &str) {
        let output = whenready(self, arguments, "");
        assert!(output.code == 1 && output.stderr.contains(words), "{}{}", output.stdout, output.stderr);
    }

    /// The Secrets that hold the revisions of its rollouts.
    pub fn stored_revisions(&self) -> Vec<Value> {
        let is_ours = |secret: &Value| {
            secret["type"] == "whenready.dev/rollout"
                && text(&secret["metadata"]["annotations"]["whenready.dev/manifest"]).starts_with(&self.name)
        };
        self.home.within("whenready").list("Secret").into_iter().filter(is_ours).collect()
    }
}
