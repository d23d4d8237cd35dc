//! The record that `whenready apply` keeps of a manifest, in a Secret on the target.
//!
//! The Secret is also the lock. Every write names the version that it replaces, so only one of two writers succeeds.

mod lock;
mod store;

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};

pub use self::{
    lock::{Lock, LockObserver},
    store::RecordStore,
};
use crate::{
    api::{DeletionPolicy, DeliveryStatus},
    object::{Digest, Live, ObjectId},
    source::stored,
};

/// Only administrators can write there. Whoever can write a record can have objects pruned.
pub const DEFAULT_NAMESPACE: &str = "kube-system";

/// The Secret's type, and its label.
const RECORD: &str = "whenready.dev/apply";
const DATA_KEY: &str = "record";
/// As much as a Delivery holds.
const MAX_BYTES: usize = 1_500_000;

/// Targets hold it, so it only ever gains fields. It has no `Debug`, because of its key.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApplyRecord {
    pub name: String,
    /// The manifest's, if the files or `-n` have ever named one.
    pub namespace: Option<String>,
    pub flags: Flags,
    /// For the digests of Secret content.
    pub digest_key: ByteString,
    /// The last that a run has had. It holds for a deletion that sets none.
    pub deletion_policy: Option<DeletionPolicy>,
    /// Without the conditions, which a run finds out anew.
    pub status: DeliveryStatus,
    /// What the last run has seen. Other runs may depend on this manifest.
    pub is_ready: bool,
    /// The namespace and the name of an operator's manifest. From then on, no run may write.
    pub taken_over_by: Option<String>,
}

/// The flags of the last run that decide where objects go and which there are. No file holds them, so a run with
/// others is more often a slip than a change.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Flags {
    /// The default namespace, if `--name` has made the manifest of plain objects.
    pub plain_namespace: Option<String>,
    pub target: Option<String>,
}

impl ApplyRecord {
    pub fn secret_id(namespace: &str, manifest: &str) -> ObjectId {
        let name = match manifest.len() {
            ..=200 => format!("whenready.apply.{manifest}"),
            _ => format!("whenready.apply.{}", Digest::of([manifest])),
        };
        ObjectId::new("", "Secret", namespace, &name)
    }

    /// Whether a manifest of its name in this namespace may be the same one.
    pub fn may_be_in(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace)
    }

    fn from_secret(secret: &Live) -> Option<Self> {
        let bytes = STANDARD.decode(secret.json()["data"][DATA_KEY].as_str()?).ok()?;
        let record: Self = stored::decode_within(&bytes, MAX_BYTES)?;
        (secret.json()["type"] == RECORD && Self::secret_id("", &record.name).name == secret.name())
            .then_some(record)
    }
}

/// A record as it was last read or written.
#[derive(Clone)]
pub struct StoredRecord {
    pub id: ObjectId,
    metadata: Live,
    /// `None` if it is damaged, or is somebody else's Secret.
    pub record: Option<ApplyRecord>,
}

impl StoredRecord {
    fn of(secret: Live) -> Self {
        Self {
            id: ObjectId::new("", "Secret", secret.namespace(), secret.name()),
            record: ApplyRecord::from_secret(&secret),
            metadata: secret.into_metadata(),
        }
    }

    pub fn lock(&self) -> Option<Lock> {
        Lock::on(&self.metadata)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secret(name: &str, bytes: &[u8]) -> Live {
        Live::of(
            json!({"type": "whenready.dev/apply", "metadata": {"name": name}, "data": {"record": STANDARD.encode(bytes)}}),
        )
    }

    #[test]
    fn the_stored_form_does_not_change_and_any_damage_shows() {
        let status = json!({"observedGeneration": 0, "inventory": ["/ConfigMap/a/b v1 sent"]});
        let json = json!({"name": "web", "namespace": "infra", "flags": {"plainNamespace": null, "target": "prod"}, "digestKey": "YQ==", "deletionPolicy": "Orphan", "status": status, "isReady": true, "takenOverBy": null});
        let bytes = stored::encode(&json);
        assert_eq!(json!(ApplyRecord::from_secret(&secret("whenready.apply.web", &bytes))), json);

        assert!(ApplyRecord::from_secret(&secret("whenready.apply.copy", &bytes)).is_none());
        for end in 0..bytes.len() {
            assert!(ApplyRecord::from_secret(&secret("whenready.apply.web", &bytes[..end])).is_none());
        }
    }
}
