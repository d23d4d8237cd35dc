//! The Secret of `helm.secretRef` or `credentialsRef`.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::HeaderValue;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::Value;

use super::{address::registry_host, data::SourceData, error::Error, https::system_roots};
use crate::text::SecretText;

pub struct Credentials {
    /// The value of the `Authorization` header.
    pub login: Option<HeaderValue>,
    /// The system's CAs, and the Secret's.
    pub roots: Arc<RootCertStore>,
}

impl Credentials {
    /// `host` picks the entry of a `.dockerconfigjson`.
    pub(super) fn read(secret: Option<&SourceData>, host: &str) -> Result<Self, Error> {
        let mut roots = system_roots();
        let Some(secret) = secret else { return Ok(Self { login: None, roots }) };
        let value = |key| SecretText::of_bytes(secret.get(key)?);
        let ca = value("ca.crt");
        if let Some(ca) = &ca {
            let certificates = CertificateDer::pem_slice_iter(ca.expose().as_bytes()).flatten();
            if Arc::make_mut(&mut roots).add_parsable_certificates(certificates).0 == 0 {
                return Err(Error::Credentials("has no PEM certificate in ca.crt"));
            }
        }
        let login = match (value("username"), value("password"), value(".dockerconfigjson")) {
            (Some(username), Some(password), _) => Some(basic(username.expose(), password.expose())),
            (None, None, Some(config)) => Some(docker_login(config.expose(), host)?),
            (None, None, None) if ca.is_some() => None,
            _ => return Err(Error::Credentials("needs username and password, .dockerconfigjson, or ca.crt")),
        };
        Ok(Self { login: login.map(|login| authorization("Basic", &login)).transpose()?, roots })
    }
}

pub(super) fn authorization(scheme: &str, credential: &str) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::try_from(format!("{scheme} {credential}"))
        .map_err(|_| Error::Unexpected("a credential has characters that HTTP does not allow"))?;
    value.set_sensitive(true);
    Ok(value)
}

fn basic(username: &str, password: &str) -> String {
    STANDARD.encode(format!("{username}:{password}"))
}

/// Its keys may be hosts or URLs.
fn docker_login(config: &str, host: &str) -> Result<String, Error> {
    let config: Value = serde_json::from_str(config)
        .map_err(|_| Error::Credentials("has no valid JSON in .dockerconfigjson"))?;
    let is_for_host = |key: &str| {
        let authority =
            key.split_once("://").map_or(key, |(_, rest)| rest).split('/').next().unwrap_or_default();
        registry_host(authority.strip_suffix(":443").unwrap_or(authority)).eq_ignore_ascii_case(host)
    };
    let mut entries = config["auths"].as_object().into_iter().flatten().filter(|(key, _)| is_for_host(key));
    let login = entries.find_map(|(_, entry)| {
        let encoded = entry["auth"].as_str().filter(|auth| !auth.is_empty()).map(str::to_owned);
        encoded.or_else(|| Some(basic(entry["username"].as_str()?, entry["password"].as_str()?)))
    });
    login.ok_or(Error::Credentials("has no credentials for this host in .dockerconfigjson"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_layout_gives_the_same_login_and_only_for_its_host() {
        let read = |values: &[(&str, &str)]| {
            Credentials::read(Some(&SourceData::of(values)), "registry-1.docker.io")
                .map(|found| found.login.unwrap())
        };
        for values in [
            &[("username", "\u{feff}me\r\n"), ("password", "secret\n")][..],
            &[(
                ".dockerconfigjson",
                r#"{"auths": {"https://index.docker.io/v1/": {"auth": "bWU6c2VjcmV0"}}}"#,
            )],
            &[(".dockerconfigjson", r#"{"auths": {"docker.io": {"username": "me", "password": "secret"}}}"#)],
        ] {
            assert_eq!(read(values).unwrap(), "Basic bWU6c2VjcmV0");
        }
        assert!(
            read(&[(".dockerconfigjson", r#"{"auths": {"other.test": {"auth": "bWU6c2VjcmV0"}}}"#)]).is_err()
        );
        assert!(read(&[("username", "me")]).is_err());
    }
}
