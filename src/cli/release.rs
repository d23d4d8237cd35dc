//! `whenready release`

use std::{collections::BTreeMap, time::Duration};

use kube::{Client, api::PartialObjectMeta};

use super::{error::Error, lease::LeaseArgs, management, output::print, status::snapshot};
use crate::{
    api::{ClusterTarget, Delivery, FINALIZER, Key, Lifecycle, ManagedManifest, Namespaced, counted},
    operator::set_finalizer,
};

/// How long an operator gets to put a finalizer back.
const PATIENCE: Duration = Duration::from_secs(2);

/// Remove whenready's finalizers, so that its resources can be deleted while no operator runs
///
/// Nothing on any target is touched. It refuses while an operator runs, because that would cut its clean-up short.
#[derive(clap::Args)]
pub struct Args {
    /// In all namespaces, instead of the current one
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only list the resources that would be released
    #[arg(long)]
    dry_run: bool,
    /// Even while an operator runs, such as one that has lost its permissions in the namespace
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    lease: LeaseArgs,
}

pub async fn run(args: &Args, cluster: &management::Connector) -> Result<(), Error> {
    let client = cluster.connect().await?;
    let namespace = Some(client.default_namespace()).filter(|_| !args.all_namespaces);
    let mut probed = Vec::new();
    if !args.dry_run && !args.force {
        if let Some(lease) = args.lease.read(&client).await.held_for(namespace) {
            return Err(refusal(&format!("it holds the Lease {lease}")));
        }
        probed = probe(&client, namespace).await?;
    }
    probed.iter().try_for_each(|key| print(&format!("ClusterTarget {key}\n")))?;
    let released = probed.len()
        + release::<Delivery>(&client, namespace, args.dry_run).await?
        + release::<ManagedManifest>(&client, namespace, args.dry_run).await?
        + release::<ClusterTarget>(&client, namespace, args.dry_run).await?;
    let outcome = if args.dry_run { "would be released" } else { "released" };
    print(&format!("{} {outcome}\n", counted(released, "resource")))
}

fn refusal(evidence: &str) -> Error {
    Error::Input(format!(
        "an operator is running: {evidence}; let it finish the deletions, or stop it, or add --force"
    ))
}

/// Finds an operator that has no Lease, or one that the user may not read. This releases one ClusterTarget of each
/// namespace that is not being deleted, and fails if a finalizer comes back. Returns those that stay released.
async fn probe(client: &Client, namespace: Option<&str>) -> Result<Vec<Key>, Error> {
    let api = |key: &Key| snapshot::api::<PartialObjectMeta<ClusterTarget>>(client, Some(&key.namespace));
    let targets = list::<ClusterTarget>(client, namespace).await?;
    let staying = targets.iter().filter(|target| target.has_finalizer(FINALIZER) && !target.is_deleting());
    let one_for_each: BTreeMap<_, _> = staying.map(|target| (&target.metadata.namespace, target)).collect();
    let mut released = Vec::new();
    for target in one_for_each.into_values() {
        match set_finalizer(&api(&Key::of(target)), target, false).await {
            Err(error) if !error.is_outdated() => return Err(error.into()),
            result => released.extend(result.is_ok().then(|| Key::of(target))),
        }
    }
    if released.is_empty() {
        return Ok(released);
    }

    tokio::time::sleep(PATIENCE).await;
    let mut targets = list::<ClusterTarget>(client, namespace).await?;
    targets.retain(|target| released.contains(&Key::of(target)));
    let Some(held) = targets.iter().find(|target| target.has_finalizer(FINALIZER)) else {
        return Ok(released);
    };
    for target in &targets {
        set_finalizer(&api(&Key::of(target)), target, true).await?;
    }
    Err(refusal(&format!("it has put the finalizer of ClusterTarget {} back", Key::of(held))))
}

/// Empty if the CRD is gone.
async fn list<K: Namespaced>(
    client: &Client,
    namespace: Option<&str>,
) -> Result<Vec<PartialObjectMeta<K>>, Error> {
    match snapshot::list(client, namespace).await {
        Err(Error::NotInstalled) => Ok(Vec::new()),
        result => result,
    }
}

async fn release<K: Namespaced>(
    client: &Client,
    namespace: Option<&str>,
    is_dry_run: bool,
) -> Result<usize, Error> {
    let api = |namespace: Option<&str>| snapshot::api::<PartialObjectMeta<K>>(client, namespace);
    let mut released = 0;
    // Whatever changes between the list and its patch is caught by the next round.
    loop {
        let mut is_complete = true;
        for resource in list::<K>(client, namespace).await? {
            let key = Key::of(&resource);
            let has_changed = if is_dry_run {
                Ok(resource.has_finalizer(FINALIZER))
            } else {
                set_finalizer(&api(Some(&key.namespace)), &resource, false)
                    .await
                    .map(|patched| patched.is_some())
            };
            match has_changed {
                Ok(false) => {}
                Ok(true) => {
                    released += 1;
                    print(&format!("{} {key}\n", K::kind(&())))?;
                }
                Err(error) if error.is_outdated() => is_complete = false,
                Err(error) => return Err(error.into()),
            }
        }
        if is_complete {
            return Ok(released);
        }
    }
}
