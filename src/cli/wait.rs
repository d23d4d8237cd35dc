//! `whenready wait`

mod applied;
mod part;
pub mod progress;
mod selection;
pub mod states;

use std::{process::ExitCode, time::Duration};

use kube::Client;
use tokio::time::{Instant, timeout_at};

use self::{
    progress::Progress,
    selection::Selection,
    states::{ManifestState, States},
};
use super::{
    arguments::duration,
    error::Error,
    management,
    status::{
        overview::Fleet,
        scope::Scope,
        snapshot::{ChangeWatcher, Snapshot},
        table::explanation,
    },
};
use crate::api::Key;

/// The time allowed for the first read, even with a timeout of 0, and for the explanation at the end.
const READ_DEADLINE: Duration = Duration::from_secs(10);
const STALLED: &str = "stalled";

/// Wait until manifests are Ready, for their present spec and the present content of their sources
///
/// Fails when the time is up, or at once if only an edit can help. It does not accept a status while the operator's
/// Lease shows that no operator is running.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("manifests").args(["names", "selector", "files"]).multiple(true)))]
pub struct Args {
    #[command(flatten)]
    selection: selection::Args,
    /// How long to wait. With 0, look once
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    states: states::Args,
}

pub async fn run(args: Args, cluster: &management::Connector) -> Result<ExitCode, Error> {
    let deadline = Instant::now() + args.timeout;
    let client = cluster.connect().await?;
    let files = args.selection.read_files().await?;
    let selection =
        Selection::new(&args.selection, &files, client.default_namespace(), cluster.namespace.is_some())?;
    let mut changes = ChangeWatcher::new(&client, selection.namespaces().next());
    let mut progress = Progress::new(client.default_namespace());
    let mut states = States::new();
    let mut last_error = None;
    let outcome = loop {
        let read_deadline =
            if states.is_empty() { deadline.max(Instant::now() + READ_DEADLINE) } else { deadline };
        match timeout_at(read_deadline, states::read(&client, &selection, &files, &args.states)).await {
            Ok(Ok(current)) => {
                states = current;
                last_error = None;
            }
            Ok(Err(error)) if is_final(&error) => return Err(error),
            Ok(Err(error)) => last_error = Some(error),
            Err(_) => break "timed out",
        }
        progress.show(&states)?;
        if !states.is_empty() && states.values().all(|state| state.node.ready) {
            return Ok(ExitCode::SUCCESS);
        }
        if states.values().any(|state| state.stalled) {
            break STALLED;
        }
        if timeout_at(deadline, changes.changed()).await.is_err() {
            break "timed out";
        }
    };
    drop(progress);
    if let Some(error) = last_error {
        return Err(error);
    }
    if states.is_empty() {
        return Err(Error::Input(format!("{outcome}: no ManagedManifest seen {selection}")));
    }
    // The others were only cut short.
    if outcome == STALLED {
        states.retain(|_, state| state.stalled);
    }
    for namespace in selection.namespaces() {
        explain(&client, namespace, outcome, &states).await;
    }
    Ok(ExitCode::FAILURE)
}

/// Whether asking again cannot help.
fn is_final(error: &Error) -> bool {
    match error {
        Error::Api(_, error) => {
            matches!(&**error, kube::Error::Api(status) if matches!(status.code, 400 | 401 | 403))
        }
        error => matches!(error, Error::Input(_)),
    }
}

/// Names each blocker in a namespace, with its root cause if that may be read.
async fn explain(client: &Client, namespace: &str, outcome: &str, states: &States) {
    let snapshot = tokio::time::timeout(READ_DEADLINE, Snapshot::read(client, Some(namespace))).await;
    let (snapshot, everything) = (snapshot.ok().and_then(Result::ok).unwrap_or_default(), Scope::default());
    let fleet = Fleet::new(&snapshot, &everything);
    let blocked = states.iter().filter(|(key, state)| key.namespace == namespace && !state.node.ready);
    for (key, ManifestState { node, .. }) in blocked {
        let manifest = snapshot.manifests.iter().find(|manifest| Key::of(*manifest) == *key);
        let chain =
            manifest.filter(|_| node.reason != states::PENDING).map(|manifest| fleet.explain(manifest));
        let explanation = explanation(chain.as_ref().unwrap_or(node), "  ");
        let name = progress::name(key, client.default_namespace());
        eprint!("error: {outcome}: {name}: {}: {}\n{explanation}", node.reason, node.message);
    }
}
