//! `whenready wait`

mod part;

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client, ResourceExt, api::PartialObjectMeta};
use tokio::time::{Instant, timeout_at};

use super::{
    Error, dns_label, duration, management, manifest_name,
    output::print,
    resource_name,
    status::{
        overview::{self, Node},
        snapshot::{self, ChangeWatcher, Snapshot},
    },
};
use crate::api::{
    ClusterTarget, Lifecycle, ManagedManifest, Readiness, condition::printable, manifest::SourceKind,
};

/// The time allowed for the first read, even with a timeout of 0, and for the explanation at the end.
const READ_DEADLINE: Duration = Duration::from_secs(10);

/// Wait until manifests are Ready, for their present spec and the present content of their sources
///
/// Fails when the time is up, or at once if only an edit can help.
#[derive(clap::Args)]
pub struct Args {
    /// The ManagedManifests, which need not exist yet. Default: all in the namespace
    #[arg(value_name = "NAME", value_parser = manifest_name)]
    names: Vec<String>,
    /// How long to wait. With 0, look once
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    timeout: Duration,
    /// Wait only until this stage of the rollout has passed, with all its targets Ready
    #[arg(long, value_name = "STAGE", requires = "names", value_parser = dns_label)]
    stage: Option<String>,
    /// Wait only until this target is Ready on the newest revision
    #[arg(long, value_name = "TARGET", requires = "names", conflicts_with = "stage", value_parser = resource_name)]
    target: Option<String>,
}

struct ManifestState {
    node: Node,
    stalled: bool,
}

pub async fn run(args: Args, cluster: &management::Connector) -> Result<ExitCode, Error> {
    let deadline = Instant::now() + args.timeout;
    let client = cluster.connect().await?;
    let mut changes = ChangeWatcher::new(&client, Some(client.default_namespace()));
    let mut shown = BTreeMap::new();
    let mut states = BTreeMap::new();
    let mut last_error = None;
    let outcome = loop {
        let read_deadline =
            if states.is_empty() { deadline.max(Instant::now() + READ_DEADLINE) } else { deadline };
        match timeout_at(read_deadline, read_states(&client, &args)).await {
            Ok(Ok(current)) => {
                states = current;
                last_error = None;
            }
            Ok(Err(error)) if is_access_denied(&error) || matches!(error, Error::Input(_)) => {
                return Err(error);
            }
            Ok(Err(error)) => last_error = Some(error),
            Err(_) => break "timed out",
        }
        for (name, ManifestState { node, .. }) in &states {
            let line = format!("{name}: {}: {}\n", node.painted(&node.reason), node.message);
            if shown.insert(name.clone(), line.clone()).as_ref() != Some(&line) {
                print(&line)?;
            }
        }
        if !states.is_empty() && states.values().all(|state| state.node.ready) {
            return Ok(ExitCode::SUCCESS);
        }
        if states.values().any(|state| state.stalled) {
            break "stalled";
        }
        if timeout_at(deadline, changes.changed()).await.is_err() {
            break "timed out";
        }
    };
    if let Some(error) = last_error {
        return Err(error);
    }
    if states.is_empty() {
        return Err(Error::Input(format!(
            "{outcome}: no ManagedManifest seen in the namespace {}",
            client.default_namespace()
        )));
    }
    explain(&client, outcome, &states).await;
    Ok(ExitCode::FAILURE)
}

fn is_access_denied(error: &Error) -> bool {
    matches!(error, Error::Api(_, error) if matches!(&**error, kube::Error::Api(status) if matches!(status.code, 401 | 403)))
}

async fn read_states(client: &Client, args: &Args) -> Result<BTreeMap<String, ManifestState>, Error> {
    let names = &args.names;
    let pending = |name: &str, message: &str| ManifestState {
        node: Node::new("ManagedManifest", name, false, "Pending", message),
        stalled: false,
    };
    let mut states: BTreeMap<_, _> =
        names.iter().map(|name| (name.clone(), pending(name, "it does not exist"))).collect();
    let manifests = snapshot::list::<ManagedManifest>(client, Some(client.default_namespace())).await?;
    let targets = snapshot::list::<ClusterTarget>(client, Some(client.default_namespace())).await?;
    let has_stale_status = |target: &&ClusterTarget| {
        target.status.as_ref().is_none_or(|status| status.observed_generation != target.generation())
    };
    for manifest in
        manifests.iter().filter(|manifest| names.is_empty() || names.contains(&manifest.name_any()))
    {
        let status =
            manifest.status.as_ref().filter(|status| status.observed_generation == manifest.generation());
        let readiness = status.and_then(|status| Readiness::read(&status.conditions));
        let stalled =
            readiness.is_some_and(|readiness| readiness.ready.is_err_and(|blocker| blocker.stalled));
        let mut state = ManifestState { node: overview::manifest(&Snapshot::default(), manifest), stalled };
        if status.is_some() && !stalled {
            if let Some(stage) = &args.stage {
                state.node = part::stage(manifest, stage, state.node)?;
            } else if let Some(target) = &args.target {
                state.node = part::target(client, manifest, target, state.node).await?;
            }
        }
        if (state.node.ready || stalled)
            && let Some(source) = changed_source(client, manifest).await?
        {
            state =
                pending(&manifest.name_any(), &format!("{source} has changed since the status was written"));
        }
        let is_selected = |target: &&ClusterTarget| {
            manifest.spec.selects(&target.name_any(), Some(target.labels()))
                && args.target.as_ref().is_none_or(|name| *name == target.name_any())
        };
        if let Some(target) = targets
            .iter()
            .filter(has_stale_status)
            .find(is_selected)
            .filter(|_| state.node.ready || state.stalled)
        {
            state = pending(
                &manifest.name_any(),
                &format!("target {} has changed since the status was written", target.name_any()),
            );
        }
        states.insert(manifest.name_any(), state);
    }
    Ok(states)
}

async fn changed_source(client: &Client, manifest: &ManagedManifest) -> Result<Option<String>, Error> {
    for (kind, name) in manifest.spec.sources() {
        let version = match kind {
            SourceKind::ConfigMap => Api::<PartialObjectMeta<ConfigMap>>::default_namespaced(client.clone())
                .get_opt(name)
                .await
                .map(|source| source?.resource_version()),
            SourceKind::Secret => Api::<PartialObjectMeta<Secret>>::default_namespaced(client.clone())
                .get_opt(name)
                .await
                .map(|source| source?.resource_version()),
        };
        let version = version
            .map_err(|error| Error::Api(format!("check the version of {kind} {name}"), error.into()))?;
        let seen = manifest
            .status
            .iter()
            .flat_map(|status| &status.sources)
            .find(|source| source.kind == kind.into() && source.name == *name);
        if seen.and_then(|source| source.resource_version.as_ref()) != version.as_ref() {
            return Ok(Some(format!("{kind} {name}")));
        }
    }
    Ok(None)
}

/// Names each blocker, with its root cause if that may be read.
async fn explain(client: &Client, outcome: &str, states: &BTreeMap<String, ManifestState>) {
    let snapshot =
        tokio::time::timeout(READ_DEADLINE, Snapshot::read(client, Some(client.default_namespace()))).await;
    let snapshot = snapshot.ok().and_then(Result::ok).unwrap_or_default();
    for (name, ManifestState { node, .. }) in states.iter().filter(|(_, state)| !state.node.ready) {
        let chain = snapshot
            .manifests
            .iter()
            .find(|manifest| manifest.name_any() == *name)
            .map(|manifest| overview::manifest(&snapshot, manifest));
        let explanation = chain.as_ref().unwrap_or(node).explanation("  ");
        eprint!("error: {outcome}: {}: {}: {}\n{explanation}", printable(name), node.reason, node.message);
    }
}
