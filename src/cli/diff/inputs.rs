//! The management cluster as it would be with the files applied.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use clap::builder::NonEmptyStringValueParser;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::Time};
use kube::{Api, Client, Resource, ResourceExt, api::ListParams};
use serde::de::DeserializeOwned;

use super::{
    generators,
    print::{Section, Subject},
};
use crate::{
    api::{
        Blocker, ClusterTarget, Delivery, Key, ManagedManifest, Namespaced, RECONCILE_ANNOTATION,
        RENDER_ANNOTATION, Reason, TargetGenerator,
    },
    cli::{
        arguments::dns_label,
        downloads::{Downloads, LocalSiblings},
        error::Error,
        files::Found,
        renderer::{HelmArgs, KustomizeArgs},
        status::snapshot,
    },
    delivery::{Opener, Variants, dependencies},
    helm::Renderer,
    manifest::{Archive, Choice},
    object::DigestKey,
    operator,
    source::{Fetcher, gather::gather},
    target::LocalCluster,
    task::{Limits, clock},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Also show what deleting the manifests would do that have the labels of -l, and are not in the files
    #[arg(long, requires = "selector")]
    prune: bool,
    /// The labels for --prune, in kubectl's syntax
    #[arg(short = 'l', long, value_name = "SELECTOR", requires = "prune", value_parser = NonEmptyStringValueParser::new())]
    selector: Option<String>,
    /// Honour credentials that ask to skip TLS verification
    #[arg(long)]
    pub allow_insecure_tls: bool,
    /// For targets that use the operator's cloud identity, use the one in this environment
    #[arg(long)]
    pub use_own_cloud_identity: bool,
    /// The namespaces whose targets and generators may use Secrets of other namespaces, and be shared, as on the operator
    #[arg(long, env = "WHENREADY_FLEET_NAMESPACES")]
    #[arg(value_name = "A,B", value_delimiter = ',', value_parser = dns_label)]
    pub fleet_namespaces: Vec<String>,
    /// Where the operator keeps its digest key, its renders of charts and the tokens of auth.serviceAccount
    #[arg(long, value_name = "NAMESPACE", default_value = "whenready", value_parser = dns_label)]
    pub operator_namespace: String,
    #[command(flatten)]
    helm: HelmArgs,
}

pub struct ProposedState<'a> {
    pub renderer: Renderer,
    fetcher: Fetcher,
    /// In the operator's namespace.
    pub stored: Api<Secret>,
    pub management: LocalCluster,
    found: &'a [Found],
    pub args: &'a Args,
    pub digest_key: DigestKey,
    /// The generators of the files.
    generators: Vec<TargetGenerator>,
    /// The manifests of the files, in their order.
    pub proposed: Vec<Key>,
    /// Those that `--prune` would delete.
    pub pruned: Vec<Key>,
    pub manifests: BTreeMap<Key, ManagedManifest>,
    pub targets: BTreeMap<Key, ClusterTarget>,
    pub deliveries: Vec<Arc<Delivery>>,
    /// The namespaces that were read, unless the user may read them all.
    pub namespaces: Option<BTreeSet<String>>,
}

impl<'a> ProposedState<'a> {
    pub async fn read(
        management: LocalCluster,
        found: &'a [Found],
        args: &'a Args,
        kustomize: &KustomizeArgs,
    ) -> Result<Self, Error> {
        let client = management.client.clone();
        let proposed = in_files::<ManagedManifest>(found, &client)?;
        let generators = in_files::<TargetGenerator>(found, &client)?;
        if proposed.is_empty() && generators.is_empty() {
            return Err(Error::Input(
                "the input holds no ManagedManifest; `whenready wrap` makes one".to_owned(),
            ));
        }
        let named: BTreeSet<_> = proposed
            .iter()
            .map(Key::of)
            .chain(generators.iter().map(Key::of))
            .map(|key| key.namespace)
            .collect();
        // Manifests of any namespace may share objects with these.
        let (deliveries, namespaces) = match snapshot::list::<Delivery>(&client, None).await {
            Err(error) if error.is_forbidden() => (list_in(&client, &named).await?, Some(named.clone())),
            result => (result?, None),
        };
        let in_use = deliveries.iter().filter_map(ResourceExt::namespace);
        let in_use = in_use.chain(named.clone()).collect();
        let mut targets = by_key(list_in::<ClusterTarget>(&client, &in_use).await?);
        // The operator delivers nothing more to those.
        targets.retain(|_, target| target.metadata.deletion_timestamp.is_none());
        for mut target in in_files::<ClusterTarget>(found, &client)? {
            if let Some(live) = targets.remove(&Key::of(&target)) {
                keep_live_metadata(&mut target, &live);
                target.status = live.status;
            }
            targets.insert(Key::of(&target), target);
        }
        let mut manifests = match list_in::<ManagedManifest>(&client, &in_use).await {
            Err(error) if error.is_forbidden() => BTreeMap::new(),
            result => by_key(result?),
        };
        let mut keys = Vec::new();
        let mut seen = BTreeSet::new();
        for mut manifest in proposed {
            let key = Key::of(&manifest);
            if let Some(live) = manifests.get(&key) {
                keep_live_metadata(&mut manifest, live);
                manifest.status.clone_from(&live.status);
            }
            manifests.insert(key.clone(), manifest);
            if seen.insert(key.clone()) {
                keys.push(key);
            }
        }
        let mut pruned = Vec::new();
        for mut manifest in labelled(&client, &named, args.selector.as_deref()).await? {
            if !seen.contains(&Key::of(&manifest)) {
                manifest.metadata.deletion_timestamp = Some(Time(clock::now()));
                manifests.insert(pruned.push_mut(Key::of(&manifest)).clone(), manifest);
            }
        }
        manifests.values_mut().for_each(ManagedManifest::restore_nulls);
        // Without the operator's key, every object that comes from a Secret counts as edited.
        let digest_key = operator::stored_digest_key(&client, &args.operator_namespace).await;
        let digest_key = digest_key.unwrap_or_else(|| DigestKey::new(b""));
        let limits = Limits::without_grace();
        Ok(Self {
            renderer: args.helm.renderer(limits),
            fetcher: kustomize.fetcher(limits),
            stored: Api::namespaced(client, &args.operator_namespace),
            management,
            found,
            args,
            digest_key,
            generators,
            proposed: keys,
            pruned,
            manifests,
            targets,
            deliveries: deliveries.into_iter().map(Arc::new).collect(),
            namespaces,
        })
    }

    /// Runs the generators of the files, and those in the cluster whose targets the manifests may select.
    pub async fn run_generators(&mut self) -> Result<Vec<(Subject, Section)>, Error> {
        let client = &self.management.client;
        let namespaces: BTreeSet<_> = self
            .generators
            .iter()
            .map(Key::of)
            .chain(self.proposed.clone())
            .map(|key| key.namespace)
            .collect();
        let mut all = BTreeMap::new();
        for namespace in &namespaces {
            all.extend(by_key(snapshot::list(client, Some(namespace)).await?));
        }
        let proposed = by_key(self.generators.clone());
        for (key, generator) in &proposed {
            let uid = all.get(key).and_then(ResourceExt::uid);
            all.entry(key.clone()).insert_entry(generator.clone()).into_mut().metadata.uid = uid;
        }
        let inputs =
            generators::Inputs { client, found: self.found, fleet_namespaces: &self.args.fleet_namespaces };
        let mut sections = Vec::new();
        for (key, generator) in all {
            let mut found = inputs.generate(&generator, &mut self.targets).await;
            // The troubles of a generator that the files do not change are not differences.
            found.retain(|section| proposed.contains_key(&key) || !matches!(section, Section::Blocked(_)));
            sections.extend(found.into_iter().map(|section| (Subject::new("generator", &key.name), section)));
        }
        Ok(sections)
    }

    /// The inner error is what the manifest's status would say.
    pub async fn revision(
        &self,
        manifest: &ManagedManifest,
    ) -> Result<Result<Arc<Variants>, Blocker>, Error> {
        let key = Key::of(manifest);
        if let Err(cycle) = dependencies::check(&key.name, |name| self.manifests.get(&key.sibling(name))) {
            return Ok(Err(cycle));
        }
        // Other manifests may be anybody's, and must not make this machine download anything.
        if !self.proposed.contains(&key) && manifest.spec.remotes().next().is_some() {
            return Ok(Err(Blocker::new(Reason::WaitingForSource, "it is not downloaded")));
        }
        let stored_chart = operator::stored_chart(&self.stored, &self.digest_key, manifest).await;
        let mut downloads = Downloads { fetcher: Some(&self.fetcher), stored_chart };
        let choices = Choice::all(
            &manifest.spec,
            self.targets.values().filter(|target| target.metadata.namespace == manifest.metadata.namespace),
            |target| {
                self.deliveries
                    .iter()
                    .any(|one| one.manifest_key() == key && one.target_key() == Key::of(target))
            },
        );
        let named = Choice::named(&manifest.spec, &choices);
        let gathered = gather(manifest, &named, &mut self.siblings(&key), &mut downloads).await?;
        Ok(match gathered.missing.first() {
            Some((_, blocker)) => Err(blocker.clone()),
            None => Opener::for_edit(key, self.digest_key.clone())
                .open(Archive::new(manifest, gathered.sources, gathered.artifacts), choices),
        })
    }

    pub fn siblings<'b>(&'b self, key: &'b Key) -> LocalSiblings<'b> {
        LocalSiblings { namespace: &key.namespace, files: self.found, cluster: Some(&self.management.client) }
    }
}

fn in_files<K: Resource<DynamicType = ()> + DeserializeOwned>(
    found: &[Found],
    client: &Client,
) -> Result<Vec<K>, Error> {
    let mut resources = Vec::new();
    for object in found {
        let Some(resource) = object.resource::<K>() else { continue };
        let namespace = dns_label(&object.key(client.default_namespace()).namespace)
            .map_err(|problem| Error::Input(format!("{}: metadata.namespace: {problem}", object.place)));
        resources.push_mut(resource?).meta_mut().namespace = Some(namespace?);
    }
    Ok(resources)
}

/// Applying a file changes neither the UID nor an annotation that was set with `kubectl annotate`.
fn keep_live_metadata<K: Resource>(proposed: &mut K, live: &K) {
    proposed.meta_mut().uid = live.uid();
    for name in [RECONCILE_ANNOTATION, RENDER_ANNOTATION] {
        if let Some(request) = live.annotations().get(name) {
            proposed.annotations_mut().entry(name.to_owned()).or_insert_with(|| request.clone());
        }
    }
}

/// Like kubectl, it prunes only in the namespaces that the files name.
async fn labelled(
    client: &Client,
    namespaces: &BTreeSet<String>,
    selector: Option<&str>,
) -> Result<Vec<ManagedManifest>, Error> {
    let mut all = Vec::new();
    for (selector, namespace) in
        selector.into_iter().flat_map(|selector| namespaces.iter().map(move |name| (selector, name)))
    {
        let listed =
            snapshot::api(client, Some(namespace)).list(&ListParams::default().labels(selector)).await;
        all.extend(
            listed.map_err(|error| Error::Api("list the manifests for --prune".to_owned(), error.into()))?,
        );
    }
    Ok(all)
}

async fn list_in<K: Namespaced>(client: &Client, namespaces: &BTreeSet<String>) -> Result<Vec<K>, Error> {
    let lists = namespaces.iter().map(|namespace| snapshot::list::<K>(client, Some(namespace)));
    Ok(futures::future::try_join_all(lists).await?.into_iter().flatten().collect())
}

fn by_key<K: Resource>(resources: Vec<K>) -> BTreeMap<Key, K> {
    resources.into_iter().map(|resource| (Key::of(&resource), resource)).collect()
}
