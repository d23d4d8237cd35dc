//! What must outlast a restart and does not fit into a status: Secrets in the operator's own namespace.
//!
//! A blob belongs to one manifest, may hold values from Secrets, and may be larger than one Secret. It is cut
//! into parts that are named `whenready-KIND-ID-INDEX`. Clusters hold them, so the format must stay readable.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Weak},
};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::{
    api::Key,
    delivery::{Error, error::cause},
    object::Digest,
    operator::settings::OperatorSettings,
    source::stored,
    task::{Backoff, Limits, RetryPolicy},
};

const MANIFEST_ANNOTATION: &str = "whenready.dev/manifest";
const PARTS_ANNOTATION: &str = "whenready.dev/parts";
/// The IDs of the downloads that a revision needs, separated by commas.
const DOWNLOADS_ANNOTATION: &str = "whenready.dev/downloads";
const DATA_KEY: &str = "archive";
/// A Secret holds up to 1 MiB.
const PART_BYTES: usize = 1_000_000;

/// The blobs of one kind, each of which is an encoded `T`.
pub struct BlobStore<T> {
    limits: &'static Limits,
    api: Api<Secret>,
    kind: &'static str,
    blobs: Mutex<HashMap<Key, HashMap<Digest, Lease<T>>>>,
}

/// Keeps a blob from being collected, also before any status refers to it.
pub struct Lease<T>(Arc<tokio::sync::Mutex<Blob<T>>>);

struct Blob<T> {
    /// The names of the Secrets that may exist.
    secrets: BTreeSet<String>,
    /// False if writing it was interrupted, or if it turned out to be unreadable.
    is_whole: bool,
    downloads: Vec<Digest>,
    /// Lets all Deliveries of the manifest share one read and one copy.
    loaded: Weak<T>,
}

impl<T> Blob<T> {
    /// Takes in a Secret that is one of its `parts`.
    fn add(&mut self, secret: &impl Resource, parts: usize) {
        self.secrets.insert(secret.name_any());
        self.is_whole = self.secrets.len() == parts;
        let downloads =
            secret.annotations().get(DOWNLOADS_ANNOTATION).into_iter().flat_map(|ids| ids.split(','));
        self.downloads = downloads.filter_map(|id| id.parse().ok()).collect();
    }
}

impl<T> Lease<T> {
    /// Whether anybody has it beside the store and the caller.
    fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 2
    }
}

impl<T: Send + Sync + 'static> BlobStore<T> {
    /// Finds out which blobs are stored for the namespaces that this operator serves.
    pub async fn open(client: Client, kind: &'static str, settings: &OperatorSettings) -> Self {
        let api = Api::<Secret>::default_namespaced(client);
        let mut backoff = Backoff::default();
        let secrets = loop {
            match api.list_metadata(&ListParams::default().labels(&id_label(kind))).await {
                Ok(list) => break list.items,
                Err(kube::Error::Api(status)) if status.code == 403 => {
                    tracing::warn!(
                        "may not list Secrets in its own namespace, so stored {kind}s are not found"
                    );
                    break Vec::new();
                }
                Err(error) => {
                    tracing::warn!(error = cause(&error), "cannot list the stored {kind}s; will try again");
                }
            }
            backoff.wait(RetryPolicy::Fast).await;
        };
        let store = Self { limits: settings.limits, api, kind, blobs: Mutex::default() };
        for secret in &secrets {
            if let Some((manifest, id, parts)) =
                describe(secret, kind).filter(|(manifest, ..)| settings.serves(&manifest.namespace))
            {
                store.lease(&manifest, id).0.lock().await.add(secret, parts);
            }
        }
        store
    }

    pub fn manifests(&self) -> Vec<Key> {
        self.blobs.lock().keys().cloned().collect()
    }

    pub fn ids(&self, manifest: &Key) -> Vec<Digest> {
        self.blobs.lock().get(manifest).into_iter().flat_map(HashMap::keys).copied().collect()
    }

    pub fn lease(&self, manifest: &Key, id: Digest) -> Lease<T> {
        let mut blobs = self.blobs.lock();
        let blob = blobs.entry(manifest.clone()).or_default().entry(id);
        let new =
            || Blob { secrets: BTreeSet::new(), is_whole: false, downloads: Vec::new(), loaded: Weak::new() };
        Lease(blob.or_insert_with(|| Lease(Arc::new(new().into()))).0.clone())
    }

    pub async fn has(&self, manifest: &Key, id: Digest) -> bool {
        self.lease(manifest, id).0.lock().await.is_whole
    }

    /// The downloads that the manifest's blobs need.
    pub async fn downloads(&self, manifest: &Key) -> Vec<Digest> {
        let mut all = Vec::new();
        for id in self.ids(manifest) {
            all.extend(&self.lease(manifest, id).0.lock().await.downloads);
        }
        all
    }

    /// Sends no request if the blob is stored already. The ID must be a digest of the manifest and the content.
    pub async fn save(
        &self,
        manifest: &Key,
        id: Digest,
        downloads: &[Digest],
        encode: impl FnOnce() -> Vec<u8> + Send + 'static,
    ) -> Result<Lease<T>, Error> {
        self.write(manifest, id, downloads, false, encode).await
    }

    /// Writes it again even if it is stored.
    pub async fn replace(
        &self,
        manifest: &Key,
        id: Digest,
        encode: impl FnOnce() -> Vec<u8> + Send + 'static,
    ) -> Result<Lease<T>, Error> {
        self.write(manifest, id, &[], true, encode).await
    }

    async fn write(
        &self,
        manifest: &Key,
        id: Digest,
        downloads: &[Digest],
        replaces: bool,
        encode: impl FnOnce() -> Vec<u8> + Send + 'static,
    ) -> Result<Lease<T>, Error> {
        let lease = self.lease(manifest, id);
        let mut blob = lease.0.clone().lock_owned().await;
        if blob.is_whole && !replaces {
            return Ok(lease);
        }
        let secrets = self.secrets(manifest, id, downloads, &self.limits.run_blocking(encode).await);
        (blob.is_whole, blob.downloads) = (false, downloads.to_vec());
        let api = self.api.clone();
        // A write that is cancelled may still land, even after the blob was deleted. So it goes on, and keeps the lock.
        let writing = tokio::spawn(async move {
            for secret in secrets {
                let name = secret.name_any();
                blob.secrets.insert(name.clone());
                api.patch_metadata(&name, &PatchParams::apply("whenready").force(), &Patch::Apply(secret))
                    .await?;
            }
            blob.is_whole = true;
            Ok(())
        });
        let written = writing.await.unwrap_or_else(|error| Err(kube::Error::Service(error.into())));
        written.map(|()| lease).map_err(Error::during("write a Secret in the operator's namespace"))
    }

    fn secrets(&self, manifest: &Key, id: Digest, downloads: &[Digest], bytes: &[u8]) -> Vec<Secret> {
        let parts = bytes.chunks(PART_BYTES);
        let downloads = downloads.iter().map(Digest::to_string).collect::<Vec<_>>().join(",");
        let annotations = [
            (MANIFEST_ANNOTATION, manifest.to_string()),
            (PARTS_ANNOTATION, parts.len().to_string()),
            (DOWNLOADS_ANNOTATION, downloads),
        ];
        let annotations = annotations
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| (name.to_owned(), value));
        let secret = |(index, part): (usize, &[u8])| Secret {
            type_: Some(id_label(self.kind)),
            metadata: ObjectMeta {
                name: Some(secret_name(self.kind, id, index)),
                labels: Some([(id_label(self.kind), id.to_string())].into()),
                annotations: Some(annotations.clone().collect()),
                ..ObjectMeta::default()
            },
            data: Some([(DATA_KEY.to_owned(), ByteString(part.to_vec()))].into()),
            ..Secret::default()
        };
        parts.enumerate().map(secret).collect()
    }

    /// Finds a blob that was restored from a backup since the store was opened.
    pub async fn look_for(&self, manifest: &Key, id: Digest) -> Result<(), Error> {
        let lease = self.lease(manifest, id);
        let mut blob = lease.0.lock().await;
        if !blob.is_whole {
            let params = ListParams::default().labels(&format!("{}={id}", id_label(self.kind)));
            let listed = self.api.list_metadata(&params).await;
            for secret in listed.map_err(Error::during("list Secrets in the operator's namespace"))? {
                if let Some((_, _, parts)) =
                    describe(&secret, self.kind).filter(|(owner, ..)| owner == manifest)
                {
                    blob.add(&secret, parts);
                }
            }
        }
        Ok(())
    }

    /// `None` if it is not stored, or is damaged.
    pub async fn load(&self, manifest: &Key, id: Digest) -> Result<Option<Arc<T>>, Error>
    where
        T: DeserializeOwned,
    {
        let limits = self.limits;
        self.load_with(manifest, id, |bytes| async move {
            Ok(limits.run_blocking(move || stored::decode(&bytes)).await)
        })
        .await
    }

    pub async fn load_with<F: Future<Output = Result<Option<T>, Error>>>(
        &self,
        manifest: &Key,
        id: Digest,
        decode: impl FnOnce(Vec<u8>) -> F,
    ) -> Result<Option<Arc<T>>, Error> {
        let lease = self.lease(manifest, id);
        let mut blob = lease.0.lock().await;
        if !blob.is_whole {
            return Ok(None);
        }
        if let Some(loaded) = blob.loaded.upgrade() {
            return Ok(Some(loaded));
        }
        let bytes = read_blob(&self.api, self.kind, manifest, id).await?;
        let loaded = decode(bytes).await?.map(Arc::new);
        if let Some(loaded) = &loaded {
            blob.loaded = Arc::downgrade(loaded);
        } else {
            tracing::warn!(%id, "a stored {} is damaged, or was made with another digest key", self.kind);
            blob.is_whole = false;
        }
        Ok(loaded)
    }

    /// Deletes the manifest's blobs, except those that are leased or for which `is_used` holds.
    pub async fn collect_garbage(
        &self,
        manifest: &Key,
        is_used: impl Fn(Digest) -> bool,
    ) -> Result<(), Error> {
        for id in self.ids(manifest).into_iter().filter(|id| !is_used(*id)) {
            let lease = self.lease(manifest, id);
            if !lease.is_shared() {
                self.delete(manifest, id, lease).await?;
            }
        }
        Ok(())
    }

    pub async fn delete_all(&self, manifest: &Key) -> Result<(), Error> {
        for id in self.ids(manifest) {
            self.delete(manifest, id, self.lease(manifest, id)).await?;
        }
        Ok(())
    }

    /// Whoever saves it meanwhile waits, and then writes it anew.
    async fn delete(&self, manifest: &Key, id: Digest, lease: Lease<T>) -> Result<(), Error> {
        let mut blob = lease.0.lock().await;
        blob.is_whole = false;
        for name in &blob.secrets {
            let deleted = self.api.delete(name, &DeleteParams::default()).await;
            match deleted.map_err(Error::during("delete a Secret in the operator's namespace")) {
                Err(error) if !error.is_outdated() => return Err(error),
                _ => {}
            }
        }
        blob.secrets.clear();
        let mut blobs = self.blobs.lock();
        if let Some(others) = blobs.get_mut(manifest).filter(|_| !lease.is_shared()) {
            others.remove(&id);
            if others.is_empty() {
                blobs.remove(manifest);
            }
        }
        Ok(())
    }
}

/// As much of the blob as there is, if it belongs to `manifest`.
pub async fn read_blob(api: &Api<Secret>, kind: &str, manifest: &Key, id: Digest) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    for index in 0.. {
        let secret = api.get_opt(&secret_name(kind, id, index)).await;
        let Some(secret) = secret.map_err(Error::during("read a Secret in the operator's namespace"))? else {
            break;
        };
        let Some((_, _, parts)) = describe(&secret, kind).filter(|(owner, ..)| owner == manifest) else {
            break;
        };
        bytes.extend(secret.data.and_then(|mut data| data.remove(DATA_KEY)).unwrap_or_default().0);
        if index + 1 >= parts {
            break;
        }
    }
    Ok(bytes)
}

fn id_label(kind: &str) -> String {
    format!("whenready.dev/{kind}")
}

fn secret_name(kind: &str, id: Digest, index: usize) -> String {
    format!("whenready-{kind}-{id}-{index}")
}

/// The manifest and the blob that a Secret is a part of, and how many parts there are.
fn describe(secret: &impl Resource, kind: &str) -> Option<(Key, Digest, usize)> {
    let (namespace, name) = secret.annotations().get(MANIFEST_ANNOTATION)?.split_once('/')?;
    let manifest = Key { namespace: namespace.to_owned(), name: name.to_owned() };
    Some((
        manifest,
        secret.labels().get(&id_label(kind))?.parse().ok()?,
        secret.annotations().get(PARTS_ANNOTATION)?.parse().ok()?,
    ))
}
