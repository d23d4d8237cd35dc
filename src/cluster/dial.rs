//! Opening a TCP stream to an API server, directly or through a proxy. TLS to the server goes on top.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderValue, Uri};
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use super::tls;
use crate::{
    api::condition::root_cause,
    credentials::{Address, SecretText},
};

/// A port that drops packets must not delay the first connection once it opens.
const CONNECT_DEADLINE: Duration = Duration::from_secs(3);
const KEEPALIVE: Duration = Duration::from_secs(10);

pub type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub fn dialer(address: &Address) -> Result<Dialer, tls::Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_DEADLINE));
    tcp.set_keepalive(Some(KEEPALIVE));
    let plain = Dialer::new(tcp.clone().map_response(MaybeHttpsStream::Http).map_err(BoxError::from));
    let Some(proxy) = &address.proxy else { return Ok(plain) };

    // The cause is kept as text: trouble with the proxy's TLS must not be taken for the server's.
    let blame =
        |error: &(dyn std::error::Error + 'static)| BoxError::from(format!("proxy: {}", root_cause(error)));
    let login = proxy.login.as_ref().map(SecretText::expose);
    if proxy.is_socks {
        let mut socks = SocksV5::new(proxy.uri.clone(), tcp);
        if let Some((user, password)) = login.and_then(|login| login.split_once(':')) {
            socks = socks.with_auth(user.to_owned(), password.to_owned());
        }
        return Ok(Dialer::new(
            socks.map_response(MaybeHttpsStream::Http).map_err(move |error| blame(&error)),
        ));
    }
    let to_proxy = if proxy.uri.scheme_str() == Some("https") {
        // As in kubectl, the cluster's CA vouches for its proxy too.
        let https =
            HttpsConnectorBuilder::new().with_tls_config(tls::config(&address.trust, None)?).https_only();
        Dialer::new(https.enable_http1().wrap_connector(tcp))
    } else {
        plain
    };
    let mut tunnel = Tunnel::new(proxy.uri.clone(), to_proxy);
    if let Some(header) =
        login.and_then(|login| HeaderValue::try_from(format!("Basic {}", STANDARD.encode(login))).ok())
    {
        tunnel = tunnel.with_auth(header);
    }
    Ok(Dialer::new(tunnel.map_err(move |error| blame(&error))))
}
