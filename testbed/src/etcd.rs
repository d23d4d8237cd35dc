//! A cluster's etcd, for what no API server allows: loading recorded state, dropping history, and watching an
//! object whose kind is not served yet.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    sync::mpsc,
    time::Instant,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::until;

pub struct EtcdSnapshot(pub(crate) std::path::PathBuf);

pub struct Etcd {
    port: u16,
}

impl Etcd {
    pub(crate) fn at(port: u16) -> Self {
        Self { port }
    }

    /// Stores objects with their UIDs, managed fields and resource versions. The API server must not have
    /// run yet, because a resource version is the number of the write that stored the object.
    pub fn load(&self, mut objects: Vec<Value>) {
        let version_of =
            |object: &Value| object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
        objects.sort_by_key(version_of);
        let mut revision = self.revision();
        for mut object in objects {
            let version = version_of(&object);
            while revision + 1 < version {
                revision = self.put("/padding", "");
            }
            object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
            revision = self.put(&key_of(&object), &object.to_string());
            assert_eq!(revision, version, "{object}");
        }
    }

    /// Drops all history, so that a watch from an older resource version gets 410 Gone.
    pub fn compact(&self) {
        self.call("compaction", &json!({"revision": self.revision(), "physical": true}));
    }

    /// Tells when the object is next written.
    pub fn next_write(&self, object: &Value) -> mpsc::Receiver<Instant> {
        let request = json!({"create_request": {"key": STANDARD.encode(key_of(object))}});
        let lines = BufReader::new(self.post("watch", &request)).lines();
        let mut results = lines.filter_map(|line| serde_json::from_str::<Value>(&line.unwrap()).ok());
        assert_eq!(results.next().unwrap()["result"]["created"], true);
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            results.find(|line| line["result"]["events"].is_array()).map(|_| sender.send(Instant::now()))
        });
        receiver
    }

    pub(crate) fn bump_past(&self, revision: u64) {
        while self.put("/padding", "") <= revision {}
        self.compact();
    }

    pub(crate) fn revision(&self) -> u64 {
        self.call("range", &json!({"key": STANDARD.encode("/")}))
    }

    fn put(&self, key: &str, value: &str) -> u64 {
        self.call("put", &json!({"key": STANDARD.encode(key), "value": STANDARD.encode(value)}))
    }

    /// Returns the revision that etcd is at afterwards.
    fn call(&self, operation: &str, body: &Value) -> u64 {
        let mut response = String::new();
        self.post(&format!("kv/{operation}"), body).read_to_string(&mut response).unwrap();
        let answer: Value = serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
        answer["header"]["revision"].as_str().unwrap_or_else(|| panic!("{response}")).parse().unwrap()
    }

    /// Returns the connection that the response comes on.
    fn post(&self, path: &str, body: &Value) -> TcpStream {
        let body = body.to_string();
        let request = format!("POST /v3/{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let mut stream = until("etcd listens", || {
            TcpStream::connect(("127.0.0.1", self.port)).map_err(|error| error.to_string())
        });
        stream.set_read_timeout(Some(crate::TIMEOUT)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }
}

/// Where the API server keeps an object. Of the built-in kinds, this knows those with a regular plural.
fn key_of(object: &Value) -> String {
    let group = object["apiVersion"].as_str().unwrap().split_once('/').map(|(group, _)| group);
    let group = group.filter(|group| group.contains('.') && !group.ends_with(".k8s.io")).unwrap_or("");
    let plural = crate::api::plural(object["kind"].as_str().unwrap());
    let [namespace, name] =
        ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or(""));
    let parts = ["/registry", group, &plural, namespace, name];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/")
}
