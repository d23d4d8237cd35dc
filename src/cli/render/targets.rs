//! The targets that `render` is for.

use std::collections::BTreeSet;

use kube::{Client, ResourceExt};

use super::Args;
use crate::{
    api::{ClusterTarget, ClusterTargetSpec, ManagedManifest, manifest::source::NameRef},
    cli::{
        arguments::dns_label,
        error::Error,
        files::{self, Found},
        management::Connector,
        names::suggestion,
        status::snapshot,
        target_values::UNNAMED,
    },
};

pub struct Targets {
    all: Vec<ClusterTarget>,
    /// There is one, which only the flags describe. It gets every manifest, as under `apply`.
    is_standalone: bool,
    /// The management cluster, if they come from there.
    pub cluster: Option<Client>,
}

impl Targets {
    /// Also gives a namespace to the objects that have none.
    pub async fn find(args: &Args, connector: &Connector, found: &mut [Found]) -> Result<Self, Error> {
        let is_wanted = |name: &String| args.target.as_ref().is_none_or(|wanted| wanted == name);
        let in_files: Vec<_> = found
            .iter()
            .filter_map(|found| Some(found.resource::<ClusterTarget>()?.ok()?.name_any()))
            .collect();
        let is_offline = in_files.iter().any(is_wanted) || !args.values.is_empty();
        let mut cluster = if is_offline || connector.kubeconfig_paths().is_empty() {
            None
        } else {
            Some(connector.connect().await?)
        };
        let namespace = cluster.as_ref().map(Client::default_namespace).or(connector.namespace.as_deref());
        files::set_default_namespace(found, namespace.unwrap_or("default"));
        for found in found.iter().filter(|found| found.object["apiVersion"] == "whenready.dev/v1alpha1") {
            dns_label(&found.key("").namespace)
                .map_err(|problem| Error::Input(format!("{}: metadata.namespace: {problem}", found.place)))?;
        }

        let mut all = found.iter().filter_map(Found::resource).collect::<Result<Vec<ClusterTarget>, _>>()?;
        if let Some(client) = &cluster {
            match in_cluster(client, found).await {
                Err(Error::NotInstalled) => cluster = None,
                listed => all.extend(listed?),
            }
        }
        let (names, has_any): (Vec<_>, _) =
            (all.iter().map(ResourceExt::name_any).collect(), !all.is_empty());
        all.retain(|target| is_wanted(&target.name_any()));
        let is_standalone = all.is_empty() && (!args.values.is_empty() || (cluster.is_none() && !has_any));
        if is_standalone {
            eprintln!(
                "note: there is no ClusterTarget to go by, so this is what `whenready apply` would deliver"
            );
            all.push(ClusterTarget::new(
                args.target.as_deref().unwrap_or(UNNAMED),
                ClusterTargetSpec::default(),
            ));
        }
        if let Some(name) = args.target.as_ref().filter(|_| all.is_empty()) {
            return Err(Error::Input(format!("ClusterTarget {name} not found{}", suggestion(name, names))));
        }
        all.iter_mut().for_each(|target| args.values.set_on(target));
        Ok(Self { all, is_standalone, cluster })
    }

    pub fn of(&self, mut manifest: ManagedManifest) -> (ManagedManifest, Vec<ClusterTarget>) {
        let mut targets = self.all.clone();
        for target in targets.iter_mut().filter(|_| self.is_standalone) {
            target.metadata.namespace = manifest.namespace();
            (manifest.spec.target_ref, manifest.spec.target_selector) =
                (Some(NameRef { name: target.name_any() }), None);
        }
        targets.retain(|target| {
            target.namespace() == manifest.namespace()
                && manifest.spec.selects(&target.name_any(), Some(target.labels()))
        });
        (manifest, targets)
    }
}

/// Those in the namespaces of the manifests.
async fn in_cluster(client: &Client, found: &[Found]) -> Result<Vec<ClusterTarget>, Error> {
    let manifests = found.iter().filter(|found| found.is("whenready.dev/v1alpha1", "ManagedManifest"));
    let mut all = Vec::new();
    for namespace in manifests.map(|found| found.key("").namespace).collect::<BTreeSet<_>>() {
        all.extend(snapshot::list(client, Some(&namespace)).await?);
    }
    Ok(all)
}
