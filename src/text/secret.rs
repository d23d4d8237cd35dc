//! Text from a Secret.

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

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
