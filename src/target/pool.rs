//! The connections to one API server: one of HTTP/2, or as many as it takes if the server only speaks HTTP/1.1.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::FutureExt;
use http::{Request, Response, Uri};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_rustls::{DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, ResolveServerName};
use hyper_util::{
    client::legacy::{Client, connect::Connection as _},
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use rustls::ClientConfig;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};
use tower::ServiceExt;

use super::{
    credentials::{ClientCertificate, address::Address},
    dial::{self, Dialer},
    error::Error,
    http2, tls,
};

/// A port that drops packets must not delay the first connection once it opens.
const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
/// All requests wait for the one handshake, so it must not take their whole deadline.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
/// How often a request is sent again that the server has refused without looking at it.
const MAX_RESENDS: usize = 3;

/// Opens TLS connections to one server.
pub struct Connector {
    dialer: Dialer,
    tls: ClientConfig,
    server_name: Arc<dyn ResolveServerName + Send + Sync>,
    /// When it last opened one.
    pub connected_at: parking_lot::Mutex<Instant>,
    /// How many streams the server last allowed on one.
    pub max_streams: AtomicUsize,
}

impl Connector {
    pub fn new(address: &Address, identity: Option<&ClientCertificate>) -> Result<Self, tls::Error> {
        Ok(Self {
            connected_at: Instant::now().into(),
            max_streams: usize::MAX.into(),
            tls: tls::config(&address.trust, identity)?,
            dialer: dial::dialer(address, CONNECT_DEADLINE)?,
            server_name: match address.server_name.clone() {
                Some(name) => Arc::new(FixedServerNameResolver::new(name)),
                None => Arc::new(DefaultServerNameResolver::default()),
            },
        })
    }

    async fn connect(&self, server: Uri, stream_window: u32) -> Result<Sender, Error> {
        let stream = self.offering(&["h2", "http/1.1"]).oneshot(server).boxed().await;
        let stream = stream.map_err(|error| Error::from_transport(&*error))?;
        *self.connected_at.lock() = Instant::now();
        if stream.connected().is_negotiated_h2() {
            let connection = http2::Connection::handshake(TokioIo::new(stream), stream_window).await;
            return connection.map(Sender::Http2).map_err(|error| Error::from_transport(&error));
        }
        // hyper's client opens connections of its own, and cannot be given this one.
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(self.offering(&["http/1.1"]));
        Ok(Sender::Http1(Arc::new(client)))
    }

    fn offering(&self, protocols: &[&str]) -> HttpsConnector<Dialer> {
        let mut tls = self.tls.clone();
        tls.alpn_protocols = protocols.iter().map(|&protocol| protocol.into()).collect();
        let https_only = true;
        HttpsConnector::new(self.dialer.clone(), tls, https_only, self.server_name.clone())
    }
}

#[derive(Clone)]
enum Sender {
    Http2(http2::Connection),
    Http1(Arc<Client<HttpsConnector<Dialer>, kube::client::Body>>),
}

pub struct Pool {
    connector: Arc<Connector>,
    stream_window: u32,
    /// It stays locked while a connection is being opened, so that all requests get to share that one.
    state: Mutex<State>,
}

#[derive(Default)]
enum State {
    #[default]
    Closed,
    Open(Sender),
    /// The requests that were waiting at that time share the error, instead of each trying in turn.
    Failed(Instant, Error),
}

impl Pool {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self { connector, stream_window: http2::STREAM_WINDOW_BYTES, state: Mutex::default() }
    }

    /// Opens a connection for a single response, which the server may send whole without waiting for it to be read.
    pub async fn for_large_response(connector: Arc<Connector>, server: &str) -> Result<Self, Error> {
        let pool = Self { stream_window: http2::CONNECTION_WINDOW_BYTES, ..Self::new(connector) };
        pool.sender(server).await?;
        Ok(pool)
    }

    /// `request` is called for each try, right before it goes out.
    pub async fn send(
        &self,
        server: &str,
        request: impl Fn() -> Result<Request<Bytes>, Error>,
    ) -> Result<Response<Body>, Error> {
        let mut resends = 0;
        loop {
            let connection = match self.sender(server).await? {
                Sender::Http2(connection) => connection,
                Sender::Http1(client) => {
                    let response = client.request(request()?.map(Into::into));
                    return response.await.map(|response| response.map(Body::Http1)).map_err(|error| {
                        self.forget_http1();
                        Error::from_transport(&error)
                    });
                }
            };
            let response = connection.clone().send(request()?);
            match response.await {
                Ok(response) => {
                    self.connector.max_streams.store(connection.max_streams(), Ordering::Relaxed);
                    return Ok(response.map(Body::Http2));
                }
                Err(error) if resends < MAX_RESENDS && http2::was_not_processed(&error) => resends += 1,
                Err(error) => return Err(Error::from_transport(&error)),
            }
        }
    }

    async fn sender(&self, server: &str) -> Result<Sender, Error> {
        let asked_at = Instant::now();
        let mut state = self.state.lock().await;
        match &*state {
            State::Open(Sender::Http2(connection)) if !connection.takes_requests().await => {}
            State::Open(sender) => return Ok(sender.clone()),
            State::Failed(at, error) if *at > asked_at => return Err(error.clone()),
            State::Failed(..) | State::Closed => {}
        }
        *state = State::Closed;
        let server = server.parse().map_err(|error| Error::from_transport(&error))?;
        // Boxed, because few requests have to connect, and all would hold room for it.
        let connected =
            Box::pin(timeout(HANDSHAKE_DEADLINE, self.connector.connect(server, self.stream_window))).await;
        let connected = connected.unwrap_or(Err(Error::Timeout));
        *state = connected.clone().map_or_else(|error| State::Failed(Instant::now(), error), State::Open);
        connected
    }

    /// Whatever answers at the address next may speak HTTP/2.
    fn forget_http1(&self) {
        if let Ok(mut state) = self.state.try_lock()
            && matches!(*state, State::Open(Sender::Http1(_)))
        {
            *state = State::Closed;
        }
    }
}

pub enum Body {
    Http2(http2::Body),
    Http1(Incoming),
}

impl Body {
    /// `None` at the end of the body.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        match self {
            Self::Http2(body) => body.chunk().await.map_err(|error| Error::from_transport(&error)),
            Self::Http1(body) => {
                let frame = body.frame().await.transpose().map_err(|error| Error::from_transport(&error))?;
                // Any other frame holds the trailers, which come last.
                Ok(frame.and_then(|frame| frame.into_data().ok()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::target::credentials::address::Trust;

    #[tokio::test(start_paused = true)]
    async fn requests_that_wait_for_a_handshake_share_its_failure_and_a_later_one_tries_again() {
        let dials = Arc::new(AtomicUsize::new(0));
        let counted = dials.clone();
        let hanging = tower::service_fn(move |_: Uri| {
            counted.fetch_add(1, Ordering::Relaxed);
            std::future::pending()
        });
        let pool = Pool::new(Arc::new(Connector {
            max_streams: usize::MAX.into(),
            connected_at: Instant::now().into(),
            dialer: Dialer::new(hanging),
            tls: tls::config(&Trust::Anybody, None).unwrap(),
            server_name: Arc::new(DefaultServerNameResolver::default()),
        }));
        for round in 1..=2 {
            let requests = (0..5).map(|_| pool.send("https://cluster.test", || Ok(Request::default())));
            let results = futures::future::join_all(requests).await;
            assert!(results.iter().all(|result| matches!(result, Err(Error::Timeout))));
            assert_eq!(dials.load(Ordering::Relaxed), round);
        }
    }
}
