//! What a [`Revision`](super::Revision) is made from, and how that is named and stored.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};

use crate::{
    api::{
        Key, Lifecycle, ManagedManifest, ManagedManifestSpec, RENDER_ANNOTATION, Remote,
        manifest::source::SourceKind,
    },
    object::{Digest, DigestKey},
    source::{Artifact, Artifacts, SourceData, Sources, stored},
    text::canonical,
};

/// It may hold Secret values.
#[derive(Clone)]
pub struct Archive {
    pub spec: ManagedManifestSpec,
    pub sources: Sources,
    pub artifacts: Artifacts,
    /// A digest of the annotation `whenready.dev/render`. It is part of a revision, so that it is rolled out.
    pub render_request: Option<String>,
}

/// The form that is compressed and stored. Clusters hold it, so it only ever gains fields.
#[derive(Serialize, Deserialize)]
struct StoredArchive {
    spec: ManagedManifestSpec,
    sources: Vec<(SourceKind, String, BTreeMap<String, ByteString>)>,
    /// Format version 2 embedded the downloads.
    #[serde(default)]
    artifacts: Vec<(Remote, ByteString)>,
    /// Each with its SHA-256.
    #[serde(default)]
    downloads: Vec<(Remote, String)>,
    /// By the name of each Secret that is copied.
    #[serde(default)]
    secret_types: BTreeMap<String, String>,
    #[serde(default)]
    render_request: Option<String>,
}

impl Archive {
    pub fn new(manifest: &ManagedManifest, sources: Sources, artifacts: Artifacts) -> Self {
        Self { spec: manifest.spec.clone(), sources, artifacts, render_request: render_request(manifest) }
    }
    /// The manifest's name is part of it, so that nobody can test guesses at another manifest's Secrets by
    /// comparing IDs. Deliveries store the result, so the construction must never change.
    pub fn id(&self, manifest: &Key, key: &DigestKey) -> Digest {
        let sources = self.sources.iter().map(|((kind, name), data)| {
            let values = data.iter().flat_map(|(key, bytes)| [key.as_bytes(), bytes]);
            format!("{kind}/{name}={}{}", key.digest(values), data.secret_type.as_deref().unwrap_or_default())
        });
        let spec = canonical::json(&self.spec);
        let artifacts = self.artifacts.values().map(|artifact| artifact.sha256.clone());
        let request = self.render_request.iter().map(|request| format!("render={request}"));
        key.digest([manifest.to_string(), spec].into_iter().chain(sources).chain(artifacts).chain(request))
    }

    /// What a rollout keeps of a revision.
    pub fn without_immediate_sources(mut self) -> Self {
        for (kind, name) in self.spec.immediate_sources() {
            self.sources.remove(&(kind, name.clone()));
        }
        self
    }

    /// The sources to read as they are now. One that `newest` calls immediate counts as such here too, so
    /// that a rollback does not bring back a token from before it was marked.
    pub fn live_sources<'a>(
        &'a self,
        newest: &'a ManagedManifestSpec,
    ) -> impl Iterator<Item = (SourceKind, &'a String)> {
        let marked_later = newest.immediate_sources().filter(|source| {
            self.spec.sources().contains(source) && !self.spec.keyed_sources().any(|other| other == *source)
        });
        self.spec.immediate_sources().chain(marked_later)
    }

    pub fn encode(self) -> Vec<u8> {
        let types = self
            .sources
            .iter()
            .filter_map(|((_, name), data)| Some((name.clone(), data.secret_type.clone()?)));
        let secret_types = types.collect();
        let sources = self.sources.into_iter().map(|((kind, name), data)| {
            let values = data.iter().map(|(key, bytes)| (key.to_owned(), ByteString(bytes.to_vec())));
            (kind, name, values.collect())
        });
        let downloads = self.artifacts.into_iter().map(|(remote, artifact)| (remote, artifact.sha256));
        stored::encode(&StoredArchive {
            spec: self.spec,
            sources: sources.collect(),
            artifacts: Vec::new(),
            downloads: downloads.collect(),
            secret_types,
            render_request: self.render_request,
        })
    }

    /// `None` unless it is whole. It comes with the downloads that have yet to be added, each with its SHA-256.
    pub fn decode(bytes: &[u8]) -> Option<(Self, Vec<(Remote, String)>)> {
        let StoredArchive { spec, sources, artifacts, downloads, secret_types, render_request } =
            stored::decode(bytes)?;
        let sources = sources.into_iter().map(|(kind, name, values)| {
            let values = values.into_iter().map(|(key, bytes)| (key, bytes.0));
            let mut data = SourceData::new(String::new(), values);
            data.secret_type = secret_types.get(&name).filter(|_| kind == SourceKind::Secret).cloned();
            ((kind, name), data)
        });
        let artifacts = artifacts.into_iter().map(|(remote, bytes)| (remote, Artifact::new(bytes.0.into())));
        Some((
            Self { spec, sources: sources.collect(), artifacts: artifacts.collect(), render_request },
            downloads,
        ))
    }
}

/// A digest of the annotation `whenready.dev/render`, if the manifest has a chart.
pub fn render_request(manifest: &ManagedManifest) -> Option<String> {
    let request = manifest.annotation(RENDER_ANNOTATION).filter(|_| manifest.spec.helm.is_some())?;
    Some(Digest::of([request]).to_string())
}

/// A digest of what an annotation can change in a manifest's revision, because the generation does not show that.
pub fn annotation_digest(manifest: &ManagedManifest) -> Option<String> {
    let request = render_request(manifest);
    let mut parts = manifest.spec.with_nulls().chain(request.as_deref()).peekable();
    parts.peek().is_some().then(|| Digest::of(parts).to_string())
}
