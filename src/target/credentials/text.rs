//! Secret values as people and tools save them.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD},
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::Value;

use crate::{
    api::{Blocker, Reason},
    text::{SecretText, documents},
};

/// The limit after decompression, which is four times the size limit of a Secret.
const MAX_BYTES: usize = 4 << 20;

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
    SecretText::new(&lines.join("\n")).unwrap_or_else(|| text.clone())
}

/// A YAML or JSON map, which may be wrapped in base64 once more. The error quotes nothing.
pub fn document(bytes: &[u8]) -> Result<Value, String> {
    let decode = |bytes: &[u8]| documents::decode(bytes, MAX_BYTES).map_err(|error| error.to_string());
    let plain = decode(bytes)?;
    let text = unbase64(&plain).and_then(|bytes| decode(&bytes).ok()).unwrap_or(plain);
    let document = documents::documents(&text, MAX_BYTES).next().transpose();
    let document = document.map_err(|error| format!("line {}: {error}", error.line))?;
    Ok(document.and_then(|document| serde_json::from_str(&document.json).ok()).unwrap_or_default())
}

pub fn private_key(text: &SecretText) -> Option<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(pem(text).expose().as_bytes()).ok()
}

pub fn certificates(text: &SecretText, what: &str) -> Result<Vec<CertificateDer<'static>>, Blocker> {
    let chain = CertificateDer::pem_slice_iter(pem(text).expose().as_bytes()).collect::<Result<Vec<_>, _>>();
    chain
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| invalid(format!("{what} is not a PEM certificate")))
}

pub fn incomplete(message: impl Into<String>) -> Blocker {
    Blocker::new(Reason::CredentialsIncomplete, message)
}

pub fn invalid(message: impl Into<String>) -> Blocker {
    Blocker::new(Reason::CredentialsInvalid, message)
}

pub fn not_allowed(message: impl Into<String>) -> Blocker {
    Blocker::new(Reason::CredentialsNotAllowed, message)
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
