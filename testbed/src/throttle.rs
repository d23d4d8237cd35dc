//! Real 429 responses from Priority and Fairness.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{
    Api, HangingWebhook, MINOR_VERSION, RUNTIME, Server, hooked,
    objects::{With, config_map, object},
    until,
};

const FLOW_CONTROL: &str = "flowcontrol.apiserver.k8s.io/v1";

/// A cluster administrator who can be moved to a priority level whose seats are all taken. That never happens to
/// `system:masters`, so it is a ServiceAccount.
pub struct Throttle {
    api: Api,
    pub token: String,
    _webhook: HangingWebhook,
    /// Writes that hang in the webhook, and keep their seats meanwhile.
    _squatters: JoinSet<()>,
}

impl Throttle {
    /// What it creates is in this namespace, or has its name.
    pub fn install(server: &Server, namespace: &str) -> Self {
        let api = server.api().within(namespace);
        let subjects = ["throttled", "squatter"].map(|name| {
            api.apply(object("v1", "ServiceAccount", name));
            json!({"kind": "ServiceAccount", "name": name, "namespace": namespace})
        });
        let role =
            json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
        let binding = object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", namespace);
        api.apply(binding.with(json!({"roleRef": role, "subjects": subjects})));
        // A level without shares still runs one request at a time. Kubernetes 1.29 needs a share, which is three seats.
        let (shares, seats) = if *MINOR_VERSION < 30 { (1, 3) } else { (0, 1) };
        let limited = json!({"nominalConcurrencyShares": shares, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
        let level = object(FLOW_CONTROL, "PriorityLevelConfiguration", namespace);
        api.apply(level.with(json!({"spec": {"type": "Limited", "limited": limited}})));
        assign(&api, &["squatter"]);

        let webhook = HangingWebhook::install(server, namespace);
        let squatter = Api::new(&server.url(), &api.token("squatter")).within(namespace);
        let mut squatters = JoinSet::new();
        for _ in 0..seats {
            squatters.spawn_on(squat(squatter.clone()), RUNTIME.handle());
        }
        Self { token: api.token("throttled"), api, _webhook: webhook, _squatters: squatters }
    }

    pub fn set(&self, is_on: bool) {
        assign(&self.api, if is_on { &["squatter", "throttled"] } else { &["squatter"] });
    }
}

/// Puts these accounts, and no others, into the priority level.
fn assign(api: &Api, accounts: &[&str]) {
    let subject = |name| json!({"kind": "ServiceAccount", "serviceAccount": {"namespace": api.namespace, "name": name}});
    let rule = json!({
        "subjects": accounts.iter().map(subject).collect::<Value>(),
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true}],
        "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    });
    let spec = json!({"priorityLevelConfiguration": {"name": api.namespace}, "matchingPrecedence": 50, "rules": [rule]});
    let schema = object(FLOW_CONTROL, "FlowSchema", &api.namespace).with(json!({"spec": spec}));
    // The first request after a restart may find its connection closed.
    until("the server takes the FlowSchema", || api.try_apply(&schema).map_err(|refusal| refusal.message));
}

async fn squat(api: Api) {
    let (path, body) =
        (api.path("ConfigMap") + "?dryRun=All", hooked(config_map("squatter", "")).to_string());
    loop {
        let request = http::Request::post(&path).header("content-type", "application/json");
        let write = api.client.send(request.body(body.clone().into_bytes().into()).unwrap());
        // A write that has started before the FlowSchema took effect has a seat elsewhere, so none lasts for long.
        tokio::time::timeout(Duration::from_secs(5), write).await.ok();
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
