//! `whenready run`

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Duration};

use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing::level_filters::LevelFilter;

use super::{
    arguments::{dns_label, duration, resource_name},
    error::Error,
    management,
    renderer::{HelmArgs, KustomizeArgs},
};
use crate::{
    api::{Amount, RemovalLimit},
    helm::Renderer,
    object::Digest,
    operator::{
        self, Election, Metrics, OperatorSettings, delete_abandoned_lease,
        telemetry::{events::Events, logs, server},
    },
    sandbox::Endpoint,
    source::{Fetcher, SourceHosts, kustomize::Kustomize},
    target::{Caller, Fence, Policy},
    task::{Limits, Waker},
};

/// How long a shutdown waits for queued events.
const FLUSH_DEADLINE: Duration = Duration::from_secs(1);

/// Run the operator
#[derive(clap::Args)]
pub struct Args {
    /// The address for /healthz, /readyz and /metrics. Without an IP, all addresses
    #[arg(long, env = "WHENREADY_LISTEN", value_name = "[IP]:PORT", default_value = "127.0.0.1:8080")]
    listen: String,
    /// Serve only these namespaces, for which Roles are enough. Default: all
    #[arg(long, env = "WHENREADY_NAMESPACES", value_name = "A,B", value_delimiter = ',', value_parser = dns_label)]
    namespaces: Vec<String>,
    /// The namespaces whose targets may use the operator's own cloud identity. Default: none
    #[arg(long, env = "WHENREADY_CLOUD_IDENTITY_NAMESPACES")]
    #[arg(value_name = "A,B", value_delimiter = ',', value_parser = dns_label)]
    cloud_identity_namespaces: Vec<String>,
    /// The namespaces whose targets and generators may use Secrets of other namespaces, and be shared. Default: none
    #[arg(long, env = "WHENREADY_FLEET_NAMESPACES")]
    #[arg(value_name = "A,B", value_delimiter = ',', value_parser = dns_label)]
    fleet_namespaces: Vec<String>,
    /// The namespaces whose targets may be this cluster itself, through spec.local. Default: none
    #[arg(long, env = "WHENREADY_LOCAL_TARGET_NAMESPACES")]
    #[arg(value_name = "A,B", value_delimiter = ',', value_parser = dns_label)]
    local_target_namespaces: Vec<String>,
    /// How often everything is applied again, to catch drift that watches cannot see
    #[arg(long, env = "WHENREADY_RESYNC_INTERVAL", value_name = "DURATION", default_value = "1h", value_parser = duration)]
    resync_interval: Duration,
    /// How long an unwanted object stays before it is deleted. Tests shorten it
    #[arg(long, env = "WHENREADY_GRACE", hide = true, default_value = "5s", value_parser = duration)]
    grace: Duration,
    /// How long a generated target outlasts its source. Tests shorten it
    #[arg(long, env = "WHENREADY_SOURCE_GRACE", hide = true, default_value = "1m", value_parser = duration)]
    source_grace: Duration,
    /// Work only while holding a Lease in the operator's own namespace, so that replicas can stand by
    #[arg(long, env = "WHENREADY_LEADER_ELECT")]
    leader_elect: bool,
    /// The name of that Lease. Default: one for each set of --namespaces
    #[arg(long, env = "WHENREADY_LEASE_NAME", value_name = "NAME", value_parser = dns_label)]
    lease_name: Option<String>,
    /// Honour credentials that ask to skip TLS verification
    #[arg(long, env = "WHENREADY_ALLOW_INSECURE_TLS")]
    allow_insecure_tls: bool,
    /// The only hosts that sources may come from and notifications may go to, as NAME, NAME:PORT or *.NAME. Default: all
    #[arg(long, env = "WHENREADY_SOURCE_HOSTS", value_name = "A,B", value_delimiter = ',')]
    source_hosts: Vec<String>,
    /// The default for spec.removalLimit.objects, as a count or a percentage. Default: half or ten, whichever is more
    #[arg(long, env = "WHENREADY_REMOVAL_LIMIT_OBJECTS", value_name = "AMOUNT")]
    removal_limit_objects: Option<Amount>,
    /// The default for spec.removalLimit.targets, as a count or a percentage. Default: 0, unless objects is set
    #[arg(long, env = "WHENREADY_REMOVAL_LIMIT_TARGETS", value_name = "AMOUNT")]
    removal_limit_targets: Option<Amount>,
    /// The Secrets in the operator's own namespace that are the default for spec.notify. Default: none
    #[arg(long, env = "WHENREADY_NOTIFY", value_name = "A,B", value_delimiter = ',', value_parser = resource_name)]
    notify: Vec<String>,
    /// How long a fault lasts before it is notified. Tests shorten it
    #[arg(long, env = "WHENREADY_FAULT_DELAY", hide = true, default_value = "1m", value_parser = duration)]
    fault_delay: Duration,
    #[command(flatten)]
    helm: HelmArgs,
    #[command(flatten)]
    kustomize: KustomizeArgs,
    /// Instead of --helm and --kustomize: the socket of a `whenready renderer`
    #[arg(long, env = "WHENREADY_RENDERER_SOCKET", value_name = "PATH")]
    renderer_socket: Option<PathBuf>,
    /// Also export metrics that name each target. Their number grows with the fleet
    #[arg(long, env = "WHENREADY_TARGET_METRICS")]
    target_metrics: bool,
    /// The form of log lines
    #[arg(long, env = "WHENREADY_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: logs::Format,
    /// One of error, warn, info and debug
    #[arg(long, env = "WHENREADY_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

pub async fn run(args: Args, cluster: &management::Connector) -> Result<(), Error> {
    logs::init(args.log_format, args.log_level);
    let catch = |kind| signal(kind).map_err(|error| Error::Io("catch signals".to_owned(), error));
    let mut terminate = catch(SignalKind::terminate())?;
    let mut interrupt = catch(SignalKind::interrupt())?;
    let fence = Fence::default();
    let management = cluster.connect_as_operator(fence.clone()).await?;
    // Events and the Lease are written by a standby too, and must not queue behind the controllers.
    let unfenced = cluster.connect_as_operator(Fence::default()).await?.client;
    let cannot_listen = |error| Error::Io(format!("listen on {}", args.listen), error);
    let listener = listen(&args.listen).await.map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), %address, "starting");

    let limits = Limits::new(args.grace, args.source_grace);
    let endpoint = |program| args.renderer_socket.clone().map_or(Endpoint::Child(program), Endpoint::Socket);
    let settings = OperatorSettings {
        credentials: Policy {
            caller: Caller::Operator,
            allow_insecure_tls: args.allow_insecure_tls,
            cloud_identity_namespaces: args.cloud_identity_namespaces,
            fleet_namespaces: args.fleet_namespaces,
            local_target_namespaces: args.local_target_namespaces,
        },
        resync_interval: args.resync_interval.max(Duration::from_secs(1)),
        limits,
        namespaces: args.namespaces.into_iter().collect::<BTreeSet<_>>().into_iter().collect(),
        renderer: Renderer { helm: endpoint(args.helm.helm), limits },
        fetcher: Fetcher::new(
            limits,
            SourceHosts(args.source_hosts),
            Kustomize::new(endpoint(args.kustomize.kustomize), limits),
        ),
        notify: args.notify,
        fault_delay: args.fault_delay,
        removal_limit: RemovalLimit {
            objects: args.removal_limit_objects,
            targets: args.removal_limit_targets,
        },
    };
    let metrics = Arc::new(Metrics::new(args.target_metrics));
    let ready = Waker::default();
    let (events, sending) = Events::new(unfenced.clone());
    let sending = tokio::spawn(sending);
    let lease = args.lease_name.unwrap_or_else(|| format!("whenready-{}", Digest::of(&settings.namespaces)));
    let election = if args.leader_elect {
        Some(Election::new(unfenced, lease, &settings.namespaces, fence.clone()))
    } else {
        tokio::spawn(delete_abandoned_lease(unfenced, lease));
        None
    };
    let work = async || {
        loop {
            let controllers = operator::start(
                management.clone(),
                settings.clone(),
                fence.clone(),
                events.clone(),
                metrics.clone(),
            )
            .await;
            tracing::info!("ready");
            metrics.note_leading(true);
            ready.wake();
            controllers.until_restored().await;
            tracing::warn!(
                "the management cluster was restored from a backup; starting over from what it has now"
            );
        }
    };
    let operate = async {
        let Some(election) = &election else { return work().await };
        loop {
            let term_ends = election.win(&ready).await;
            tracing::info!("leading");
            tokio::select! {
                () = election.hold(term_ends) => tracing::warn!("lost the Lease; standing by"),
                () = work() => {}
            }
            metrics.note_leading(false);
        }
    };
    // Every reconcile may stop at any point, so stopping is only dropping.
    tokio::select! {
        () = operate => {}
        result = server::serve(listener, metrics.clone(), ready.clone()) => result.map_err(cannot_listen)?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    if let Some(election) = &election {
        election.resign().await;
    }
    drop(events);
    tokio::time::timeout(FLUSH_DEADLINE, sending).await.ok();
    tracing::info!("stopped");
    Ok(())
}

async fn listen(address: &str) -> std::io::Result<TcpListener> {
    if !address.starts_with(':') {
        return TcpListener::bind(address).await;
    }
    // The first takes both families. A node without IPv6 has only the second.
    match TcpListener::bind(format!("[::]{address}")).await {
        Ok(listener) => Ok(listener),
        Err(_) => TcpListener::bind(format!("0.0.0.0{address}")).await,
    }
}
