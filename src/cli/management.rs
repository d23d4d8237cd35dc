//! Finding the management cluster, as kubectl does.

use std::{path::PathBuf, time::Duration};

use http::{HeaderValue, Method, Request, Response, header};
use hyper::body::Incoming;
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ClientBuilder, ConfigExt},
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use secrecy::ExposeSecret;
use tower::{
    BoxError, ServiceBuilder, ServiceExt, filter::FilterLayer, limit::ConcurrencyLimitLayer,
    timeout::TimeoutLayer, util::BoxService,
};

use super::{arguments::dns_label, error::Error};
use crate::{
    operator::RENEWAL_SECONDS,
    source::USER_AGENT,
    target::{Address, Fence, LocalCluster, credentials, dialer},
};

/// This limits only the time until a response starts, so a watch can go on for longer.
const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
/// A connection on which nothing arrives for this long is given up. A command's watch gets a bookmark every minute.
const SILENCE_DEADLINE: Duration = Duration::from_secs(75);
/// The operator's watches are renewed sooner than this, so that it notices a half-open connection quickly.
const OPERATOR_SILENCE_DEADLINE: Duration = Duration::from_secs(RENEWAL_SECONDS as u64 + 4);
/// By the time that one connection is found half-open, no other from before may be left to try.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const CONNECT_DEADLINE: Duration = Duration::from_secs(20);
const REQUESTS_IN_FLIGHT: usize = 24;

type Service = BoxService<Request<Body>, Response<Incoming>, BoxError>;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connector {
    /// The kubeconfig file. Default: $KUBECONFIG, ~/.kube/config, or the pod's own account. `apply` and `delete` use no pod's account, and take - for standard input
    #[arg(long, global = true, env = "WHENREADY_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context. Default: the current one
    #[arg(long, global = true, env = "WHENREADY_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace. Default: the context's. For `run`, the operator's own. `apply` and `delete` do not use the context's
    #[arg(short, long, global = true, value_parser = dns_label)]
    pub namespace: Option<String>,
}

impl Connector {
    /// The files of the kubeconfig, as kubectl finds them. Only those that the user has named may be missing.
    pub fn kubeconfig_paths(&self) -> Vec<PathBuf> {
        let variable = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let listed: Vec<_> =
            std::env::split_paths(&variable).filter(|path| !path.as_os_str().is_empty()).collect();
        match &self.kubeconfig {
            Some(path) => vec![path.clone()],
            None if listed.is_empty() => Vec::from_iter(
                std::env::home_dir().map(|home| home.join(".kube/config")).filter(|path| path.exists()),
            ),
            None => listed,
        }
    }

    /// The flags that take another command to the same cluster, quoted for a shell and each after a space.
    pub fn flags(&self) -> String {
        let path = self
            .kubeconfig
            .as_ref()
            .map(|path| std::path::absolute(path).unwrap_or(path.clone()).display().to_string());
        // The current context may be another by the time that the command is run.
        let context = self.context.clone().or_else(|| self.read_kubeconfig().ok()?.current_context);
        let flag = |name, value: Option<&String>| {
            value.map(|value| format!(" --{name} '{}'", value.replace('\'', r"'\''")))
        };
        [flag("kubeconfig", path.as_ref()), flag("context", context.as_ref())].into_iter().flatten().collect()
    }

    pub async fn connect(&self) -> Result<Client, Error> {
        Ok(self.connect_as_user().await?.client)
    }

    pub async fn connect_as_user(&self) -> Result<LocalCluster, Error> {
        self.client(self.config().await?, Fence::default(), SILENCE_DEADLINE)
    }

    /// Defaults to the namespace of the ServiceAccount's token, because the operator's Role is there
    /// even when it runs outside the cluster.
    /// The client sends no writes while `fence` is closed.
    pub async fn connect_as_operator(&self, fence: Fence) -> Result<LocalCluster, Error> {
        let mut config = self.config().await?;
        let claims =
            config.auth_info.token.as_ref().and_then(|token| credentials::claims(token.expose_secret()));
        let namespace = claims.as_ref().and_then(|claims| claims["kubernetes.io"]["namespace"].as_str());
        if let Some(namespace) = namespace.filter(|_| config.default_namespace == "default") {
            namespace.clone_into(&mut config.default_namespace);
        }
        self.client(config, fence, OPERATOR_SILENCE_DEADLINE)
    }

    fn client(&self, mut config: Config, fence: Fence, silence: Duration) -> Result<LocalCluster, Error> {
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        config.headers.push((header::USER_AGENT, HeaderValue::from_static(USER_AGENT)));
        let address = LocalCluster::address_of(&config);
        let builder = ClientBuilder::new(service(&config, &address, silence)?, config.default_namespace);
        let check_fence = move |request: Request<Body>| {
            let is_allowed = request.method() == Method::GET || fence.admits_write();
            if is_allowed { Ok(request) } else { Err("this operator is no longer the leader") }
        };
        let builder = builder
            .with_layer(&FilterLayer::new(check_fence))
            .with_layer(&TimeoutLayer::new(REQUEST_DEADLINE));
        let client = builder.with_layer(&ConcurrencyLimitLayer::new(REQUESTS_IN_FLIGHT)).build();
        Ok(LocalCluster { client, address })
    }

    fn read_kubeconfig(&self) -> Result<Kubeconfig, KubeconfigError> {
        self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)
    }

    async fn config(&self) -> Result<Config, Error> {
        let file = self.read_kubeconfig();
        let is_named =
            self.kubeconfig.is_some() || std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty());
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = match file {
            Ok(file) => Config::from_custom_kubeconfig(file, &options).await,
            // Only a kubeconfig that was not named may be missing. Otherwise a mistake in it would
            // silently select the pod's cluster.
            Err(KubeconfigError::FindPath | KubeconfigError::ReadConfig(..)) if !is_named => {
                let advice = "there is no kubeconfig and this is not a pod; set KUBECONFIG or --kubeconfig";
                return Config::incluster().map_err(|_| Error::Config(advice.to_owned()));
            }
            Err(error) => Err(error),
        };
        config.map_err(|error| {
            Error::Config(match error {
                // The parser's message would quote the file, which holds credentials.
                KubeconfigError::Parse(_) => "the kubeconfig is not valid".to_owned(),
                error => error.to_string(),
            })
        })
    }
}

/// kube's own stack would do, but its connector leaves Nagle's algorithm on, which stalls a new connection for 40 ms.
fn service(config: &Config, address: &Address, silence: Duration) -> Result<Service, Error> {
    if config.proxy_url.is_some() && address.proxy.is_none() {
        // The URL is not quoted, because it may have a password.
        let cause = "the proxy in HTTPS_PROXY or proxy-url must start with http://, https:// or socks5://";
        return Err(Error::Config(cause.to_owned()));
    }
    let invalid = |error: kube::Error| Error::Api("set up a client".to_owned(), error.into());
    let dialer = dialer(address, CONNECT_DEADLINE).map_err(|error| Error::Config(error.to_string()))?;
    let mut connector =
        TimeoutConnector::new(config.rustls_https_connector_with_connector(dialer).map_err(invalid)?);
    connector.set_read_timeout(Some(silence));
    connector.set_reset_reader_on_write(true);
    let http = legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .build(connector);
    let layers = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(invalid)?)
        .layer(config.extra_headers_layer().map_err(invalid)?);
    Ok(layers.service(http.map_err(BoxError::from)).map_err(BoxError::from).boxed())
}
