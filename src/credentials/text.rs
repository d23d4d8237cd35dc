//! Secret values as people and tools save them.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD},
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::render::text;

/// The limit after decompression, which is four times the size limit of a Secret.
const MAX_BYTES: usize = 4 << 20;

/// Text from a Secret: trimmed, never empty, and never shown.
#[derive(Clone, Debug)]
pub struct SecretText(SecretString);

impl SecretText {
    pub fn new(text: &str) -> Option<Self> {
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        (!text.is_empty()).then(|| Self(text.into()))
    }

    /// A value of a Secret. Bytes that are not text become U+FFFD, so they count as invalid, not absent.
    pub fn of_bytes(bytes: &[u8]) -> Option<Self> {
        Self::new(str::from_utf8(bytes).unwrap_or("\u{fffd}"))
    }

    pub fn of_json(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Self::new(text),
            Value::Number(_) | Value::Bool(_) => Self::new(&value.to_string()),
            _ => None,
        }
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl PartialEq for SecretText {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

/// Base64 in either alphabet, padded or not, line-wrapped or not.
pub fn unbase64(text: &str) -> Option<Vec<u8>> {
    let compact = text.split_whitespace().collect::<String>();
    let compact = compact.trim_end_matches('=');
    STANDARD_NO_PAD.decode(compact).or_else(|_| URL_SAFE_NO_PAD.decode(compact)).ok()
}

/// PEM, or base64 of PEM, without the indentation that a template may have given it.
pub fn pem(text: &SecretText) -> SecretText {
    // Dashes are letters of one base64 alphabet, so a short PEM can happen to decode.
    let is_wrapped = !text.expose().contains("-----BEGIN");
    let unwrapped = is_wrapped.then(|| SecretText::of_bytes(&unbase64(text.expose())?)).flatten();
    let lines: Vec<_> = unwrapped.as_ref().unwrap_or(text).expose().lines().map(str::trim).collect();
    SecretText(lines.join("\n").into())
}

/// A YAML or JSON map, which may be wrapped in base64 once more. The error quotes nothing.
pub fn document(bytes: &[u8]) -> Result<Value, String> {
    let decode = |bytes: &[u8]| text::decode(bytes, MAX_BYTES).map_err(|error| error.to_string());
    let plain = decode(bytes)?;
    let text = unbase64(&plain).and_then(|bytes| decode(&bytes).ok()).unwrap_or(plain);
    let document = text::documents(&text, MAX_BYTES).next().transpose();
    let document = document.map_err(|error| format!("line {}: {error}", error.line))?;
    Ok(document.and_then(|document| serde_json::from_str(&document.json).ok()).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pem_that_happens_to_be_valid_base64_stays_pem() {
        let text = "-----BEGIN KEY-----\nAAAA\n-----END KEY-----";
        let text = (0..4).map(|more| text.replace("AAAA", &"A".repeat(4 + more)));
        let decodable: Vec<_> = text.filter(|candidate| unbase64(candidate).is_some()).collect();
        assert!(!decodable.is_empty());
        for candidate in decodable {
            assert_eq!(pem(&SecretText::new(&candidate).unwrap()).expose(), candidate);
        }
    }
}
