//! A webhook that records what it accepts.

use std::sync::Arc;

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::watch, task::JoinHandle};

use crate::{Port, RUNTIME, objects::secret, pki::AUTHORITY, tls::TlsListener};

#[derive(Clone, Debug)]
pub struct Message {
    pub headers: HeaderMap,
    pub text: String,
    pub json: Value,
}

pub struct Receiver {
    port: Port,
    accepted: Arc<Mutex<Vec<Message>>>,
    answer: watch::Sender<Option<StatusCode>>,
    serving: JoinHandle<std::io::Result<()>>,
}

impl Receiver {
    /// The path of its URL, which is as secret as a password.
    pub const PATH: &str = "/hooks/hunter2";

    pub fn start() -> Self {
        let (port, accepted) = (Port::reserve(), Arc::<Mutex<Vec<_>>>::default());
        let (answer, answers) = watch::channel(Some(StatusCode::NO_CONTENT));
        let log = accepted.clone();
        let receive = async move |headers: HeaderMap, text: String| {
            let Some(status) = *answers.borrow() else { return std::future::pending().await };
            if status.is_success() {
                log.lock().push(Message { headers, json: serde_json::from_str(&text).unwrap(), text });
            }
            status
        };
        let routes = Router::new().route(Self::PATH, post(receive));
        let serving = RUNTIME.spawn(axum::serve(TlsListener::bind(&port, b"http/1.1"), routes).into_future());
        Self { port, accepted, answer, serving }
    }

    /// The Secret for `spec.notify`.
    pub fn secret(&self, name: &str, more: &[(&str, &str)]) -> Value {
        let (url, ca) = (format!("{}{}\n", self.port.url("https"), Self::PATH), AUTHORITY.pem());
        secret(name, &[&[("url", &*url), ("ca.crt", &*ca)], more].concat())
    }

    /// With `None`, requests get no answer at all.
    pub fn answer_with(&self, status: Option<u16>) {
        self.answer.send_replace(status.map(|status| StatusCode::from_u16(status).unwrap()));
    }

    pub fn accepted(&self) -> Vec<Message> {
        self.accepted.lock().clone()
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.serving.abort();
    }
}
