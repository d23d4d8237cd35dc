//! A manifest as it was read: once per change, for all of its Deliveries.

use std::sync::Arc;

use kube::ResourceExt;

use super::{Context, Error, off_thread, sources::Readings};
use crate::{
    api::{
        Blocker, Key, Lifecycle, ManagedManifest,
        manifest::{Source, SourceVersion},
    },
    health::cel::Checks,
    manifest::{self, Objects},
    object::Digest,
    plan::dependencies,
    wake::Waker,
};

/// Deliveries follow this, and never the ManagedManifest itself, so its status writes wake nobody.
pub struct Rendering {
    pub manifest: Arc<ManagedManifest>,
    /// Differs whenever the content may.
    pub revision: String,
    pub sources: Vec<SourceVersion>,
    pub content: Result<Arc<Content>, Blocker>,
    /// Its `dependsOn` leads back to it.
    pub in_cycle: bool,
}

pub struct Content {
    pub objects: Objects,
    pub checks: Checks,
}

impl Rendering {
    pub fn selects(&self, target: &str) -> bool {
        self.manifest.spec.target_ref.name == target
    }

    /// Whether its objects are to be on the target, rather than to leave it.
    pub fn wants(&self, target: &str) -> bool {
        self.selects(target) && !self.manifest.is_deleting()
    }
}

/// Keeps one manifest's rendering published. Dropping it withdraws the rendering.
pub struct Renderer {
    context: Arc<Context>,
    key: Key,
    waker: Waker,
    readings: Readings,
    last: Option<Arc<Rendering>>,
}

impl Renderer {
    pub fn new(context: Arc<Context>, key: Key, waker: Waker) -> Self {
        Self { context, key, waker, readings: Readings::default(), last: None }
    }

    pub async fn refresh(&mut self, manifest: &Arc<ManagedManifest>) -> Result<Arc<Rendering>, Error> {
        let references = manifest.spec.manifests_from.iter().filter_map(Source::reference);
        let references: Vec<_> = references.map(|(kind, source)| (kind, &source.name)).collect();
        let sources =
            self.readings.refresh(&self.context.sources, &self.key, references, &self.waker).await?;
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
        let inputs = inputs.chain(manifest.uid()).chain(cycle.clone());
        let revision = format!("{}-{}", manifest.generation(), Digest::of(inputs));

        let content = match (self.last.as_ref().filter(|last| last.revision == revision), &cycle) {
            (Some(last), _) if last.manifest.reconcile_request() == manifest.reconcile_request() => {
                return Ok(last.clone());
            }
            (Some(last), _) => last.content.clone(),
            (None, Some(cycle)) => Err(Blocker::invalid(format!("spec.dependsOn is a cycle: {cycle}"))),
            (None, None) => {
                let (manifest, key) = (manifest.clone(), self.context.digest_key.clone());
                off_thread(move || {
                    let checks = Checks::compile(&manifest.spec.health_checks)?;
                    Ok(Arc::new(Content { objects: manifest::read(&manifest.spec, &sources, &key)?, checks }))
                })
                .await
            }
        };
        let (manifest, in_cycle) = (manifest.clone(), cycle.is_some());
        let rendering = Arc::new(Rendering { manifest, revision, sources: versions, content, in_cycle });
        self.context.renderings.set(&self.key, rendering.clone());
        Ok(self.last.insert(rendering).clone())
    }

    fn cycle(&self, manifest: &Arc<ManagedManifest>) -> Option<String> {
        let path = dependencies::cycle(&self.key.name, |name| {
            let own = (name == self.key.name).then(|| manifest.clone());
            let manifest = own.or_else(|| self.context.manifests.get(&self.key.sibling(name), &self.waker));
            manifest
                .iter()
                .flat_map(|manifest| &manifest.spec.depends_on)
                .map(|next| next.name.clone())
                .collect()
        });
        Some(path?.join(" → "))
    }
}

impl Drop for Renderer {
    fn drop(&mut self) {
        self.context.renderings.remove(&self.key);
    }
}
