//! The form in which revisions, downloads and renders are stored: gzipped JSON.

use std::io::Read;

use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};
use serde::{Serialize, de::DeserializeOwned};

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
