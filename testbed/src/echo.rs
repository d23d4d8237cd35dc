//! Stands in for hundreds of clusters, where the operator's memory is measured and real servers would not fit.
//!
//! Each path prefix is one cluster. It serves only CRDs and ConfigMaps, and answers an apply with the applied object, both
//! in the response and in a watch event. It stores nothing.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::Request,
    response::Response,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::mpsc, task::JoinHandle};

use crate::{Port, RUNTIME, tls::TlsListener};

/// The events that each watch has yet to send, by cluster and resource.
#[derive(Default)]
struct Events(Mutex<HashMap<String, Queue>>);

struct Queue {
    sender: mpsc::UnboundedSender<Bytes>,
    /// `None` once a watch has taken it.
    receiver: Option<mpsc::UnboundedReceiver<Bytes>>,
    /// Of the last event. A list always has version 1, which is before them all.
    resource_version: u64,
}

impl Events {
    fn of<T>(&self, cluster: &str, plural: &str, with: impl FnOnce(&mut Queue) -> T) -> T {
        let new = || {
            let (sender, receiver) = mpsc::unbounded_channel();
            Queue { sender, receiver: Some(receiver), resource_version: 1 }
        };
        with(self.0.lock().entry(format!("{cluster}/{plural}")).or_insert_with(new))
    }
}

pub struct EchoClusters {
    port: Port,
    serving: JoinHandle<std::io::Result<()>>,
}

impl EchoClusters {
    pub fn start() -> Self {
        let port = Port::reserve();
        let events = Arc::new(Events::default());
        let routes = Router::new().fallback(async move |request| answer(&events, request).await);
        Self {
            serving: RUNTIME.spawn(axum::serve(TlsListener::bind(&port, b"h2"), routes).into_future()),
            port,
        }
    }

    pub fn url(&self, cluster: &str) -> String {
        format!("{}/{cluster}", self.port.url("https"))
    }
}

impl Drop for EchoClusters {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

async fn answer(events: &Events, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let (cluster, path) = head.uri.path()[1..].split_once('/').unwrap();
    let query = head.uri.query().unwrap_or_default();
    let parts: Vec<_> = path.rsplit('/').collect();
    let answer = match path {
        "version" => json!({"gitVersion": "v1.34.0"}),
        "api" | "apis" => {
            json!({"kind": "APIGroupDiscoveryList", "items": [{"versions": [{"version": "v1"}]}]})
        }
        "api/v1" => json!({"resources": [{"name": "configmaps", "kind": "ConfigMap", "namespaced": true}]}),
        "api/v1/namespaces/kube-system" => json!({"metadata": {"uid": cluster}}),
        "apis/apiextensions.k8s.io/v1" => {
            json!({"resources": [{"name": "customresourcedefinitions", "kind": "CustomResourceDefinition"}]})
        }
        _ if query.contains("watch=true") => {
            let mut queued = events.of(cluster, parts[0], |queue| queue.receiver.take()).unwrap();
            let lines = futures::stream::poll_fn(move |context| {
                queued.poll_recv(context).map(|line| line.map(Ok::<_, Infallible>))
            });
            return Response::new(Body::from_stream(lines));
        }
        _ if head.method == "PATCH" => {
            let mut object = stored(&axum::body::to_bytes(body, usize::MAX).await.unwrap(), query, parts[2]);
            let applied = events.of(cluster, parts[1], |queue| {
                queue.resource_version += 1;
                object["metadata"]["resourceVersion"] = json!(queue.resource_version.to_string());
                let applied = object.to_string();
                queue.sender.send(format!("{{\"type\":\"ADDED\",\"object\":{applied}}}\n").into()).ok();
                applied
            });
            return Response::new(applied.into());
        }
        _ => json!({"metadata": {"resourceVersion": "1"}, "items": []}),
    };
    Response::new(answer.to_string().into())
}

/// The object as a server would have it: a ConfigMap in its namespace, or a CRD that is established.
fn stored(applied: &[u8], query: &str, namespace: &str) -> Value {
    let mut object: Value = serde_json::from_slice(applied).unwrap();
    let manager = query.strip_prefix("fieldManager=").unwrap().split('&').next().unwrap().replace("%2F", "/");
    object["metadata"]["uid"] = object["metadata"]["name"].clone();
    object["metadata"]["managedFields"] =
        json!([{"manager": manager, "operation": "Apply", "fieldsV1": {"f:spec": {}}}]);
    if object["kind"] == "ConfigMap" {
        object["metadata"]["namespace"] = json!(namespace);
    } else {
        object["status"] = json!({"conditions": [{"type": "Established", "status": "True"}]});
    }
    object
}
