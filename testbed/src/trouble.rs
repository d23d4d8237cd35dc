//! Targets and manifests that behave badly, for the tests and the benchmark of isolation.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread::JoinHandle,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    Api, Gateway, Mode, Proxy, Server,
    gateway::Filter,
    objects::{With, condition, config_map, credentials, has_reason, manifest, object, target},
    require, until,
};

/// A webhook that never answers, for the ConfigMaps of one namespace that carry the label `hooked`.
pub fn dead_webhook(namespace: &str, client: &Value) -> Value {
    let webhook = json!({
        "name": "dead.example.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": client,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "objectSelector": {"matchLabels": {"hooked": "yes"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE", "UPDATE"]}],
    });
    object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", namespace)
        .with(json!({"webhooks": [webhook]}))
}

pub fn hooked(object: Value) -> Value {
    object.with("metadata: {labels: {hooked: 'yes'}}")
}

/// Makes each write of a [`hooked`] ConfigMap in one namespace hang for 30 s.
pub struct HangingWebhook(Proxy);

impl HangingWebhook {
    pub fn install(cluster: &Server, namespace: &str) -> Self {
        let mut proxy = Proxy::new(cluster, Mode::Down);
        let mut webhook = dead_webhook(namespace, &json!({"url": proxy.url()}));
        webhook["webhooks"][0]["timeoutSeconds"] = json!(30);
        let api = cluster.api().within(namespace);
        api.apply(webhook);
        let path = api.path("ConfigMap") + "?dryRun=All";
        until("the webhook is called", || {
            require(api.request("POST", &path, &hooked(config_map("probe", ""))).is_err(), "it is not")
        });
        proxy.set(Mode::Hanging);
        Self(proxy)
    }

    pub fn connections(&self) -> usize {
        self.0.connections()
    }
}

/// A manifest whose source changes 20 times a second, until this is dropped.
pub struct Churn(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Churn {
    pub fn start(home: &Api, target: &str, namespace: &str) -> Self {
        let spec =
            json!({"defaultNamespace": namespace, "manifestsFrom": [{"configMapRef": {"name": "churn"}}]});
        home.apply(manifest("churn", target, &[]).with(json!({"spec": spec})));
        let home = home.clone();
        let (running, stopped) = mpsc::channel();
        let edit = move || {
            for round in 0_u64.. {
                home.apply(config_map("churn", &config_map("churn", &round.to_string()).to_string()));
                if stopped.recv_timeout(Duration::from_millis(50)) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
        };
        Self(Some((running, std::thread::spawn(edit))))
    }
}

impl Drop for Churn {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.0.take() {
            drop(running);
            thread.join().ok();
        }
    }
}

/// Everything at once: hanging webhooks, costly health checks and a churning source on one target, and
/// beside it targets that are dead, that hang, and whose answers never end.
pub struct BadNeighbours {
    home: Api,
    _webhook: HangingWebhook,
    _churn: Churn,
    _gateways: Vec<Gateway>,
    _proxies: [Proxy; 2],
}

const ENDLESS: [(&str, Filter); 3] = [
    ("endless-list", |_, path| path.contains("limit=")),
    ("endless-watch", |_, path| path.contains("watch=true")),
    ("endless-apply", |method, _| method == "PATCH"),
];

impl BadNeighbours {
    /// `shared` is a ClusterTarget for `cluster`, which has a namespace of the same name as `home`'s.
    pub fn start(home: &Api, cluster: &Server, shared: &str) -> Self {
        let declare = |name: &str, target: &str, objects: &[Value], spec: Value| {
            let spec = spec.with(json!({"defaultNamespace": home.namespace}));
            home.apply(manifest(name, target, objects).with(json!({"spec": spec})));
        };
        let config_maps = |name: &str| {
            (0..16).map(|number| config_map(&format!("{name}-{number}"), "")).collect::<Vec<_>>()
        };
        let register = |name: &str, url: &str| {
            home.apply(credentials(name, url));
            home.apply(target(name));
            declare(name, name, &config_maps(name), json!({}));
        };

        let webhook = HangingWebhook::install(cluster, &home.namespace);
        for name in ["hooked-a", "hooked-b", "hooked-c"] {
            declare(name, shared, &config_maps(name).into_iter().map(hooked).collect::<Vec<_>>(), json!({}));
        }
        let check = |ready: &str| json!({"healthChecks": [{"kind": "ConfigMap", "ready": ready}]});
        let data: Value = (0..3000).map(|number| (format!("k{number}"), number.to_string())).collect();
        let large: Vec<_> =
            config_maps("slow-check").into_iter().map(|object| object.with(json!({"data": data}))).collect();
        declare(
            "slow-check",
            shared,
            &large,
            check("self.data.all(a, self.data.all(b, a == b || self.data[a] != self.data[b]))"),
        );
        let growth = format!(".map(a, {})", ["a"; 21].join("+")).repeat(6);
        declare(
            "large-check",
            shared,
            &config_maps("large-check"),
            check(&format!("[self.metadata.uid]{growth} != []")),
        );

        let proxies = [Mode::Down, Mode::Hanging].map(|mode| Proxy::new(cluster, mode));
        for number in 0..40 {
            register(&format!("dead-{number}"), &proxies[number % 2].url());
        }
        let gateways = ENDLESS.map(|(name, is_endless)| {
            let gateway = Gateway::new(cluster);
            gateway.answer_endlessly(is_endless);
            register(name, &gateway.url());
            gateway
        });
        let churn = Churn::start(home, shared, &home.namespace);
        Self {
            home: home.clone(),
            _webhook: webhook,
            _churn: churn,
            _gateways: gateways.into(),
            _proxies: proxies,
        }
    }

    /// Waits until the costly checks and the endless answers have been stopped, each with its reason.
    pub fn until_reported(&self) {
        for name in ["slow-check", "large-check"] {
            self.home.until(&format!("ManagedManifest/{name}"), |manifest| {
                let message = condition(manifest, "Ready")["message"].as_str().unwrap_or_default();
                has_reason(manifest, "Unhealthy") && message.contains("over the cost limit")
            });
        }
        for (name, _) in ENDLESS {
            self.home.until(&format!("ClusterTarget/{name}"), |target| {
                condition(target, "Degraded")["reason"] == "ResponseTooLarge"
            });
        }
    }
}
