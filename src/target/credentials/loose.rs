//! Loose fields, one to a key, as Terraform outputs and ServiceAccount token Secrets have them.

use super::{
    input::Fields,
    text::{incomplete, invalid},
};
use crate::{
    api::{Blocker, LooseKeys, some_of},
    source::SourceData,
    text::SecretText,
};

// Spellings are compared without case, dots, dashes and underscores.
const SERVER: &str = "server host endpoint url apiserver apiserverurl serverurl clusterendpoint";
const CA: &str = "ca cacrt capem cacert cadata cacertificate clusterca clustercacert clustercacertificate \
    certificateauthority certificateauthoritydata clustercertificateauthoritydata";
const TOKEN: &str = "token accesstoken bearertoken";
const CLIENT_CERT: &str =
    "clientcert clientcertificate clientcertificatedata admincertificate certdata tlscrt";
const CLIENT_KEY: &str = "clientkey clientkeydata adminkey keydata tlskey";

pub fn fields(secret: &SourceData, keys: &LooseKeys) -> Result<Fields, Blocker> {
    let field = |chosen: &Option<String>, spellings, name| match chosen {
        Some(key) => by_key(secret, key),
        None => by_spelling(secret, spellings)
            .map_err(|clash| invalid(format!("{clash}; choose one with secretRef.keys.{name}"))),
    };
    Ok(Fields {
        server: field(&keys.server, SERVER, "server")?,
        ca: field(&keys.ca, CA, "ca")?,
        token: field(&keys.token, TOKEN, "token")?,
        password: by_spelling(secret, "password").unwrap_or_default(),
        client_cert: field(&keys.client_cert, CLIENT_CERT, "clientCert")?,
        client_key: field(&keys.client_key, CLIENT_KEY, "clientKey")?,
        ..Fields::default()
    })
}

pub fn is_known(key: &str) -> bool {
    [SERVER, CA, TOKEN, CLIENT_CERT, CLIENT_KEY].into_iter().any(|spellings| is_spelled(key, spellings))
}

/// The value of a key that the spec names.
pub fn by_key(secret: &SourceData, key: &str) -> Result<Option<SecretText>, Blocker> {
    secret.get(key).map(SecretText::of_bytes).ok_or_else(|| incomplete(format!("no key {key} yet")))
}

/// The value under any of the spellings. The error names keys that disagree.
pub fn by_spelling(secret: &SourceData, spellings: &str) -> Result<Option<SecretText>, String> {
    let found = secret.iter().filter(|(key, _)| is_spelled(key, spellings));
    let mut found: Vec<_> =
        found.filter_map(|(key, bytes)| Some((key, SecretText::of_bytes(bytes)?))).collect();
    if found.iter().any(|(_, value)| *value != found[0].1) {
        return Err(format!("the keys {} have different values", some_of(found.iter().map(|(key, _)| key))));
    }
    Ok(found.pop().map(|(_, value)| value))
}

fn is_spelled(key: &str, spellings: &str) -> bool {
    let key = key.replace(['.', '-', '_'], "");
    spellings.split_whitespace().any(|spelling| key.eq_ignore_ascii_case(spelling))
}
