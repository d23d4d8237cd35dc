//! Where revisions outlast a restart: in Secrets of the operator's own namespace.
//!
//! A revision may hold values from Secrets, and be larger than one Secret. Its archive is therefore cut
//! into parts, which are named `whenready-revision-ID-INDEX`. Clusters hold them, so the format must stay readable.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{Arc, Weak},
};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    api::Key,
    controller::{Context, Error, OperatorSettings},
    object::{Digest, DigestKey},
    plan::retry::RetryPolicy,
    render::Revision,
    task::{Backoff, run_blocking},
    telemetry::logs::cause,
};

const ID_LABEL: &str = "whenready.dev/revision";
const MANIFEST_ANNOTATION: &str = "whenready.dev/manifest";
const PARTS_ANNOTATION: &str = "whenready.dev/parts";
const DATA_KEY: &str = "archive";
/// A Secret holds up to 1 MiB.
const PART_BYTES: usize = 1_000_000;

pub struct RevisionStore {
    api: Api<Secret>,
    digest_key: DigestKey,
    stored: Mutex<HashMap<Key, HashMap<Digest, StoredRevision>>>,
}

#[derive(Default)]
struct StoredRevision {
    /// The names of the Secrets that may exist.
    secrets: BTreeSet<String>,
    /// False if writing it was interrupted, or if it turned out to be unreadable.
    is_whole: bool,
    /// Lets all Deliveries of the manifest share one read and one copy.
    loaded: Arc<tokio::sync::Mutex<Weak<Revision>>>,
}

impl RevisionStore {
    /// Finds out which revisions are stored for the namespaces that this operator serves.
    pub async fn open(client: Client, settings: &OperatorSettings, digest_key: DigestKey) -> Self {
        let api = Api::<Secret>::default_namespaced(client);
        let mut backoff = Backoff::default();
        let secrets = loop {
            match api.list_metadata(&ListParams::default().labels(ID_LABEL)).await {
                Ok(list) => break list.items,
                Err(kube::Error::Api(status)) if status.code == 403 => {
                    tracing::warn!(
                        "may not list Secrets in its own namespace, so stored revisions are not found"
                    );
                    break Vec::new();
                }
                Err(error) => {
                    tracing::warn!(error = cause(&error), "cannot list the stored revisions; will try again");
                }
            }
            backoff.wait(RetryPolicy::Fast).await;
        };
        let mut stored = HashMap::<Key, HashMap<Digest, StoredRevision>>::new();
        for secret in &secrets {
            if let Some((manifest, id, parts)) =
                describe(secret).filter(|(manifest, ..)| settings.serves(&manifest.namespace))
            {
                let revision = stored.entry(manifest).or_default().entry(id).or_default();
                revision.secrets.insert(secret.name_any());
                revision.is_whole = revision.secrets.len() == parts;
            }
        }
        Self { api, digest_key, stored: Mutex::new(stored) }
    }

    pub fn ids(&self, manifest: &Key) -> HashSet<Digest> {
        self.stored.lock().get(manifest).into_iter().flat_map(HashMap::keys).copied().collect()
    }

    /// Sends no request if the revision is stored already.
    pub async fn save(&self, manifest: &Key, revision: Arc<Revision>) -> Result<(), Error> {
        let id = revision.id;
        if self.update(manifest, id, |stored| stored.is_whole) {
            return Ok(());
        }
        let archive = run_blocking(move || revision.to_archive()).await;
        let parts = archive.chunks(PART_BYTES);
        let count = parts.len().to_string();
        for (index, part) in parts.enumerate() {
            let name = secret_name(id, index);
            let secret = json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "type": ID_LABEL,
                "metadata": {
                    "name": name,
                    "labels": {ID_LABEL: id.to_string()},
                    "annotations": {MANIFEST_ANNOTATION: manifest.to_string(), PARTS_ANNOTATION: count},
                },
                "data": {DATA_KEY: ByteString(part.to_vec())},
            });
            self.update(manifest, id, |stored| stored.secrets.insert(name.clone()));
            let params = PatchParams::apply("whenready").force();
            self.api
                .patch_metadata(&name, &params, &Patch::Apply(secret))
                .await
                .map_err(Error::during("store a revision"))?;
        }
        self.update(manifest, id, |stored| stored.is_whole = true);
        Ok(())
    }

    /// `None` if it is not stored, or cannot be read.
    pub async fn load(&self, manifest: &Key, id: Digest) -> Result<Option<Arc<Revision>>, Error> {
        let Some((loaded, _)) = self.find_whole(manifest, id) else { return Ok(None) };
        let mut loaded = loaded.lock().await;
        if let Some(revision) = loaded.upgrade() {
            return Ok(Some(revision));
        }
        // Whoever held the lock may have found it unreadable.
        let Some((_, parts)) = self.find_whole(manifest, id) else { return Ok(None) };
        let mut archive = Vec::new();
        for index in 0..parts {
            let secret = self
                .api
                .get_opt(&secret_name(id, index))
                .await
                .map_err(Error::during("read a stored revision"))?;
            archive.extend(secret.and_then(|secret| secret.data?.remove(DATA_KEY)).unwrap_or_default().0);
        }
        let key = manifest.clone();
        let digest_key = self.digest_key.clone();
        let Some(revision) =
            run_blocking(move || Revision::from_archive(&key, id, &archive, &digest_key)).await
        else {
            tracing::warn!(revision = %id, "a stored revision is damaged or was made with another digest key, so it is not repaired");
            self.update(manifest, id, |stored| stored.is_whole = false);
            return Ok(None);
        };
        let revision = Arc::new(revision);
        *loaded = Arc::downgrade(&revision);
        Ok(Some(revision))
    }

    pub async fn delete(&self, manifest: &Key, ids: HashSet<Digest>) -> Result<(), Error> {
        for id in ids {
            let secrets = self.update(manifest, id, |stored| {
                stored.is_whole = false;
                stored.secrets.clone()
            });
            for name in secrets {
                match self
                    .api
                    .delete(&name, &DeleteParams::default())
                    .await
                    .map_err(Error::during("delete a stored revision"))
                {
                    Err(error) if !error.is_outdated() => return Err(error),
                    _ => {}
                }
            }
            let mut stored = self.stored.lock();
            if stored
                .get_mut(manifest)
                .is_some_and(|revisions| revisions.remove(&id).is_some() && revisions.is_empty())
            {
                stored.remove(manifest);
            }
        }
        Ok(())
    }

    fn find_whole(
        &self,
        manifest: &Key,
        id: Digest,
    ) -> Option<(Arc<tokio::sync::Mutex<Weak<Revision>>>, usize)> {
        let stored = self.stored.lock();
        let revision = stored.get(manifest)?.get(&id).filter(|revision| revision.is_whole)?;
        Some((revision.loaded.clone(), revision.secrets.len()))
    }

    fn update<T>(&self, manifest: &Key, id: Digest, change: impl FnOnce(&mut StoredRevision) -> T) -> T {
        change(self.stored.lock().entry(manifest.clone()).or_default().entry(id).or_default())
    }
}

/// Deletes the revisions of manifests that went away without the operator, as after `whenready release`.
pub async fn delete_leftovers(context: Arc<Context>) {
    let store = &context.revisions;
    let manifests: Vec<_> = store.stored.lock().keys().cloned().collect();
    for manifest in manifests.iter().filter(|manifest| context.manifests.peek(manifest).is_none()) {
        let ids = store.ids(manifest);
        if let Ok(None) = context.manifests.fetch(manifest).await
            && let Err(error) = store.delete(manifest, ids).await
        {
            tracing::warn!(%error, "a stored revision is left behind");
        }
    }
}

fn secret_name(id: Digest, index: usize) -> String {
    format!("whenready-revision-{id}-{index}")
}

/// The manifest and the revision that a Secret is a part of, and how many parts there are.
fn describe(secret: &impl Resource) -> Option<(Key, Digest, usize)> {
    let (namespace, name) = secret.annotations().get(MANIFEST_ANNOTATION)?.split_once('/')?;
    let manifest = Key { namespace: namespace.to_owned(), name: name.to_owned() };
    Some((
        manifest,
        secret.labels().get(ID_LABEL)?.parse().ok()?,
        secret.annotations().get(PARTS_ANNOTATION)?.parse().ok()?,
    ))
}
