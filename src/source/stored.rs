//! The form in which revisions, downloads and renders are stored: gzipped JSON.

use std::{io::Read, sync::Arc};

use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};
use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    artifact::{Artifact, Download, Provenance},
    part::Extract,
};
use crate::{
    api::{Key, Part, Remote},
    object::{Digest, DigestKey},
    text::canonical,
};

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    // Neither step can fail: every key is a string, and the output is in memory.
    let json = serde_json::to_vec(value).unwrap_or_default();
    let mut compressed = Vec::new();
    GzEncoder::new(&*json, Compression::fast()).read_to_end(&mut compressed).ok();
    compressed
}

/// `None` unless it is whole.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    decode_within(bytes, usize::MAX)
}

/// The same for what a target holds, which is untrusted. The `limit` is on the JSON.
pub fn decode_within<T: DeserializeOwned>(bytes: &[u8], limit: usize) -> Option<T> {
    let mut json = Vec::new();
    GzDecoder::new(bytes).take(limit as u64).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}

/// Clusters hold it, so it only ever gains fields.
#[derive(Serialize, Deserialize)]
pub struct StoredDownload {
    pub remote: Remote,
    bytes: ByteString,
    identity: String,
    /// In milliseconds. Older revisions keep their downloads, so of several for one remote, the latest is the current one.
    pub time: i64,
    #[serde(default)]
    parts: Vec<(Part, Arc<Extract>)>,
    #[serde(default)]
    provenance: Provenance,
    #[serde(default)]
    signer: Option<String>,
}

impl StoredDownload {
    pub fn new(remote: Remote, download: Download, time: i64) -> Self {
        let Download { artifact: Artifact { bytes, parts, signer, .. }, identity, provenance, .. } = download;
        Self {
            remote,
            bytes: ByteString(bytes.into()),
            identity,
            time,
            parts: Vec::from_iter(parts),
            provenance,
            signer,
        }
    }

    /// Stored downloads are named by this, so its construction must never change.
    pub fn id(key: &DigestKey, manifest: &Key, remote: &Remote, artifact_id: &str) -> Digest {
        key.digest([&manifest.to_string(), &canonical::json(remote), artifact_id])
    }

    pub fn to_download(&self) -> Download {
        let artifact = Artifact {
            parts: self.parts.iter().cloned().collect(),
            signer: self.signer.clone(),
            ..Artifact::new(self.bytes.0.clone().into())
        };
        Download { provenance: self.provenance.clone(), ..Download::new(artifact, self.identity.clone()) }
    }
}
