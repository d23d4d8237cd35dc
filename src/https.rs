//! The HTTP client for services other than API servers. It honours `HTTPS_PROXY` and `NO_PROXY`.

use std::{
    io,
    net::IpAddr,
    sync::{Arc, LazyLock},
};

use futures::FutureExt;
use http::Uri;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{
                HttpConnector,
                dns::Name,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioIo},
};
use kube::client::Body;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use crate::api::condition::root_cause;

type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

/// Opens a stream to a server, directly or through a proxy. TLS to the server goes on top.
pub type Dialer = BoxCloneSyncService<Uri, Stream, BoxError>;

pub type Client = legacy::Client<HttpsConnector<Dialer>, Body>;

pub fn system_roots() -> Arc<RootCertStore> {
    static ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Arc::new(roots)
    });
    ROOTS.clone()
}

/// It does not connect to a name that resolves to an address for which `is_refused` holds. A proxy resolves
/// names by itself.
pub fn client(roots: Arc<RootCertStore>, is_refused: fn(IpAddr) -> bool) -> Result<Client, rustls::Error> {
    let dialer = Dialer::new(tower::service_fn(move |server| dial(server, is_refused)));
    Ok(legacy::Client::builder(TokioExecutor::new()).build(with_tls(roots, dialer)?))
}

fn with_tls<C>(roots: Arc<RootCertStore>, connector: C) -> Result<HttpsConnector<C>, rustls::Error> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let tls = tls.with_root_certificates(roots).with_no_client_auth();
    Ok(HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http()
        .enable_http1()
        .wrap_connector(connector))
}

async fn dial(server: Uri, is_refused: fn(IpAddr) -> bool) -> Result<Stream, BoxError> {
    static PROXIES: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);
    let resolve = move |name: Name| async move {
        let addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
        if addresses.iter().any(|address| is_refused(address.ip())) {
            return Err(io::Error::other("its name resolves to a link-local or metadata address"));
        }
        Ok(addresses.into_iter())
    };
    let mut tcp = HttpConnector::new_with_resolver(tower::service_fn(move |name| resolve(name).boxed()));
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // Plain HTTP is only spoken to services on the node, which a proxy cannot reach.
    let Some(proxy) = PROXIES.intercept(&server).filter(|_| server.scheme_str() == Some("https")) else {
        return Ok(MaybeHttpsStream::Http(tcp.oneshot(server).await?));
    };
    let blame = |error: &(dyn std::error::Error + 'static)| format!("proxy: {}", root_cause(error)).into();
    if matches!(proxy.uri().scheme_str(), Some("socks5" | "socks5h")) {
        let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.to_owned(), password.to_owned());
        }
        return socks.oneshot(server).await.map(MaybeHttpsStream::Http).map_err(|error| blame(&error));
    }
    let mut tunnel = Tunnel::new(proxy.uri().clone(), with_tls(system_roots(), tcp)?);
    if let Some(header) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(header.clone());
    }
    tunnel.oneshot(server).await.map_err(|error| blame(&error))
}
