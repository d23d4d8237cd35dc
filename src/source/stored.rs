//! The form in which revisions, downloads and renders are stored: gzipped JSON.

use std::io::Read;

use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};
use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::artifact::{Artifact, Download};
use crate::{
    api::{Key, Remote},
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
    let mut json = Vec::new();
    GzDecoder::new(bytes).read_to_end(&mut json).ok()?;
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
}

impl StoredDownload {
    pub fn new(remote: Remote, artifact: &Artifact, identity: String, time: i64) -> Self {
        Self { remote, bytes: ByteString(artifact.bytes.to_vec()), identity, time }
    }

    /// Stored downloads are named by this, so its construction must never change.
    pub fn id(key: &DigestKey, manifest: &Key, remote: &Remote, sha256: &str) -> Digest {
        key.digest([&manifest.to_string(), &canonical::json(remote), sha256])
    }

    pub fn to_download(&self) -> Download {
        Download {
            artifact: Artifact::new(self.bytes.0.clone().into()),
            identity: self.identity.clone(),
            etag: None,
        }
    }
}
