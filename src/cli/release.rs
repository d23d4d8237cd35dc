//! `whenready release`

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Client, Resource,
    api::{ListParams, PartialObjectMeta},
};

use super::{Error, management, print, status::snapshot};
use crate::{
    api::{ClusterTarget, Delivery, FINALIZER, Key, Lifecycle, ManagedManifest, condition::counted},
    controller::set_finalizer,
};

/// Remove whenready's finalizers, so that its resources can be deleted while no operator runs
///
/// Nothing on any target is touched.
#[derive(clap::Args)]
pub struct Args {
    /// In all namespaces, which is the default without --namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only list the resources that would be released
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: &Args, cluster: &management::Connector) -> Result<(), Error> {
    let client = cluster.connect().await?;
    let namespace = cluster.namespace.as_deref().filter(|_| !args.all_namespaces);
    let released = release::<Delivery>(&client, namespace, args.dry_run).await?
        + release::<ManagedManifest>(&client, namespace, args.dry_run).await?
        + release::<ClusterTarget>(&client, namespace, args.dry_run).await?;
    let outcome = if args.dry_run { "would be released" } else { "released" };
    print(&format!("{} {outcome}\n", counted(released, "resource")))
}

async fn release<K>(client: &Client, namespace: Option<&str>, is_dry_run: bool) -> Result<usize, Error>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug,
{
    let api = |namespace: Option<&str>| snapshot::api::<PartialObjectMeta<K>>(client, namespace);
    let mut released = 0;
    // Whatever changes between the list and its patch is caught by the next round.
    loop {
        let resources = match api(namespace).list(&ListParams::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(released),
            result => result.map_err(|error| Error::Api(format!("list {}", K::plural(&())), error.into()))?,
        };
        let mut is_complete = true;
        for resource in resources {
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
