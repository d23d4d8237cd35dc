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

use crate::{
    api::Key,
    object::Digest,
    operator::{error::Error, settings::OperatorSettings, telemetry::logs::cause},
    task::{Backoff, Limits, RetryPolicy},
};

const MANIFEST_ANNOTATION: &str = "whenready.dev/manifest";
const PARTS_ANNOTATION: &str = "whenready.dev/parts";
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
    /// Lets all Deliveries of the manifest share one read and one copy.
    loaded: Weak<T>,
}

impl<T> Lease<T> {
    fn new(secrets: BTreeSet<String>, is_whole: bool) -> Self {
        Self(Arc::new(Blob { secrets, is_whole, loaded: Weak::new() }.into()))
    }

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
        let mut found = HashMap::<_, BTreeSet<_>>::new();
        for secret in &secrets {
            if let Some(blob) =
                describe(secret, kind).filter(|(manifest, ..)| settings.serves(&manifest.namespace))
            {
                found.entry(blob).or_default().insert(secret.name_any());
            }
        }
        let mut blobs = HashMap::<Key, HashMap<_, _>>::new();
        for ((manifest, id, parts), secrets) in found {
            let is_whole = secrets.len() == parts;
            blobs.entry(manifest).or_default().insert(id, Lease::new(secrets, is_whole));
        }
        Self { limits: settings.limits, api, kind, blobs: Mutex::new(blobs) }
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
        Lease(blob.or_insert_with(|| Lease::new(BTreeSet::new(), false)).0.clone())
    }

    /// Sends no request if the blob is stored already. The ID must be a digest of the manifest and the content.
    pub async fn save(
        &self,
        manifest: &Key,
        id: Digest,
        encode: impl FnOnce() -> Vec<u8> + Send + 'static,
    ) -> Result<Lease<T>, Error> {
        let lease = self.lease(manifest, id);
        let mut blob = lease.0.clone().lock_owned().await;
        if blob.is_whole {
            return Ok(lease);
        }
        let secrets = self.secrets(manifest, id, &self.limits.run_blocking(encode).await);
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

    fn secrets(&self, manifest: &Key, id: Digest, bytes: &[u8]) -> Vec<Secret> {
        let parts = bytes.chunks(PART_BYTES);
        let annotations =
            [(MANIFEST_ANNOTATION, manifest.to_string()), (PARTS_ANNOTATION, parts.len().to_string())];
        let annotations = annotations.map(|(name, value)| (name.to_owned(), value));
        let secret = |(index, part): (usize, &[u8])| Secret {
            type_: Some(id_label(self.kind)),
            metadata: ObjectMeta {
                name: Some(secret_name(self.kind, id, index)),
                labels: Some([(id_label(self.kind), id.to_string())].into()),
                annotations: Some(annotations.clone().into()),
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
                    blob.secrets.insert(secret.name_any());
                    blob.is_whole = blob.secrets.len() == parts;
                }
            }
        }
        Ok(())
    }

    /// `None` if it is not stored, or if `decode` cannot read it.
    pub async fn load(
        &self,
        manifest: &Key,
        id: Digest,
        decode: impl FnOnce(&[u8]) -> Option<T> + Send + 'static,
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
        let loaded = self.limits.run_blocking(move || decode(&bytes)).await.map(Arc::new);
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
