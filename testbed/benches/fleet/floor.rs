//! The floor: a bare client that makes the same checks and holds the same watch, and records nothing.

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use testbed::{Api, OPERATOR_TOKEN, RUNTIME, objects::With};
use tokio_util::task::AbortOnDropHandle;

pub struct Floor {
    api: Api,
    watches: Vec<AbortOnDropHandle<()>>,
}

impl Floor {
    pub fn new(url: &str, namespace: &str) -> Self {
        Self { api: Api::new(url, OPERATOR_TOKEN).within(namespace), watches: Vec::new() }
    }

    async fn get(&self, path: &str) -> Value {
        self.api.client.request(http::Request::get(path).body(Vec::new()).unwrap()).await.unwrap()
    }

    /// Asks which cluster it is.
    pub async fn connect(&self) {
        self.get("/api/v1/namespaces/kube-system").await;
    }

    /// Discovery, a labelled watch, and guarded applies of ConfigMaps, 16 at a time.
    pub async fn deliver(&mut self, objects: &[Value]) {
        self.get("/api/v1").await;
        let selected = format!("{}?labelSelector=whenready.dev/managed", self.api.path("ConfigMap"));
        let client = self.api.client.clone();
        self.watches.push(AbortOnDropHandle::new(RUNTIME.spawn(async move {
            let request = |uri: String| http::Request::get(uri).body(Vec::new()).unwrap();
            let list: Value = client.request(request(selected.clone())).await.unwrap();
            let uri = format!(
                "{selected}&watch=1&resourceVersion={}",
                list["metadata"]["resourceVersion"].as_str().unwrap()
            );
            futures::io::copy(client.request_stream(request(uri)).await.unwrap(), &mut futures::io::sink())
                .await
                .ok();
        })));
        let create = async |object: &Value| {
            self.apply(&object.clone().with(json!({"metadata": {"resourceVersion": "1"}}))).await;
        };
        stream::iter(objects).for_each_concurrent(16, create).await;
    }

    pub async fn apply(&self, object: &Value) {
        let mut body = object.clone();
        body["metadata"]["labels"] = json!({"whenready.dev/managed": "created"});
        let request =
            http::Request::patch(format!("{}?fieldManager=floor&force=true", self.api.path_of(object)));
        let request = request
            .header("content-type", "application/apply-patch+yaml")
            .body(body.to_string().into_bytes());
        self.api.client.request_text(request.unwrap()).await.unwrap();
    }
}
