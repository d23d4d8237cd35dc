//! HTTP to one API server: one HTTP/2 connection for as long as that has room, and a deadline on every request.
//!
//! Nothing here reads the environment, so no proxy, address or identity of the operator's own can
//! reach a target.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, StatusCode, header};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{
    sync::{Notify, SemaphorePermit},
    time::{Instant, timeout},
};

use super::{
    auth::{Bearer, Issuer, Minter, local::LocalCluster, service::Environment},
    budget::{BudgetShare, Buffer},
    credentials::{ConnectionSettings, Login, expiry::Validity, token_in},
    error::Error,
    fence::Fence,
    http2::STREAM_WINDOW_BYTES,
    pool::{Body, Connector, Pool},
    slots::{Flow, RequestSlots},
    tls,
    warnings::Warnings,
};
use crate::{
    object::escape_for_yaml,
    source::USER_AGENT,
    task::{Limits, Waker},
};

/// Above the 30 s that an API server gives a webhook, so that we hear which one it was.
pub(super) const REQUEST_DEADLINE: Duration = Duration::from_secs(35);
/// An answer that has begun may hold a part of the budget, so it must keep coming.
pub(super) const STALL_DEADLINE: Duration = Duration::from_secs(10);
/// An API server that is not ready after this long is used anyway, because a manifest may be what it needs.
pub const STARTUP_TIMEOUT: Duration = Duration::from_secs(15);
pub const NOT_READY: &str = "the API server is not ready yet";
/// The windows of this many streams fit into that of their connection. A server may allow fewer.
const MAX_STREAMS: usize = 100;
/// Priority and Fairness asks for up to 32 s.
const MAX_PAUSE_SECONDS: u64 = 60;
/// If a round trip is quicker, a stream's window delays even the largest response by less than two seconds.
const DISTANT: Duration = Duration::from_millis(15);

pub struct Transport {
    pub settings: ConnectionSettings,
    pub budget: BudgetShare,
    pub(super) management: Option<kube::Client>,
    bearer: Bearer,
    fence: Fence,
    connector: Arc<Connector>,
    /// Each request and each watch holds one reference.
    pools: Mutex<Vec<Arc<Pool>>>,
    slots: RequestSlots,
    /// What was last too large, and when.
    oversized: Mutex<Option<(String, Instant)>>,
    /// The server has answered 403 to a request, so other credentials may make a difference.
    was_forbidden: AtomicBool,
    /// Woken by anything that the ClusterTarget's status may have to tell.
    on_trouble: Waker,
}

/// What all transports of the operator share.
pub struct TransportOptions {
    pub limits: &'static Limits,
    pub environment: Arc<Environment>,
    /// `None` without a management cluster.
    pub local: Option<LocalCluster>,
    pub fence: Fence,
}

/// One request. `path` is already escaped.
pub struct Call {
    pub method: Method,
    pub path: String,
    pub accept: &'static str,
    pub content_type: &'static str,
    pub body: Bytes,
    /// Gets the warnings of a successful response.
    pub warnings: Option<Warnings>,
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
            warnings: None,
        }
    }

    pub fn apply(path: String, body: &serde_json::Value) -> Self {
        let body = escape_for_yaml(body.to_string()).into();
        Self { method: Method::PATCH, content_type: "application/apply-patch+yaml", body, ..Self::get(path) }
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
        let minted = |issuer| (None, Bearer::Minted(Box::new(Minter::new(issuer))));
        let (identity, bearer) = match &settings.login {
            Login::Static { bearer, identity } => {
                (identity.as_ref(), Bearer::Held(Mutex::new(bearer.clone())))
            }
            Login::Cloud(cloud) => {
                minted(Issuer::Cloud(cloud.clone(), transport_options.environment.clone()))
            }
            Login::Local(account) => match transport_options.local.clone() {
                Some(local) => minted(Issuer::Local(Box::new(local), account.clone())),
                None => (None, Bearer::Held(Mutex::default())),
            },
            Login::Shared(grant) => minted(Issuer::Shared(grant.clone())),
            Login::Missing => (None, Bearer::Held(Mutex::default())),
        };
        let connector = Arc::new(Connector::new(&settings.address, identity)?);
        Ok(Self {
            settings,
            bearer,
            management: transport_options.local.as_ref().map(|local| local.client.clone()),
            fence: transport_options.fence.clone(),
            connector,
            pools: Mutex::default(),
            slots: RequestSlots::default(),
            budget: BudgetShare::new(transport_options.limits),
            oversized: Mutex::default(),
            was_forbidden: AtomicBool::default(),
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

    /// The token that is in use, unless tokens are minted.
    pub fn token(&self) -> Option<HeaderValue> {
        if let Bearer::Held(held) = &self.bearer { held.lock().clone() } else { None }
    }

    /// Whether these are the settings that it has now.
    pub fn has(&self, settings: &ConnectionSettings) -> bool {
        match &settings.login {
            Login::Static { bearer, .. } => {
                self.settings.is_same_but_for_token(settings) && *bearer == self.token()
            }
            _ => self.settings == *settings,
        }
    }

    /// Whether it would do all that `new` does, if it had that token.
    pub fn may_take_token_of(&self, new: &Self) -> bool {
        !self.has(&new.settings)
            && self.settings.is_same_but_for_token(&new.settings)
            && !self.was_forbidden.load(Ordering::Relaxed)
    }

    pub fn validity(&self, now: Timestamp) -> Option<Validity> {
        let Login::Static { identity, .. } = &self.settings.login else { return None };
        Validity::of_login(self.token().as_ref(), identity.as_ref(), now)
    }

    pub async fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Error> {
        self.call_in(call, &Flow::default()).await
    }

    pub(super) async fn call_in<T: DeserializeOwned>(&self, call: &Call, flow: &Flow) -> Result<T, Error> {
        let response =
            self.fetch(call, flow).await.inspect_err(|error| self.note_if_oversized("a request", error));
        parse(response?.json()?)
    }

    /// Sends a request when it gets a slot. When throttled, it waits as told, a few times.
    pub(super) async fn fetch(&self, call: &Call, flow: &Flow) -> Result<Buffer<'_>, Error> {
        let mut slot = self.slots.acquire(flow).await;
        let mut retries_left = 3;
        loop {
            // Boxed, so that a request that waits for a slot holds little memory.
            let result = slot.run(Box::pin(self.fetch_now(call, REQUEST_DEADLINE))).await;
            match self.unless_starting(result).await {
                Err(Error::Throttled(pause)) if retries_left > 0 => tokio::time::sleep(pause).await,
                Err(error) if error.is_connection_trouble() => {
                    tracing::debug!(%error, "request failed");
                    self.report_trouble();
                    return Err(error);
                }
                result => return result,
            }
            retries_left -= 1;
        }
    }

    /// A new connection may have reached a server that refuses everybody, because it has yet to read its RBAC rules.
    pub(super) async fn unless_starting<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        let is_suspect = result.as_ref().is_err_and(|error| error.code() == Some(403))
            && self.connector.connected_at.lock().elapsed() < STARTUP_TIMEOUT;
        if is_suspect && Box::pin(self.is_starting()).await {
            return Err(Error::Unreachable(NOT_READY.to_owned()));
        }
        result
    }

    /// Sends a request without waiting for a slot.
    pub(super) async fn call_now<T: DeserializeOwned>(
        &self,
        call: &Call,
        deadline: Duration,
    ) -> Result<T, Error> {
        parse(self.fetch_now(call, deadline).await?.json()?)
    }

    async fn fetch_now(&self, call: &Call, deadline: Duration) -> Result<Buffer<'_>, Error> {
        let pool = self.pool_with_room(self.max_streams());
        let token = self.bearer.header().await.map_err(Error::Login)?;
        let exchange = async {
            let asked_at = Instant::now();
            let body = self.send_signed_in(&pool, call, token.clone()).await?;
            let may_repeat =
                call.method == Method::GET && matches!(body, Body::Http2(_)) && asked_at.elapsed() >= DISTANT;
            let is_large = Notify::new();
            let wide = async {
                is_large.notified().await;
                Box::pin(self.wide_connection()).await
            };
            let (wide, _room) = tokio::select! {
                response = self.read(body, || is_large.notify_one()) => return response,
                Some(wide) = wide, if may_repeat => wide,
            };
            Box::pin(async { self.read(self.send_signed_in(&wide, call, token).await?, || {}).await }).await
        };
        timeout(deadline, exchange).await.map_err(|_| Error::Timeout)?
    }

    /// A stream's window lets 64 KiB through in each round trip. So a response from a distant server that has not ended
    /// when this connection is open is likely to arrive sooner on it.
    async fn wide_connection(&self) -> Option<(Pool, [SemaphorePermit<'_>; 2])> {
        let (room, started) = (self.budget.try_reserve_wide_connection()?, Instant::now());
        let pool = Pool::for_large_response(self.connector.clone(), self.server()).await.ok()?;
        // A server that is near, and only slow to answer, would do its work twice.
        (started.elapsed() >= DISTANT).then_some((pool, room))
    }

    /// Starts a watch. Holding the second value counts it as a stream of its connection.
    pub(super) async fn open_stream(&self, call: &Call) -> Result<(Body, Arc<Pool>), Error> {
        // The watches leave room for requests.
        let pool = self.pool_with_room(self.max_streams() * 3 / 4);
        let token = self.bearer.header().await.map_err(Error::Login)?;
        let body = timeout(REQUEST_DEADLINE, self.send_signed_in(&pool, call, token))
            .await
            .map_err(|_| Error::Timeout)??;
        Ok((body, pool))
    }

    /// If the server rejects a minted token, this tries once more with a new one.
    async fn send_signed_in(
        &self,
        pool: &Pool,
        call: &Call,
        mut token: Option<HeaderValue>,
    ) -> Result<Body, Error> {
        let mut may_renew = true;
        loop {
            match self.send(pool, call, token.as_ref()).await {
                Err(error)
                    if may_renew && error.code() == Some(401) && self.bearer.reject(token.as_ref()) =>
                {
                    token = self.bearer.header().await.map_err(Error::Login)?;
                    may_renew = false;
                }
                result => return result,
            }
        }
    }

    /// Returns the body of a successful response.
    async fn send(&self, pool: &Pool, call: &Call, token: Option<&HeaderValue>) -> Result<Body, Error> {
        let (head, body) = pool.send(self.server(), || self.request(call, token)).await?.into_parts();
        if head.status.is_success() {
            if let Some(warnings) = &call.warnings {
                warnings.collect(&head.headers);
            }
            return Ok(body);
        }
        self.was_forbidden.fetch_or(head.status == StatusCode::FORBIDDEN, Ordering::Relaxed);
        let body = self.read(body, || {}).await?;
        if head.status == StatusCode::TOO_MANY_REQUESTS {
            let seconds =
                head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            return Err(Error::Throttled(Duration::from_secs(
                seconds.unwrap_or(1).clamp(1, MAX_PAUSE_SECONDS),
            )));
        }
        // A gateway may echo the request's headers in its refusal.
        let text = String::from_utf8_lossy(body.json()?);
        let token = token.map(token_in).filter(|token| token.len() >= 8);
        Err(Error::from_response(
            head.status,
            &token.map_or_else(|| text.to_string(), |token| text.replace(token, "***")),
        ))
    }

    fn request(&self, call: &Call, token: Option<&HeaderValue>) -> Result<Request<Bytes>, Error> {
        if call.method != Method::GET && !self.fence.admits_write() {
            return Err(Error::Unreachable("this operator is no longer the leader".to_owned()));
        }
        let mut request = Request::builder()
            .method(&call.method)
            .uri(format!("{}{}", self.server(), call.path))
            .header(header::USER_AGENT, USER_AGENT)
            .header(header::ACCEPT, call.accept)
            .header(header::CONTENT_TYPE, call.content_type);
        if let Some(token) = token {
            request = request.header(header::AUTHORIZATION, token);
        }
        request.body(call.body.clone()).map_err(|error| Error::from_transport(&error))
    }

    /// `when_large` is called once the response has filled a stream's window.
    async fn read(&self, mut body: Body, when_large: impl Fn()) -> Result<Buffer<'_>, Error> {
        let mut buffer = self.budget.buffer();
        while let Some(chunk) = timeout(STALL_DEADLINE, body.chunk()).await.map_err(|_| Error::Timeout)?? {
            buffer.push(&chunk).await?;
            if buffer.len() >= STREAM_WINDOW_BYTES as usize {
                when_large();
            }
        }
        buffer.json()?;
        Ok(buffer)
    }

    fn max_streams(&self) -> usize {
        self.connector.max_streams.load(Ordering::Relaxed).min(MAX_STREAMS)
    }

    fn pool_with_room(&self, streams: usize) -> Arc<Pool> {
        let mut pools = self.pools.lock();
        // The list itself holds one reference.
        let with_room = pools.iter().find(|pool| Arc::strong_count(pool) <= streams.max(1)).cloned();
        with_room.unwrap_or_else(|| pools.push_mut(Arc::new(Pool::new(self.connector.clone()))).clone())
    }

    /// Later requests open new connections. Those that are in use stay open for their present streams.
    pub(super) fn retire_connections(&self) {
        self.pools.lock().clear();
    }

    pub(super) fn report_trouble(&self) {
        self.on_trouble.wake();
    }

    pub(super) fn note_if_oversized(&self, what: &str, error: &Error) {
        if let Error::TooLarge(problem) = error {
            let mut oversized = self.oversized.lock();
            let is_first = oversized.replace((format!("{what} failed: {problem}"), Instant::now())).is_none();
            if is_first {
                self.report_trouble();
            }
        }
    }

    /// The last answer that was too large, if there was one within `period`.
    pub fn oversized_within(&self, period: Duration) -> Option<String> {
        let oversized = self.oversized.lock();
        oversized.as_ref().filter(|(_, at)| at.elapsed() < period).map(|(message, _)| message.clone())
    }
}

pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|_| Error::NotKubernetes)
}
