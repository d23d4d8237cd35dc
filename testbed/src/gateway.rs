//! An HTTPS gateway in front of an API server, under a path and with HTTP/1.1 only, as Rancher has one.
//! It can also answer in the server's place.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{Router, body::Body, extract::Request, response::Response, serve::Listener};
use futures::StreamExt;
use http::header;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinHandle,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
    server::TlsStream,
};

use crate::{Api, OPERATOR_TOKEN, Port, RUNTIME, Server, pki::AUTHORITY};

const PATH: &str = "/k8s/clusters/c-1";

type Fault = Box<dyn FnMut(&str, &str) -> Option<http::Response<String>> + Send>;

pub struct Gateway {
    port: Port,
    shared: Arc<Shared>,
    serving: JoinHandle<std::io::Result<()>>,
}

struct Shared {
    upstream: Api,
    fault: Mutex<Fault>,
    requests: AtomicUsize,
    end_watches: watch::Sender<()>,
}

impl Gateway {
    pub fn new(server: &Server) -> Self {
        let (port, identity) = (Port::reserve(), AUTHORITY.server());
        let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
        let tls = Arc::new(
            ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .unwrap(),
        );
        let listener =
            Tls(RUNTIME.block_on(TcpListener::bind(("127.0.0.1", port.number))).unwrap(), tls.into());

        let upstream = Api::new(&server.url(), OPERATOR_TOKEN);
        let shared = Arc::new(Shared {
            upstream,
            fault: Mutex::new(Box::new(|_, _| None)),
            requests: AtomicUsize::new(0),
            end_watches: watch::Sender::default(),
        });
        let for_routes = shared.clone();
        let routes = Router::new().fallback(async move |request| forward(&for_routes, request).await);
        Self { port, shared, serving: RUNTIME.spawn(axum::serve(listener, routes).into_future()) }
    }

    pub fn url(&self) -> String {
        self.port.url("https") + PATH
    }

    /// `fault` gets each request's method and path, and may answer it.
    pub fn inject(&self, fault: impl FnMut(&str, &str) -> Option<http::Response<String>> + Send + 'static) {
        *self.shared.fault.lock() = Box::new(fault);
    }

    /// Ends the watches that are open now, as a server does when their time is up.
    pub fn end_watches(&self) {
        self.shared.end_watches.send_replace(());
    }

    pub fn requests(&self) -> usize {
        self.shared.requests.load(Ordering::Relaxed)
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

async fn forward(shared: &Shared, request: Request) -> Response {
    let refuse = |code: u16| Response::builder().status(code).body(Body::empty()).unwrap();
    shared.requests.fetch_add(1, Ordering::Relaxed);
    let (mut head, body) = request.into_parts();
    let Some(path) = head.uri.to_string().strip_prefix(PATH).map(str::to_owned) else { return refuse(404) };
    if head
        .headers
        .remove(header::AUTHORIZATION)
        .is_none_or(|value| value != format!("Bearer {OPERATOR_TOKEN}"))
    {
        return refuse(401);
    }
    let mut end_watches = shared.end_watches.subscribe();
    if let Some(answer) = shared.fault.lock()(head.method.as_str(), &path) {
        return answer.map(Body::from);
    }
    head.uri = path.parse().unwrap();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return refuse(400) };
    let Ok(answer) = shared.upstream.client.send(Request::from_parts(head, body.into())).await else {
        return refuse(502);
    };
    if !path.contains("watch=true") {
        return answer.map(Body::new);
    }
    let ended = async move { end_watches.changed().await };
    answer.map(|events| Body::from_stream(events.into_data_stream().take_until(ended)))
}

struct Tls(TcpListener, TlsAcceptor);

impl Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = Listener::accept(&mut self.0).await;
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
