//! The requests for records, and for the renders that they name. A render is cut into Secrets of its own.

use std::{ops::ControlFlow, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::{ApplyRecord, DATA_KEY, RECORD, StoredRecord, lock::Lock};
use crate::{
    engine::Session,
    helm::Render,
    object::{Digest, DigestKey, Live, Manager, ObjectId},
    source::stored,
    target::{Cause, Collection, Error, Guard, Propagation, ServedKind, escape},
    text::MAX_BYTES,
};

/// The type of a render's Secrets, and their label, whose value is a digest of the manifest's name.
const RENDER: &str = "whenready.dev/apply-render";
/// A Secret holds up to 1 MiB. The last part is shorter than this, if need be by being empty.
const PART_BYTES: usize = 1_000_000;

#[derive(Clone)]
pub struct RecordStore {
    session: Session,
    namespace: String,
    secrets: Arc<ServedKind>,
}

impl RecordStore {
    pub fn new(session: Session, namespace: &str) -> Self {
        Self { session, namespace: namespace.to_owned(), secrets: ServedKind::of::<Secret>() }
    }

    pub async fn list(&self) -> Result<Vec<StoredRecord>, Error> {
        Ok(self.labelled(RECORD, false).await?.into_iter().map(StoredRecord::of).collect())
    }

    pub async fn read(&self, manifest: &str) -> Result<Option<StoredRecord>, Error> {
        let id = ApplyRecord::secret_id(&self.namespace, manifest);
        Ok(self.session.object(&self.secrets, &id).get().await?.map(StoredRecord::of))
    }

    pub async fn create(&self, record: &ApplyRecord, lock: &Lock) -> Result<StoredRecord, Error> {
        let id = ApplyRecord::secret_id(&self.namespace, &record.name);
        let mut secret = secret(&id, RECORD, "record", &stored::encode(record));
        secret["metadata"]["annotations"] = Lock::annotations(Some(lock));
        let api = self.session.object(&self.secrets, &id);
        api.apply(secret, &Manager::of_records(), Guard::Absent, true).await.map(StoredRecord::of)
    }

    /// Sets or removes the lock, and stores the `record` if there is one. It fails unless `stored` is current.
    pub async fn update(
        &self,
        stored: &mut StoredRecord,
        record: Option<ApplyRecord>,
        lock: Option<&Lock>,
    ) -> Result<(), Error> {
        let (uid, version) = (stored.metadata.uid(), stored.metadata.resource_version());
        let mut patch = json!({"metadata": {"uid": uid, "resourceVersion": version, "annotations": Lock::annotations(lock)}});
        if let Some(record) = &record {
            patch["data"] = json!({DATA_KEY: STANDARD.encode(stored::encode(record))});
        }
        stored.metadata =
            self.session.object(&self.secrets, &stored.id).patch_metadata(&patch).await?.into_metadata();
        stored.record = record.or(stored.record.take());
        Ok(())
    }

    pub async fn delete(&self, stored: &StoredRecord) -> Result<(), Error> {
        self.session.object(&self.secrets, &stored.id).delete(&stored.metadata, Propagation::Background).await
    }

    pub async fn save_render(
        &self,
        manifest: &str,
        key: &DigestKey,
        render: Arc<Render>,
    ) -> Result<Digest, Error> {
        let bytes = self.session.limits().run_blocking(move || stored::encode(&*render)).await;
        let id = key.digest([&bytes]);
        for index in 0..=bytes.len() / PART_BYTES {
            let (name, part) =
                (self.part_id(id, index), bytes.chunks(PART_BYTES).nth(index).unwrap_or_default());
            let secret = secret(&name, RENDER, &Digest::of([manifest]).to_string(), part);
            self.session
                .object(&self.secrets, &name)
                .apply(secret, &Manager::of_records(), Guard::None, true)
                .await?;
        }
        Ok(id)
    }

    /// `None` if it is not stored, or is damaged.
    pub async fn load_render(&self, id: Digest) -> Result<Option<Arc<Render>>, Error> {
        let mut bytes = Vec::new();
        for index in 0..=MAX_BYTES / PART_BYTES {
            let secret = self.session.object(&self.secrets, &self.part_id(id, index)).get().await?;
            let part =
                secret.and_then(|secret| STANDARD.decode(secret.json()["data"][DATA_KEY].as_str()?).ok());
            bytes.extend(part.iter().flatten());
            if part.is_none_or(|part| part.len() != PART_BYTES) {
                break;
            }
        }
        Ok(self.session.limits().run_blocking(move || stored::decode_within(&bytes, 2 * MAX_BYTES)).await)
    }

    /// Deletes all renders of the manifest but those with these IDs.
    pub async fn delete_renders(&self, manifest: &str, except: &[&String]) -> Result<(), Error> {
        for part in self.labelled(&format!("{RENDER}={}", Digest::of([manifest])), true).await? {
            if !except.iter().any(|id| part.name().contains(*id)) {
                let id = ObjectId::new("", "Secret", &self.namespace, part.name());
                match self.session.object(&self.secrets, &id).delete(&part, Propagation::Background).await {
                    Err(error) if error.cause() != Cause::ObjectMissing => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn part_id(&self, render: Digest, index: usize) -> ObjectId {
        ObjectId::new("", "Secret", &self.namespace, &format!("whenready.render.{render}.{index}"))
    }

    async fn labelled(&self, selector: &str, metadata_only: bool) -> Result<Vec<Live>, Error> {
        let path = format!("/api/v1/namespaces/{}/secrets", escape(&self.namespace));
        let collection =
            Collection { path, query: format!("labelSelector={}&", escape(selector)), metadata_only };
        let mut found = Vec::new();
        let add = |secret| {
            found.push(secret);
            Ok(ControlFlow::Continue(()))
        };
        self.session.cluster().transport.list(&collection, add).await?;
        Ok(found)
    }
}

fn secret(id: &ObjectId, kind: &str, label: &str, bytes: &[u8]) -> Value {
    let (metadata, data) =
        (json!({"name": id.name, "labels": {kind: label}}), json!({DATA_KEY: STANDARD.encode(bytes)}));
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, "data": data})
}
