//! HTTP to one API server: one HTTP/2 connection, a deadline on every request, and a budget.
//!
//! Nothing here reads the environment, so no proxy, address or identity of the operator's own can
//! reach a target.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::Body;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};
use tower::BoxError;

use super::{
    Error,
    dial::{self, Dialer},
    tls,
};
use crate::{
    auth::{Bearer, Environment, Minter},
    credentials::{ConnectionSettings, Login, token_in},
    task::Waker,
};

pub const USER_AGENT: &str = concat!("whenready/", env!("CARGO_PKG_VERSION"));

/// Above the 30 s that an API server gives a webhook, so that we hear which one it was.
const REQUEST_DEADLINE: Duration = Duration::from_secs(35);
const PING_INTERVAL: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 64 << 20;
/// A server allows 100 streams on a connection. These two, and the probe, stay within that.
const REQUESTS_IN_FLIGHT: usize = 19;
const WATCHES_PER_CONNECTION: usize = 80;

type Pool = Client<HttpsConnector<Dialer>, Body>;

pub struct Transport {
    pub settings: ConnectionSettings,
    bearer: Bearer,
    fence: Fence,
    connector: HttpsConnector<Dialer>,
    requests: Arc<Pool>,
    /// The first is `requests`. Each watch holds one reference.
    watch_pools: Mutex<Vec<Arc<Pool>>>,
    budget: Semaphore,
    /// Woken by anything that suggests the cluster has gone away.
    on_trouble: Waker,
}

/// What all transports of the operator share.
pub struct TransportOptions {
    pub environment: Arc<Environment>,
    pub fence: Fence,
}

/// Keeps a leader whose term has ended from writing, even one that was frozen and has not noticed yet.
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Option<Instant>>>);

impl Fence {
    pub fn open_until(&self, end: Instant) {
        *self.0.lock() = Some(end);
    }

    pub fn is_open(&self) -> bool {
        self.0.lock().is_none_or(|end| Instant::now() < end)
    }
}

/// One request. `path` is already escaped.
pub struct Call {
    pub method: Method,
    pub path: String,
    pub accept: &'static str,
    pub content_type: &'static str,
    pub body: Bytes,
}

impl Call {
    pub const JSON: &str = "application/json";

    pub fn get(path: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            accept: Self::JSON,
            content_type: Self::JSON,
            body: Bytes::new(),
        }
    }

    pub fn apply(path: String, body: &serde_json::Value) -> Self {
        Self { content_type: "application/apply-patch+yaml", ..Self::with_body(Method::PATCH, path, body) }
    }

    pub fn with_body(method: Method, path: String, body: &serde_json::Value) -> Self {
        Self { method, body: body.to_string().into(), ..Self::get(path) }
    }
}

impl Transport {
    pub fn new(
        settings: ConnectionSettings,
        transport_options: &TransportOptions,
        on_trouble: Waker,
    ) -> Result<Self, tls::Error> {
        let (identity, bearer) = match &settings.login {
            Login::Static { bearer, identity } => {
                (identity.as_ref(), Bearer::Held(Mutex::new(bearer.clone())))
            }
            Login::Cloud(cloud) => (
                None,
                Bearer::Minted(Box::new(Minter::new(cloud.clone(), transport_options.environment.clone()))),
            ),
            Login::Missing => (None, Bearer::Held(Mutex::default())),
        };
        let tls = tls::config(&settings.address.trust, identity)?;
        let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_only();
        if let Some(name) = settings.address.server_name.clone() {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let connector = https.enable_all_versions().wrap_connector(dial::dialer(&settings.address)?);
        let requests = pool(&connector);
        Ok(Self {
            settings,
            bearer,
            fence: transport_options.fence.clone(),
            connector,
            watch_pools: Mutex::new(vec![requests.clone()]),
            requests,
            budget: Semaphore::new(REQUESTS_IN_FLIGHT),
            on_trouble,
        })
    }

    pub fn server(&self) -> &str {
        &self.settings.address.server
    }

    /// Swaps the token, and keeps the connection and its watches.
    pub fn set_token(&self, token: HeaderValue) {
        if let Bearer::Held(held) = &self.bearer {
            *held.lock() = Some(token);
        }
    }

    /// Sends a request within the budget. When throttled, it waits as told, a few times.
    pub async fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Error> {
        let _permit = self.budget.acquire().await;
        let mut retries_left = 3;
        let result = loop {
            match self.call_now(call, REQUEST_DEADLINE).await {
                Err(Error::Throttled(pause)) if retries_left > 0 => tokio::time::sleep(pause).await,
                result => break result,
            }
            retries_left -= 1;
        };
        result.inspect_err(|error| {
            if error.is_connection_trouble() {
                self.report_trouble();
            }
        })
    }

    /// Sends a request outside the budget, which slow requests may have used up.
    pub(super) async fn call_now<T: DeserializeOwned>(
        &self,
        call: &Call,
        deadline: Duration,
    ) -> Result<T, Error> {
        let token = self.bearer.header().await.map_err(Error::Login)?;
        match self.exchange(call, token.as_ref(), deadline).await {
            Err(error) if error.code() == Some(401) && self.bearer.reject(token.as_ref()) => {
                self.exchange(call, self.bearer.header().await.map_err(Error::Login)?.as_ref(), deadline)
                    .await
            }
            result => result,
        }
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        call: &Call,
        token: Option<&HeaderValue>,
        deadline: Duration,
    ) -> Result<T, Error> {
        if call.method != Method::GET && !self.fence.is_open() {
            return Err(Error::Unreachable("this operator is no longer the leader".to_owned()));
        }
        let request = Request::builder()
            .method(&call.method)
            .uri(&call.path)
            .header(header::ACCEPT, call.accept)
            .header(header::CONTENT_TYPE, call.content_type)
            .body(Body::from(call.body.clone()))
            .map_err(|error| Error::from_transport(&error))?;
        let exchange = async {
            let (head, body) = self.send(&self.requests, request, token.cloned()).await?.into_parts();
            Ok::<_, BoxError>((head, Limited::new(body, MAX_RESPONSE_BYTES).collect().await?.to_bytes()))
        };
        let answer = timeout(deadline, exchange).await.map_err(|_| Error::Timeout)?;
        let (head, body) = answer.map_err(|error| Error::from_transport(&*error))?;
        if head.status.is_success() {
            return serde_json::from_slice(&body).map_err(|_| Error::NotKubernetes);
        }
        if head.status == StatusCode::TOO_MANY_REQUESTS {
            let seconds =
                head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            return Err(Error::Throttled(Duration::from_secs(seconds.unwrap_or(1).clamp(1, 10))));
        }
        // A gateway may echo the request's headers in its refusal.
        let text = String::from_utf8_lossy(&body);
        let token = token.map(token_in).filter(|token| token.len() >= 8);
        Err(Error::from_response(
            head.status,
            &token.map_or_else(|| text.to_string(), |token| text.replace(token, "***")),
        ))
    }

    async fn send(
        &self,
        pool: &Pool,
        mut request: Request<Body>,
        token: Option<HeaderValue>,
    ) -> Result<Response<impl BodyExt<Data = Bytes, Error: Into<BoxError>> + use<>>, BoxError> {
        *request.uri_mut() = format!("{}{}", self.server(), request.uri()).parse()?;
        request.headers_mut().insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        request.headers_mut().extend(token.map(|bearer| (header::AUTHORIZATION, bearer)));
        Ok(pool.request(request).await?)
    }

    /// A client for one watch, on a connection that has room for it.
    pub(super) fn watch_client(self: &Arc<Self>) -> kube::Client {
        let mut pools = self.watch_pools.lock();
        let roomy = pools.iter().find(|pool| Arc::strong_count(pool) <= WATCHES_PER_CONNECTION).cloned();
        let pool = roomy.unwrap_or_else(|| pools.push_mut(pool(&self.connector)).clone());
        let transport = self.clone();
        let service = tower::service_fn(move |request| {
            let transport = transport.clone();
            let pool = pool.clone();
            async move {
                let token = transport.bearer.header().await.map_err(Error::Login)?;
                timeout(REQUEST_DEADLINE, transport.send(&pool, request, token)).await?
            }
        });
        kube::Client::new(service, "default")
    }

    pub(super) fn report_trouble(&self) {
        self.on_trouble.wake();
    }
}

fn pool(connector: &HttpsConnector<Dialer>) -> Arc<Pool> {
    let mut builder = Client::builder(TokioExecutor::new());
    builder.timer(TokioTimer::new()).pool_timer(TokioTimer::new());
    builder.http2_keep_alive_interval(PING_INTERVAL).http2_keep_alive_timeout(PING_INTERVAL);
    Arc::new(builder.build(connector.clone()))
}
