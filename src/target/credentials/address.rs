//! A cluster's address, and how its TLS certificate is verified.

use http::Uri;
use percent_encoding::percent_decode_str;
use rustls::pki_types::{CertificateDer, ServerName};

use super::{
    input::{Fields, Input},
    policy::Caller,
    restriction::Restriction,
    text::{certificates, incomplete, invalid, not_allowed},
};
use crate::{api::Blocker, text::SecretText};

#[derive(Clone, PartialEq)]
pub struct Address {
    /// An `https` URL without a trailing slash.
    pub server: String,
    pub server_name: Option<ServerName<'static>>,
    pub trust: Trust,
    pub proxy: Option<Proxy>,
    pub restriction: Restriction,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Trust {
    SystemRoots,
    Authorities(Vec<CertificateDer<'static>>),
    Anybody,
}

#[derive(Clone, PartialEq)]
pub struct Proxy {
    /// It always has the scheme `http` or `https`, and a port.
    pub uri: Uri,
    pub is_socks: bool,
    /// `USER:PASSWORD`.
    pub login: Option<SecretText>,
}

pub fn read(fields: &Fields, input: &Input<'_>) -> Result<Address, Blocker> {
    let overridden = |by_spec: &Option<String>, in_secret: &Option<SecretText>| {
        by_spec.as_deref().and_then(SecretText::new).or(in_secret.clone())
    };
    let server = overridden(&input.spec.server, &fields.server);
    let server = server.ok_or_else(|| incomplete("no server address; set spec.server to supply one"))?;
    let server_name = overridden(&input.spec.tls_server_name, &fields.server_name).map(|name| {
        ServerName::try_from(name.expose().to_owned())
            .map_err(|_| invalid("the TLS server name is not a valid host name"))
    });
    let trust = if fields.insecure {
        if !input.policy.allow_insecure_tls {
            return Err(not_allowed(match input.policy.caller {
                Caller::Operator => "skipping TLS verification needs the operator flag --allow-insecure-tls",
                Caller::Diff => "skipping TLS verification needs --allow-insecure-tls",
            }));
        }
        Trust::Anybody
    } else if let Some(ca) = &fields.ca {
        Trust::Authorities(certificates(ca, "the CA")?)
    } else {
        Trust::SystemRoots
    };
    let proxy = fields.proxy.as_ref().map(|url| {
        proxy(url.expose()).ok_or_else(|| invalid("the proxy is not an http, https or socks5 URL"))
    });
    Ok(Address {
        server: server_url(server.expose())?,
        server_name: server_name.transpose()?,
        trust,
        proxy: proxy.transpose()?,
        restriction: fields.restriction.clone(),
    })
}

pub(super) fn server_url(text: &str) -> Result<String, Blocker> {
    let url = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let uri: Uri = url.parse().map_err(|_| invalid("the server address is not a valid URL"))?;
    if uri.scheme_str() != Some("https") {
        return Err(not_allowed("the server address must use https"));
    }
    // The address is shown in the status, so it must hold nothing secret.
    if url.contains(['@', '?', '#']) {
        return Err(not_allowed("the server address must not contain a user name, password or query"));
    }
    if uri.host().unwrap_or_default().is_empty() {
        return Err(incomplete("the server address has no host"));
    }
    if has_broken_port(&uri) {
        return Err(invalid("the server address has an invalid port"));
    }
    Ok(url.trim_end_matches('/').to_owned())
}

/// A port that does not parse must be refused, because the client would silently use the default one.
fn has_broken_port(uri: &Uri) -> bool {
    uri.authority()
        .is_some_and(|authority| authority.as_str() != authority.host() && authority.port().is_none())
}

pub fn proxy(url: &str) -> Option<Proxy> {
    let (scheme, rest) = url.split_once("://")?;
    let (login, host_and_port) = rest.rsplit_once('@').unwrap_or(("", rest));
    let (uri_scheme, default_port) = match scheme {
        "http" => ("http", 80),
        "https" => ("https", 443),
        "socks5" | "socks5h" => ("http", 1080),
        _ => return None,
    };
    let uri = format!("{uri_scheme}://{host_and_port}").parse().ok().filter(|uri| !has_broken_port(uri))?;
    let host = uri.host().filter(|host| !host.is_empty())?;
    Some(Proxy {
        uri: format!("{uri_scheme}://{host}:{}", uri.port_u16().unwrap_or(default_port)).parse().ok()?,
        is_socks: scheme.starts_with("socks"),
        login: SecretText::new(&percent_decode_str(login).decode_utf8_lossy()),
    })
}
