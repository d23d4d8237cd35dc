//! `whenready apply` and `whenready delete`
//!
//! ```text
//! files ─▶ plan ─▶ downloads ─▶ `standalone::Run` ─▶ progress and an exit code
//! (inputs.rs)                   (or dry_run.rs)      (display.rs)
//! ```

mod display;
mod dry_run;
mod inputs;

use std::{process::ExitCode, time::Duration};

use tokio::signal::unix::{SignalKind, signal};

use self::display::Display;
use super::{
    arguments::{dns_label, duration, resource_name},
    error::Error,
    files,
    management::Connector,
    plain,
    renderer::HelmArgs,
    target_values::TargetValues,
};
use crate::{
    api::Blocker,
    delivery::apply_record::{DEFAULT_NAMESPACE, Lock},
    standalone::{Connection, Events, Kubeconfig, Run, Verb},
};

/// Deliver manifests to the cluster of the kubeconfig, without an operator, and wait until they are Ready
///
/// It waits for the kubeconfig, the API server, and whatever the objects need. It prunes what an earlier run has applied
/// and the files no longer have. Fails when the time is up, or at once if only an edit can help.
#[derive(clap::Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    common: Args,
    /// Change nothing, and print what `diff` prints
    #[arg(long)]
    dry_run: bool,
}

/// Remove from the cluster of the kubeconfig what `apply` has delivered for these manifests
///
/// With --name, it needs no files.
#[derive(clap::Args)]
#[command(mut_arg("files", |files| files.required(false).required_unless_present("name")))]
pub struct DeleteArgs {
    #[command(flatten)]
    common: Args,
}

#[derive(clap::Args)]
struct Args {
    #[command(flatten)]
    files: files::FileArgs,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    timeout: Duration,
    /// Allow a removal that is over removalLimit, that deletionPolicy: Confirm would hold, or that follows from another -n or --target
    #[arg(long)]
    approve_removal: bool,
    /// The cluster's name, for placeholders and overrides. A ClusterTarget of this name in the files gives its labels and variables
    #[arg(long, value_name = "NAME", value_parser = resource_name)]
    target: Option<String>,
    #[command(flatten)]
    values: TargetValues,
    /// The namespace on the cluster for the record of what was applied. An operator takes over only from the default
    #[arg(long, value_name = "NAMESPACE", default_value = DEFAULT_NAMESPACE, value_parser = dns_label)]
    record_namespace: String,
    #[arg(long, hide = true, env = "WHENREADY_LOCK_SECONDS", default_value = "15", value_parser = clap::value_parser!(u64).range(1..=60))]
    lock_seconds: u64,
    #[command(flatten)]
    helm: HelmArgs,
    /// Take the files as plain objects, and make one manifest of this name of them. -n is then its default namespace
    #[arg(long, value_parser = resource_name, help_heading = "Plain objects")]
    name: Option<String>,
    #[command(flatten, next_help_heading = "Plain objects")]
    spec: plain::SpecArgs,
}

pub async fn apply(args: ApplyArgs, cluster: &Connector) -> Result<ExitCode, Error> {
    run(&args.common, Verb::Apply, args.dry_run, cluster).await
}

pub async fn delete(args: DeleteArgs, cluster: &Connector) -> Result<ExitCode, Error> {
    run(&args.common, Verb::Delete, false, cluster).await
}

/// Why a run has ended before it was done.
enum Stop {
    Stalled(Blocker),
    TimedOut,
    Signal(SignalKind),
}

async fn run(args: &Args, verb: Verb, is_dry_run: bool, cluster: &Connector) -> Result<ExitCode, Error> {
    let deadline = tokio::time::Instant::now() + args.timeout;
    let kubeconfig = tokio::time::timeout_at(deadline, kubeconfig(cluster, &args.files))
        .await
        .map_err(|_| Error::Input("timed out while reading the kubeconfig".to_owned()))??;
    let (mut plan, found) = inputs::read(args, verb, cluster.namespace.as_deref()).await?;
    let connection = Connection::new(kubeconfig, cluster.context.clone(), plan.renderer.limits);
    if is_dry_run {
        let work = async {
            inputs::complete(&mut plan, &found, args, None).await?;
            dry_run::run(&plan, connection).await
        };
        return tokio::time::timeout_at(deadline, work)
            .await
            .map_err(|_| Error::Input("timed out".to_owned()))?;
    }

    let listen = |kind| signal(kind).map_err(|error| Error::Io("listen for signals".to_owned(), error));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let mut stopped = std::pin::pin!(async {
        tokio::select! {
            () = tokio::time::sleep_until(deadline) => Stop::TimedOut,
            _ = interrupt.recv() => Stop::Signal(SignalKind::interrupt()),
            _ = terminate.recv() => Stop::Signal(SignalKind::terminate()),
        }
    });
    let (events, receiver) = Events::channel();
    let mut display = Display::new(&plan, receiver);
    let mut result =
        display.follow(inputs::complete(&mut plan, &found, args, Some(&events)), &mut stopped).await?;
    if result.is_ok() {
        let mut run = Run::new(&plan, connection, lock(args), events);
        let shown = display.follow(run.complete(), &mut stopped).await;
        run.release_locks().await;
        result = shown?;
    }
    Ok(result.map_or_else(|stop| display.explain(&stop), |()| ExitCode::SUCCESS))
}

fn lock(args: &Args) -> Lock {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let holder = format!("process {} on {host} (run {:08x})", std::process::id(), fastrand::u32(..));
    Lock { holder, seconds: args.lock_seconds }
}

/// A pipe can be read only once.
async fn kubeconfig(cluster: &Connector, files: &files::FileArgs) -> Result<Kubeconfig, Error> {
    let paths = cluster.kubeconfig_paths();
    match &paths[..] {
        [] => Err(Error::Input("there is no kubeconfig; set --kubeconfig or KUBECONFIG".to_owned())),
        [path] if path == "-" && files.reads_standard_input() => {
            Err(Error::Input("standard input cannot hold both the files and the kubeconfig".to_owned()))
        }
        [path] if path == "-" || path.metadata().is_ok_and(|found| !found.is_file()) => {
            let path = path.clone();
            let read = tokio::task::spawn_blocking(move || files::read(&path)).await;
            read.map_err(|error| Error::Io("read the kubeconfig".to_owned(), error.into()))?
                .map(Kubeconfig::Bytes)
        }
        _ => Ok(Kubeconfig::Files(paths)),
    }
}
