//! A manifest as it was read: once per change, for all of its Deliveries.

use std::sync::Arc;

use kube::ResourceExt;

use crate::{
    api::{
        Blocker, ClusterTarget, Key, Lifecycle, ManagedManifest,
        manifest::{SourceKind, SourceVersion},
    },
    controller::{Context, Error, runtime::sources::SourceCache},
    health::cel::CelChecks,
    object::Digest,
    plan::dependencies,
    render::{self, Sources, Template},
    task::{Waker, run_blocking},
};

/// Deliveries follow this, and never the ManagedManifest itself, so its status writes wake nobody.
pub struct Rendering {
    pub manifest: Arc<ManagedManifest>,
    /// Differs whenever the content may.
    revision: String,
    pub sources: Vec<SourceVersion>,
    pub content: Result<Arc<Content>, Blocker>,
    /// Its `dependsOn` leads back to it.
    pub in_cycle: bool,
}

pub struct Content {
    pub template: Template,
    pub checks: CelChecks,
    /// The ConfigMaps and Secrets of `variablesFrom`.
    pub variable_sources: Sources,
}

impl Rendering {
    /// `target` is `None` if there is no ClusterTarget of that name.
    pub fn selects(&self, name: &str, target: Option<&ClusterTarget>) -> bool {
        self.manifest.spec.selects(name, target.map(ResourceExt::labels))
    }

    /// Whether its objects are to be on the target, rather than to leave it.
    pub fn wants(&self, name: &str, target: Option<&ClusterTarget>) -> bool {
        self.selects(name, target) && !self.manifest.is_deleting()
    }

    /// Whether it is the same for every target.
    pub fn is_fixed(&self) -> bool {
        self.content.as_ref().map_or(true, |content| content.template.fixed().is_some())
    }

    /// Differs whenever the objects for this target may, as far as the management cluster can tell.
    pub fn revision_for(&self, target: Option<&ClusterTarget>) -> String {
        match target.filter(|_| !self.is_fixed()) {
            Some(target) => {
                let parts = [target.labels(), &target.spec.variables]
                    .map(|map| Digest::of(map.iter().flat_map(<[_; 2]>::from)).to_string());
                format!("{}-{}", self.revision, Digest::of(parts))
            }
            None => self.revision.clone(),
        }
    }
}

/// Keeps one manifest's rendering published. Dropping it withdraws the rendering.
pub struct Renderer {
    context: Arc<Context>,
    key: Key,
    waker: Waker,
    sources: SourceCache,
    last: Option<Arc<Rendering>>,
}

impl Renderer {
    pub fn new(context: Arc<Context>, key: Key, waker: Waker) -> Self {
        Self { context, key, waker, sources: SourceCache::default(), last: None }
    }

    pub async fn refresh(&mut self, manifest: &Arc<ManagedManifest>) -> Result<Arc<Rendering>, Error> {
        let sources = match self
            .sources
            .refresh(&self.context.sources, &self.key, manifest.spec.sources(), &self.waker)
            .await
        {
            // A deletion goes by the inventory, and must end even if a source never can be read.
            Err(_) if manifest.is_deleting() => Sources::new(),
            result => result?,
        };
        let cycle = self.cycle(manifest);
        let versions: Vec<_> = sources
            .iter()
            .map(|((kind, name), data)| SourceVersion {
                kind: *kind,
                name: name.clone(),
                resource_version: data.resource_version.clone(),
            })
            .collect();
        let inputs = versions
            .iter()
            .map(|source| format!("{}/{}@{}", source.kind, source.name, source.resource_version));
        let inputs = inputs.chain(manifest.uid()).chain(cycle.as_ref().map(|cycle| cycle.message.clone()));
        let revision = format!("{}-{}", manifest.generation(), Digest::of(inputs));

        let content = match (self.last.as_ref().filter(|last| last.revision == revision), &cycle) {
            (Some(last), _) if last.manifest.reconcile_request() == manifest.reconcile_request() => {
                return Ok(last.clone());
            }
            (Some(last), _) => last.content.clone(),
            (None, Some(cycle)) => Err(cycle.clone()),
            (None, None) => {
                let (manifest, key) = (manifest.clone(), self.context.digest_key.clone());
                run_blocking(move || {
                    let checks = CelChecks::compile(&manifest.spec.health_checks)?;
                    let template = render::read(&manifest.spec, &sources, &key)?;
                    let is_used = |(kind, name): &(SourceKind, String)| {
                        manifest.spec.variables_from.iter().any(|own| own.reference() == Some((*kind, name)))
                    };
                    let variable_sources =
                        sources.into_iter().filter(|(source, _)| is_used(source)).collect();
                    Ok(Arc::new(Content { template, checks, variable_sources }))
                })
                .await
            }
        };
        let (manifest, in_cycle) = (manifest.clone(), cycle.is_some());
        let rendering = Arc::new(Rendering { manifest, revision, sources: versions, content, in_cycle });
        self.context.renderings.set(&self.key, rendering.clone());
        Ok(self.last.insert(rendering).clone())
    }

    fn cycle(&self, manifest: &Arc<ManagedManifest>) -> Option<Blocker> {
        dependencies::check(&self.key.name, |name| {
            let own = (name == self.key.name).then(|| manifest.clone());
            let manifest = own.or_else(|| self.context.manifests.get(&self.key.sibling(name), &self.waker));
            manifest
                .iter()
                .flat_map(|manifest| &manifest.spec.depends_on)
                .map(|next| next.name.clone())
                .collect()
        })
        .err()
    }
}

impl Drop for Renderer {
    fn drop(&mut self) {
        self.context.renderings.remove(&self.key);
    }
}
