//! The Secret of `helm.secretRef` or `credentialsRef`.

use base64::{Engine, engine::general_purpose::STANDARD};
use http::HeaderValue;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;

use super::{address::registry_host, data::SourceData, error::Error};
use crate::text::SecretText;

#[derive(Default)]
pub struct Credentials {
    /// The value of the `Authorization` header.
    pub login: Option<HeaderValue>,
    /// What a registry's token service takes in place of that.
    pub identity_token: Option<SecretText>,
    /// The Secret's CAs.
    pub authorities: Vec<CertificateDer<'static>>,
}

/// What credentials are wanted for.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub host: &'a str,
    /// Such as `project/web`.
    pub path: &'a str,
    /// The manifest names this host, so a name and a password, or an entry with a `*`, are meant for it.
    pub is_named: bool,
}

pub(super) fn authorities(pem: Option<&[u8]>) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all: Vec<_> = pem.into_iter().flat_map(CertificateDer::pem_slice_iter).flatten().collect();
    if pem.is_some() && all.is_empty() {
        return Err(Error::Credentials("has no PEM certificate in ca.crt"));
    }
    Ok(all)
}

impl Credentials {
    pub(super) fn read(secret: Option<&SourceData>, scope: Scope<'_>) -> Result<Self, Error> {
        let Some(secret) = secret else { return Ok(Self::default()) };
        let value = |key| SecretText::of_bytes(secret.get(key)?);
        let ca = value("ca.crt");
        let authorities = authorities(ca.as_ref().map(|ca| ca.expose().as_bytes()))?;
        if let Some(token) = value("bearerToken").filter(|_| value("password").is_none()) {
            let login = scope.is_named.then(|| authorization("Bearer", token.expose())).transpose()?;
            return Ok(Self { login, identity_token: None, authorities });
        }
        let (login, identity_token) = match (value("username"), value("password"), value(".dockerconfigjson"))
        {
            (Some(username), Some(password), _) => {
                (scope.is_named.then(|| basic(username.expose(), password.expose())), None)
            }
            (None, None, Some(config)) => docker_login(config.expose(), scope)?,
            (None, None, None) if ca.is_some() => (None, None),
            _ if value("identity").is_some() => {
                return Err(Error::Credentials("has an SSH key, but the URL is not for SSH"));
            }
            _ => {
                return Err(Error::Credentials(
                    "needs username and password, bearerToken, .dockerconfigjson, or ca.crt",
                ));
            }
        };
        Ok(Self {
            login: login.map(|login| authorization("Basic", &login)).transpose()?,
            identity_token,
            authorities,
        })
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

/// As for the kubelet, the entry with the longest matching path wins. As for Helm, a host's only entry serves all its paths.
fn docker_login(config: &str, scope: Scope<'_>) -> Result<(Option<String>, Option<SecretText>), Error> {
    let config: Value = serde_json::from_str(config)
        .map_err(|_| Error::Credentials("has no valid JSON in .dockerconfigjson"))?;
    let entries = config["auths"].as_object().into_iter().flatten().filter_map(|(key, entry)| {
        let encoded = entry["auth"].as_str().filter(|auth| !auth.is_empty()).map(str::to_owned);
        let login = encoded.or_else(|| Some(basic(entry["username"].as_str()?, entry["password"].as_str()?)));
        let (token, (host, path)) = (SecretText::of_json(&entry["identitytoken"]), split_key(key));
        (matches_host(host, scope.host)
            && (scope.is_named || !host.contains('*'))
            && (login.is_some() || token.is_some()))
        .then_some((host, path, (login, token)))
    });
    let mut entries: Vec<_> = entries.collect();
    let is_below =
        |path: &str| path.is_empty() || format!("{}/", scope.path).starts_with(&format!("{path}/"));
    if entries.len() > 1 {
        entries.retain(|(_, path, _)| is_below(path));
    }
    let best = entries.into_iter().rev().max_by_key(|(host, path, _)| (path.len(), !host.contains('*')));
    Ok(best.map(|(.., login)| login).unwrap_or_default())
}

/// A key is a host, perhaps with a path, or a URL.
fn split_key(key: &str) -> (&str, &str) {
    let rest = key.split_once("://").map_or(key, |(_, rest)| rest);
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    // `docker login` has written the path of the registry's API.
    let path = ["v1/", "v2/"].iter().find_map(|api| path.strip_prefix(api)).unwrap_or(path);
    (
        registry_host(host.strip_suffix(":443").unwrap_or(host)),
        if matches!(path, "v1" | "v2") { "" } else { path.trim_end_matches('/') },
    )
}

/// A `*` stands for any part of one label, and never for a port.
fn matches_host(pattern: &str, host: &str) -> bool {
    let pattern = pattern.to_lowercase();
    let matches = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
        Some((start, end)) => label
            .strip_prefix(start)
            .and_then(|rest| rest.strip_suffix(end))
            .is_some_and(|rest| !rest.contains(':')),
        None => pattern == label,
    };
    pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(matches)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn login(values: &[(&str, &str)], host: &str, path: &str) -> Result<Option<HeaderValue>, Error> {
        Credentials::read(Some(&SourceData::of(values)), Scope { host, path, is_named: true })
            .map(|found| found.login)
    }

    #[test]
    fn each_layout_gives_the_same_login_and_only_for_its_host() {
        let read = |values: &[(&str, &str)]| login(values, "registry-1.docker.io", "me/web");
        for values in [
            &[("username", "\u{feff}me\r\n"), ("password", "secret\n")][..],
            &[(
                ".dockerconfigjson",
                r#"{"auths": {"https://index.docker.io/v1/": {"auth": "bWU6c2VjcmV0"}}}"#,
            )],
            &[(".dockerconfigjson", r#"{"auths": {"docker.io": {"username": "me", "password": "secret"}}}"#)],
            &[(".dockerconfigjson", r#"{"auths": {"docker.io/other": {"auth": "bWU6c2VjcmV0"}}}"#)],
        ] {
            assert_eq!(read(values).unwrap().unwrap(), "Basic bWU6c2VjcmV0");
        }
        assert_eq!(
            read(&[(".dockerconfigjson", r#"{"auths": {"other.test": {"auth": "bWU6c2VjcmV0"}}}"#)]).unwrap(),
            None
        );
        assert!(read(&[("username", "me")]).is_err());
    }

    #[test]
    fn the_longest_matching_path_wins() {
        let keys =
            ["r.test/a", "r.test/b", "https://r.test/b/c/", "*.test", "s.test", "t.example/a", "t.example/b"];
        let auths: Value = keys.iter().map(|key| (*key, json!({"auth": key}))).collect();
        let config = json!({"auths": auths}).to_string();
        for (host, path, expected) in [
            ("r.test", "b/web", Some("r.test/b")),
            ("r.test", "b/c/web", Some("https://r.test/b/c/")),
            ("r.test", "ab/web", Some("*.test")),
            ("s.test", "a", Some("s.test")),
            ("t.example", "c", None),
            ("a.r.test", "a", None),
            ("r.test:5000", "a", None),
        ] {
            let found = login(&[(".dockerconfigjson", &config)], host, path).unwrap();
            assert_eq!(found.as_ref().map(|login| &login.to_str().unwrap()[6..]), expected, "{host} {path}");
        }
        let from_an_index = Scope { host: "other.test", path: "a", is_named: false };
        assert_eq!(docker_login(&config, from_an_index).unwrap(), (None, None));
    }
}
