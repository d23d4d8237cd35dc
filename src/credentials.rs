//! From a Secret's data to the settings of a connection.
//!
//! Secret content is untrusted. Only the fields of [`Fields`] are taken from it, so it can never
//! make the operator run a program, read a local file or use its own credentials. No message
//! quotes a value.

mod kubeconfig;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderValue, Uri};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject};
use secrecy::{ExposeSecret, SecretString};

use crate::{
    api::{Blocker, Reason, target::ClusterTargetSpec},
    manifest::source::SourceData,
};

/// Everything that a connection needs. Equal settings mean that the connection can stay.
#[derive(PartialEq)]
pub struct Settings {
    /// An `https` URL without a trailing slash.
    pub server: String,
    pub server_name: Option<ServerName<'static>>,
    pub trust: Trust,
    /// The `Authorization` header, marked sensitive. This or `identity` is always there.
    pub bearer: Option<HeaderValue>,
    pub identity: Option<Identity>,
}

#[derive(Debug, PartialEq)]
pub enum Trust {
    SystemRoots,
    Authorities(Vec<CertificateDer<'static>>),
    Anybody,
}

#[derive(PartialEq)]
pub struct Identity {
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
}

/// What the operator's flags allow.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub allow_insecure_tls: bool,
}

/// The allowed fields, as a layout spells them. Empty values are absent.
#[derive(Default)]
struct Fields {
    server: Option<SecretString>,
    server_name: Option<SecretString>,
    insecure: bool,
    ca: Option<SecretString>,
    token: Option<SecretString>,
    client_cert: Option<SecretString>,
    client_key: Option<SecretString>,
}

pub fn read(spec: &ClusterTargetSpec, secret: &SourceData, policy: &Policy) -> Result<Settings, Blocker> {
    kubeconfig::fields(spec, secret)
        .and_then(|fields| settings(&fields, spec, policy))
        .map_err(|blocker| blocker.within(format_args!("Secret {}", spec.secret_ref.name)))
}

fn settings(fields: &Fields, spec: &ClusterTargetSpec, policy: &Policy) -> Result<Settings, Blocker> {
    let server = overridden(spec.server.as_deref(), fields.server.as_ref());
    let server =
        server_url(server.ok_or_else(|| incomplete("no server address; set spec.server to supply one"))?)?;
    let server_name = overridden(spec.tls_server_name.as_deref(), fields.server_name.as_ref())
        .map(|name| {
            ServerName::try_from(name.to_owned()).map_err(|_| invalid("the TLS server name is no host name"))
        })
        .transpose()?;

    let trust = match &fields.ca {
        _ if fields.insecure && policy.allow_insecure_tls => Trust::Anybody,
        _ if fields.insecure => {
            return Err(not_allowed(
                "skipping TLS verification needs the operator flag --allow-insecure-tls",
            ));
        }
        Some(ca) => Trust::Authorities(certificates(ca, "the CA")?),
        None => Trust::SystemRoots,
    };
    let identity = match (&fields.client_cert, &fields.client_key) {
        (Some(cert), Some(key)) => Some(Identity {
            chain: certificates(cert, "the client certificate")?,
            key: PrivateKeyDer::from_pem_slice(&pem(key))
                .map_err(|_| invalid("the client key is no unencrypted PEM private key"))?,
        }),
        (Some(_), None) => return Err(incomplete("a client certificate without its key")),
        (None, Some(_)) => return Err(incomplete("a client key without its certificate")),
        (None, None) => None,
    };
    let bearer = fields.token.as_ref().map(bearer).transpose()?;
    if bearer.is_none() && identity.is_none() {
        return Err(incomplete("no token and no client certificate"));
    }
    Ok(Settings { server, server_name, trust, bearer, identity })
}

fn overridden<'a>(by_spec: Option<&'a str>, in_secret: Option<&'a SecretString>) -> Option<&'a str> {
    by_spec.map(str::trim).filter(|text| !text.is_empty()).or(in_secret.map(ExposeSecret::expose_secret))
}

fn server_url(text: &str) -> Result<String, Blocker> {
    let url = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let uri: Uri = url.parse().map_err(|_| invalid("the server address is no URL"))?;
    if uri.scheme_str() != Some("https") {
        return Err(not_allowed("the server address must use https"));
    }
    // The address is shown in the status, so it must hold nothing secret.
    if url.contains(['@', '?', '#']) {
        return Err(not_allowed("the server address must hold no user name, password or query"));
    }
    let host = uri.host().unwrap_or_default();
    if host.is_empty() {
        return Err(incomplete("the server address has no host"));
    }
    // A port that does not parse would silently become 443.
    if uri.authority().is_some_and(|authority| authority.as_str() != host && authority.port().is_none()) {
        return Err(invalid("the server address has an invalid port"));
    }
    Ok(url.trim_end_matches('/').to_owned())
}

fn bearer(token: &SecretString) -> Result<HeaderValue, Blocker> {
    let token = token.expose_secret();
    let header = HeaderValue::from_str(&format!("Bearer {token}")).ok();
    let header = header.filter(|_| token.bytes().all(|byte| byte.is_ascii_graphic()));
    let mut header =
        header.ok_or_else(|| invalid("the token holds white space or characters that are not ASCII"))?;
    header.set_sensitive(true);
    Ok(header)
}

/// PEM, or base64 of PEM, line-wrapped or not.
fn pem(text: &SecretString) -> Vec<u8> {
    let text = text.expose_secret();
    STANDARD.decode(text.split_whitespace().collect::<String>()).unwrap_or_else(|_| text.into())
}

fn certificates(text: &SecretString, what: &str) -> Result<Vec<CertificateDer<'static>>, Blocker> {
    let chain = CertificateDer::pem_slice_iter(&pem(text)).collect::<Result<Vec<_>, _>>();
    chain
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| invalid(format!("{what} is no PEM certificate")))
}

fn incomplete(message: impl Into<String>) -> Blocker {
    Blocker::new(Reason::CredentialsIncomplete, message)
}

fn invalid(message: impl Into<String>) -> Blocker {
    Blocker::new(Reason::CredentialsInvalid, message)
}

fn not_allowed(message: impl Into<String>) -> Blocker {
    Blocker::new(Reason::CredentialsNotAllowed, message)
}

#[cfg(test)]
mod tests;
