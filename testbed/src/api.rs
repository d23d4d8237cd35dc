//! A blocking client that speaks JSON and YAML.
//!
//! Objects are named `Kind/name`, and custom ones `Kind.group/name`. A custom kind is at `v1`, and
//! is cluster-scoped if it starts with `Cluster`.

use std::{
    fmt::Display,
    sync::mpsc,
    time::{Duration, Instant},
};

use futures::{AsyncBufReadExt, StreamExt};
use http_body_util::BodyExt;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use serde_json::{Value, json};
use tower::{BoxError, ServiceBuilder};

use crate::{RUNTIME, kubeconfig, require, until};

/// API version, namespaced kinds, cluster-scoped kinds.
const KINDS: [(&str, &str, &str); 13] = [
    (
        "v1",
        "ConfigMap ResourceQuota Secret Service ServiceAccount Event PersistentVolumeClaim Pod PodTemplate",
        "Namespace Node",
    ),
    ("apps/v1", "Deployment StatefulSet", ""),
    ("batch/v1", "Job", ""),
    ("storage.k8s.io/v1", "", "StorageClass"),
    ("coordination.k8s.io/v1", "Lease", ""),
    ("networking.k8s.io/v1", "NetworkPolicy", ""),
    ("rbac.authorization.k8s.io/v1", "Role RoleBinding", "ClusterRole ClusterRoleBinding"),
    ("apiextensions.k8s.io/v1", "", "CustomResourceDefinition"),
    ("apiregistration.k8s.io/v1", "", "APIService"),
    ("admissionregistration.k8s.io/v1", "", "ValidatingWebhookConfiguration"),
    ("flowcontrol.apiserver.k8s.io/v1", "", "FlowSchema PriorityLevelConfiguration"),
    ("whenready.dev/v1alpha1", "ClusterTarget TargetGenerator ManagedManifest Delivery", ""),
    ("argoproj.io/v1alpha1", "Application ApplicationSet AppProject", ""),
];

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    pub namespace: String,
}

#[derive(Debug)]
pub struct Refusal {
    /// 0 if there was no answer.
    pub code: u16,
    pub message: String,
}

impl Api {
    pub fn new(url: &str, token: &str) -> Self {
        let client = RUNTIME.block_on(async {
            let file = serde_json::from_value(kubeconfig(url, &json!({"token": token}))).unwrap();
            let config = Config::from_custom_kubeconfig(file, &kube::config::KubeConfigOptions::default())
                .await
                .unwrap();
            // kube's own connector leaves Nagle's algorithm on, which stalls each new connection for 40 ms.
            let mut tcp = HttpConnector::new();
            tcp.enforce_http(false);
            tcp.set_nodelay(true);
            let https = config.rustls_https_connector_with_connector(tcp).unwrap();
            let http = legacy::Client::builder(TokioExecutor::new()).build::<_, Body>(https);
            let layers = ServiceBuilder::new()
                .layer(config.base_uri_layer())
                .option_layer(config.auth_layer().unwrap());
            Client::new(layers.map_err(BoxError::from).service(http), "default")
        });
        Self { client, namespace: "default".to_owned() }
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self { client: self.client.clone(), namespace: namespace.to_owned() }
    }

    pub fn create_namespace(&self, name: &str) -> Self {
        self.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        self.within(name)
    }

    /// `APPLY` is a forced server-side apply, and `PATCH` a merge patch, both as the manager `tester`.
    pub fn request(&self, verb: &str, path: &str, body: &Value) -> Result<Value, Refusal> {
        // A watch cache throttles lists until it is filled, which for a new CRD starts with the first request.
        until("the server takes the request", || match self.request_once(verb, path, body) {
            Err(Refusal { code: 429, message }) => Err(message),
            result => Ok(result),
        })
    }

    pub fn is_throttled(&self) -> bool {
        matches!(self.request_once("GET", "/api", &Value::Null), Err(Refusal { code: 429, .. }))
    }

    fn request_once(&self, verb: &str, path: &str, body: &Value) -> Result<Value, Refusal> {
        let (method, content_type, query) = match verb {
            "APPLY" => ("PATCH", "application/apply-patch+yaml", "?fieldManager=tester&force=true"),
            "PATCH" => ("PATCH", "application/merge-patch+json", "?fieldManager=tester"),
            _ => (verb, "application/json", ""),
        };
        let body = if body.is_null() { Body::empty() } else { Body::from(body.to_string().into_bytes()) };
        let query = if path.contains("fieldManager=") { "" } else { query };
        let request = http::Request::builder().method(method).uri(format!("{path}{query}"));
        let request = request.header("content-type", content_type).body(body).unwrap();
        let silence = |error: &dyn Display| Refusal { code: 0, message: error.to_string() };
        let exchange = async {
            let (head, body) = self.client.send(request).await.map_err(|error| silence(&error))?.into_parts();
            let bytes = body.collect().await.map_err(|error| silence(&error))?.to_bytes();
            let answer = serde_json::from_slice(&bytes)
                .unwrap_or_else(|_| json!({"message": String::from_utf8_lossy(&bytes)}));
            if head.status.is_success() {
                return Ok(answer);
            }
            Err(Refusal {
                code: head.status.as_u16(),
                message: answer["message"].as_str().unwrap_or_default().to_owned(),
            })
        };
        RUNTIME.block_on(async {
            tokio::time::timeout(Duration::from_mins(1), exchange).await.map_err(|error| silence(&error))?
        })
    }

    pub fn path(&self, object: &str) -> String {
        let (kind, name) = object.split_once('/').unwrap_or((object, ""));
        let lists = |kinds: &str| kinds.split(' ').any(|listed| listed == kind);
        let (kind, version, namespaced) =
            match (kind.split_once('.'), KINDS.iter().find(|row| lists(row.1) || lists(row.2))) {
                (Some((kind, group)), _) => (kind, format!("{group}/v1"), !kind.starts_with("Cluster")),
                (None, Some(row)) => (kind, row.0.to_owned(), lists(row.1)),
                (None, None) => panic!("unknown kind {kind}"),
            };
        let plural = plural(kind);
        let scope = if namespaced && !self.namespace.is_empty() {
            format!("/namespaces/{}", self.namespace)
        } else {
            String::new()
        };
        let root = if version == "v1" { "api" } else { "apis" };
        format!("/{root}/{version}{scope}/{plural}/{name}").trim_end_matches('/').to_owned()
    }

    /// The path of a whole object.
    pub fn path_of(&self, object: &Value) -> String {
        let (kind, name) = (object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap());
        let version = object["apiVersion"].as_str().unwrap();
        let api = self.within(object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace));
        if KINDS.iter().any(|row| row.0 == version) {
            return api.path(&format!("{kind}/{name}"));
        }
        api.path(&format!("{kind}.{}/{name}", version.split_once('/').unwrap().0))
    }

    /// Applies YAML or JSON documents, and returns the last result.
    pub fn try_apply(&self, text: impl Display) -> Result<Value, Refusal> {
        documents(&text.to_string())
            .iter()
            .try_fold(Value::Null, |_, object| self.request("APPLY", &self.path_of(object), object))
    }

    #[track_caller]
    pub fn apply(&self, text: impl Display) -> Value {
        self.try_apply(text).unwrap()
    }

    #[track_caller]
    pub fn try_get(&self, object: &str) -> Option<Value> {
        match self.request("GET", &self.path(object), &Value::Null) {
            Err(Refusal { code: 404, .. }) => None,
            result => Some(result.unwrap()),
        }
    }

    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        let Some(found) = self.try_get(object) else { panic!("{object} does not exist") };
        found
    }

    #[track_caller]
    pub fn uid(&self, object: &str) -> String {
        self.get(object)["metadata"]["uid"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        serde_json::from_value(self.get(kind)["items"].take()).unwrap()
    }

    /// A merge patch, written as YAML. `object` may end in `/status`.
    #[track_caller]
    pub fn patch(&self, object: &str, patch: impl Display) -> Value {
        self.request("PATCH", &self.path(object), &documents(&patch.to_string())[0]).unwrap()
    }

    #[track_caller]
    pub fn delete(&self, object: &str) {
        self.delete_with(object, "Background");
    }

    #[track_caller]
    pub fn delete_with(&self, object: &str, propagation: &str) {
        self.request("DELETE", &self.path(object), &json!({"propagationPolicy": propagation})).unwrap();
    }

    /// Waits until the object exists and `holds` for it.
    #[track_caller]
    pub fn until(&self, object: &str, holds: impl Fn(&Value) -> bool) -> Value {
        until(format!("{object} is as expected"), || {
            let found = self.try_get(object).ok_or("it does not exist")?;
            require(holds(&found), &found).map(|()| found)
        })
    }

    #[track_caller]
    pub fn until_exists(&self, object: &str) -> Value {
        self.until(object, |_| true)
    }

    #[track_caller]
    pub fn until_gone(&self, object: &str) {
        until(format!("{object} is gone"), || {
            self.try_get(object).map_or(Ok(()), |found| Err(found.to_string()))
        });
    }

    /// A token of a ServiceAccount.
    pub fn token(&self, account: &str) -> String {
        let path = self.path(&format!("ServiceAccount/{account}/token"));
        let answer = self.request("POST", &path, &json!({"spec": {"expirationSeconds": 86_400}})).unwrap();
        answer["status"]["token"].as_str().unwrap().to_owned()
    }

    /// Every later change to objects of a kind, with the time at which it arrived.
    pub fn watch(&self, kind: &str) -> mpsc::Receiver<(Instant, Value)> {
        let list = self.get(kind);
        let uri = format!(
            "{}?watch=1&resourceVersion={}",
            self.path(kind),
            list["metadata"]["resourceVersion"].as_str().unwrap()
        );
        let stream = RUNTIME
            .block_on(self.client.request_stream(http::Request::get(uri).body(Vec::new()).unwrap()))
            .unwrap();
        let (sender, receiver) = mpsc::channel();
        RUNTIME.spawn(async move {
            let mut lines = std::pin::pin!(stream.lines());
            while let Some(Ok(line)) = lines.next().await
                && sender.send((Instant::now(), serde_json::from_str(&line).unwrap())).is_ok()
            {}
        });
        receiver
    }
}

pub(crate) fn plural(kind: &str) -> String {
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    plural.to_lowercase()
}

#[track_caller]
pub fn documents(text: &str) -> Vec<Value> {
    serde_json::from_str(text).map_or_else(|_| serde_saphyr::from_multiple(text).unwrap(), |json| vec![json])
}

/// Waits for the first event of a [`Api::watch`] whose object is as `wanted`, and returns when it arrived.
#[track_caller]
pub fn arrival(events: &mpsc::Receiver<(Instant, Value)>, wanted: impl Fn(&Value) -> bool) -> Instant {
    arrival_within(Duration::from_mins(5), events, wanted)
}

#[track_caller]
pub fn arrival_within(
    limit: Duration,
    events: &mpsc::Receiver<(Instant, Value)>,
    wanted: impl Fn(&Value) -> bool,
) -> Instant {
    let deadline = Instant::now() + limit;
    loop {
        let (at, event) = events.recv_timeout(deadline - Instant::now()).expect("the awaited event");
        if wanted(&event["object"]) {
            return at;
        }
    }
}
