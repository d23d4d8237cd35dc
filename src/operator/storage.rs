//! What the operator stores for manifests: revisions for gates and rollouts, downloads, and renders.

use kube::{Api, Client};

use super::{
    error::Error,
    manifest::downloads::StoredDownload,
    runtime::blobs::{BlobStore, read_blob},
    settings::OperatorSettings,
};
use crate::{
    api::{Key, ManagedManifest, Remote, SourceType},
    helm::Render,
    manifest::{Archive, Revision},
    object::{Digest, DigestKey},
    source::{Download, stored},
};

const RENDER: &str = "render";
const DOWNLOAD: &str = "download";

pub struct Storage {
    pub revisions: BlobStore<Revision>,
    /// The revisions in the history of a rollout, without their immediate sources.
    pub rollouts: BlobStore<Archive>,
    pub downloads: BlobStore<StoredDownload>,
    pub renders: BlobStore<Render>,
}

impl Storage {
    pub async fn open(client: &Client, settings: &OperatorSettings) -> Self {
        Self {
            revisions: BlobStore::open(client.clone(), "revision", settings).await,
            rollouts: BlobStore::open(client.clone(), "rollout", settings).await,
            downloads: BlobStore::open(client.clone(), DOWNLOAD, settings).await,
            renders: BlobStore::open(client.clone(), RENDER, settings).await,
        }
    }

    /// The manifest is going. What this fails to delete is deleted when the operator next starts.
    pub async fn delete_all(&self, manifest: &Key) {
        let results = [
            self.revisions.delete_all(manifest).await,
            self.rollouts.delete_all(manifest).await,
            self.downloads.delete_all(manifest).await,
            self.renders.delete_all(manifest).await,
        ];
        for error in results.into_iter().filter_map(Result::err) {
            tracing::warn!(%error, "cannot delete some of the Secrets that the operator stored for {manifest}");
        }
    }
}

/// For `whenready diff`: the chart that the manifest's status names, if it came from `remote` and may be read.
pub async fn stored_chart(
    client: &Client,
    namespace: &str,
    key: &DigestKey,
    manifest: &ManagedManifest,
    remote: &Remote,
) -> Option<Download> {
    let source =
        manifest.status.as_ref()?.sources.iter().find(|source| source.kind == SourceType::HelmChart)?;
    let manifest = Key::of(manifest);
    let id = StoredDownload::id(key, &manifest, remote, source.digest.as_ref()?.strip_prefix("sha256:")?);
    let bytes = read_blob(&Api::namespaced(client.clone(), namespace), DOWNLOAD, &manifest, id).await.ok()?;
    Some(stored::decode::<StoredDownload>(&bytes)?.to_download())
}

/// For `whenready diff`, whose user may not be allowed to read it.
pub async fn stored_render(
    client: &Client,
    namespace: &str,
    manifest: &Key,
    id: Digest,
) -> Result<Option<Render>, Error> {
    Ok(stored::decode(&read_blob(&Api::namespaced(client.clone(), namespace), RENDER, manifest, id).await?))
}
