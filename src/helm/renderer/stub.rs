//! The API server that Helm sees. It serves the target's discovery, and passes reads on to the operator.

use std::{io, sync::Arc};

use aws_lc_rs::rand;
use axum::{
    Router,
    http::{Method, StatusCode, Uri, header},
    response::IntoResponse,
};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
};
use tokio_util::task::AbortOnDropHandle;

use super::protocol::{Answer, Lookup};
use crate::{helm::discovery::Discovery, object::hex};

pub type PendingLookup = (Lookup, oneshot::Sender<Answer>);

pub struct Stub {
    pub port: u16,
    /// Helm sends no token over plain HTTP, so a random start of the path keeps other processes out.
    prefix: String,
    _serving: AbortOnDropHandle<io::Result<()>>,
}

#[derive(Debug, PartialEq, Eq)]
enum Route {
    Version,
    CoreVersions,
    Groups,
    Resources(String),
    Objects(Lookup),
}

impl Stub {
    pub async fn start(discovery: Discovery, lookups: mpsc::Sender<PendingLookup>) -> io::Result<Self> {
        let mut random = [0; 16];
        rand::fill(&mut random).map_err(|_| io::Error::other("no random numbers"))?;
        let prefix = format!("/{}", hex(&random));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let port = listener.local_addr()?.port();
        let shared = Arc::new((prefix.clone(), discovery, lookups));
        let routes = Router::new().fallback(async move |method: Method, uri: Uri| {
            let (prefix, discovery, lookups) = &*shared;
            let route = uri.path().strip_prefix(prefix).filter(|_| method == Method::GET).and_then(route);
            let (status, body) = respond(route, discovery, lookups).await;
            (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
        });
        let serving = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future()));
        Ok(Self { port, prefix, _serving: serving })
    }

    pub fn kubeconfig(&self) -> Value {
        let server = format!("http://127.0.0.1:{}{}", self.port, self.prefix);
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "stub",
            "contexts": [{"name": "stub", "context": {"cluster": "stub"}}],
            "clusters": [{"name": "stub", "cluster": {"server": server}}],
        })
    }
}

async fn respond(
    route: Option<Route>,
    discovery: &Discovery,
    lookups: &mpsc::Sender<PendingLookup>,
) -> (StatusCode, String) {
    let failure = |status: StatusCode, reason: &str| {
        let body = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": reason, "code": status.as_u16()});
        (status, body.to_string())
    };
    let found = match route {
        None => None,
        Some(Route::Version) => Some(json!(discovery.version).to_string()),
        Some(Route::CoreVersions) => Some(json!({"kind": "APIVersions", "versions": ["v1"]}).to_string()),
        Some(Route::Groups) => Some(discovery.group_list().to_string()),
        Some(Route::Resources(api_version)) => {
            discovery.resource_list(&api_version).map(|list| list.to_string())
        }
        Some(Route::Objects(lookup)) => {
            let (respond, answer) = oneshot::channel();
            lookups.send((lookup, respond)).await.ok();
            let Ok(Answer(found)) = answer.await else {
                return failure(StatusCode::BAD_GATEWAY, "InternalError");
            };
            found.map(|json| json.get().to_owned())
        }
    };
    found.map_or_else(|| failure(StatusCode::NOT_FOUND, "NotFound"), |body| (StatusCode::OK, body))
}

fn route(path: &str) -> Option<Route> {
    let parts: Vec<_> =
        path.split('/').skip(1).map(|part| percent_decode_str(part).decode_utf8_lossy()).collect();
    let parts: Vec<&str> = parts.iter().map(AsRef::as_ref).collect();
    let (api_version, rest) = match &parts[..] {
        ["version"] => return Some(Route::Version),
        ["api"] => return Some(Route::CoreVersions),
        ["apis"] => return Some(Route::Groups),
        ["api", version, rest @ ..] => ((*version).to_owned(), rest),
        ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
        _ => return None,
    };
    let [namespace, plural, name] = match *rest {
        [] => return Some(Route::Resources(api_version)),
        [plural] => ["", plural, ""],
        [plural, name] => ["", plural, name],
        ["namespaces", namespace, plural] => [namespace, plural, ""],
        ["namespaces", namespace, plural, name] => [namespace, plural, name],
        _ => return None,
    }
    .map(str::to_owned);
    Some(Route::Objects(Lookup { api_version, plural, namespace, name }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_objects_and_lists_can_be_looked_up() {
        let lookup = |path| match route(path) {
            Some(Route::Objects(found)) => {
                [found.api_version, found.plural, found.namespace, found.name].join("|")
            }
            other => format!("{other:?}"),
        };
        assert_eq!(lookup("/api/v1/namespaces/a"), "v1|namespaces||a");
        assert_eq!(lookup("/api/v1/namespaces/a/secrets"), "v1|secrets|a|");
        assert_eq!(lookup("/apis/a.io/v1/namespaces/a/things/b%3Ac"), "a.io/v1|things|a|b:c");
        assert_eq!(lookup("/api/v1/namespaces/a/pods/b/log"), "None");
        assert_eq!(lookup("/api/v1/nodes/a/proxy"), "None");
    }
}
