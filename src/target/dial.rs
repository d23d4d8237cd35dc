//! Opening a TCP stream to an API server, directly or through a proxy. TLS to the server goes on top.

use std::{
    io,
    net::{SocketAddr, ToSocketAddrs},
    sync::Arc,
    time::Duration,
    vec,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::HeaderValue;
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::{
    HttpConnector,
    dns::Name,
    proxy::{SocksV5, Tunnel},
};
use tokio::sync::Mutex;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use super::{credentials::address::Address, tls};
use crate::{api::root_cause, text::SecretText};

const KEEPALIVE: Duration = Duration::from_secs(10);

/// Opens a stream to a server, directly or through a proxy.
pub type Dialer = BoxCloneSyncService<
    http::Uri,
    MaybeHttpsStream<hyper_util::rt::TokioIo<tokio::net::TcpStream>>,
    BoxError,
>;

pub fn dialer(address: &Address, connect_deadline: Duration) -> Result<Dialer, tls::Error> {
    let mut tcp = HttpConnector::new_with_resolver(resolver(|name| (name, 0).to_socket_addrs()));
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(connect_deadline));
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

type Addresses = vec::IntoIter<SocketAddr>;

/// A lookup cannot be cancelled, and blocks a thread for as long as it takes. So each target has only one
/// at a time, however often its connection attempts time out.
fn resolver(look_up: fn(&str) -> io::Result<Addresses>) -> BoxCloneSyncService<Name, Addresses, io::Error> {
    let turn = Arc::new(Mutex::new(()));
    BoxCloneSyncService::new(tower::service_fn(move |name: Name| {
        let turn = turn.clone();
        async move {
            let turn = turn.lock_owned().await;
            let lookup = move || {
                let _turn = turn;
                look_up(name.as_str())
            };
            tokio::task::spawn_blocking(lookup).await?
        }
    }))
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Barrier,
        atomic::{AtomicUsize, Ordering},
    };

    use futures::FutureExt;

    use super::*;
    use crate::task::Limits;

    #[tokio::test]
    async fn hanging_lookups_take_one_thread_for_each_target_and_none_that_other_work_needs() {
        const TARGETS: usize = 20;
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        static ANSWER: Barrier = Barrier::new(TARGETS + 1);
        for _ in 0..TARGETS {
            let resolver = resolver(|_| {
                STARTED.fetch_add(1, Ordering::Relaxed);
                ANSWER.wait();
                Ok(Vec::new().into_iter())
            });
            for _ in 0..3 {
                let attempt =
                    tokio::task::unconstrained(resolver.clone().oneshot("slow.test".parse().unwrap()));
                assert!(attempt.now_or_never().is_none());
            }
        }
        Limits::without_grace().run_blocking(|| ANSWER.wait()).await;
        assert_eq!(STARTED.load(Ordering::Relaxed), TARGETS);
    }
}
