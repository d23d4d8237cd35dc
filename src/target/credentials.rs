//! From Secrets' data to the settings of a connection.
//!
//! ```text
//! Secret ─layout─▶ Fields ─┬─ address ─▶ where to connect, and whom to trust
//!                          └─ cloud, or the token and certificate as they are ─▶ who signs in
//! ```
//!
//! Secret content is untrusted. Only the fields of [`Fields`] are taken from it, so it can never
//! make the operator run a program, read a local file or use its own credentials. No message
//! quotes a value.

pub mod address;
mod argocd;
pub mod cloud;
mod exec;
pub mod expiry;
pub mod input;
mod kubeconfig;
mod layout;
mod loose;
pub mod own;
pub mod policy;
pub mod restriction;
mod text;

use std::sync::Arc;

use http::HeaderValue;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub use self::text::document;
use self::{
    address::Address,
    cloud::Cloud,
    input::{Fields, Input},
    text::{certificates, incomplete, invalid, private_key},
};
use super::auth::shared::Grant;
use crate::{
    api::{Blocker, Key},
    text::Problem,
};

/// Everything that a connection needs. Equal settings mean that the connection can stay.
#[derive(PartialEq)]
pub struct ConnectionSettings {
    pub address: Address,
    pub login: Login,
}

impl ConnectionSettings {
    pub fn is_same_but_for_token(&self, other: &Self) -> bool {
        let (Login::Static { bearer: a, identity: ours }, Login::Static { bearer: b, identity: theirs }) =
            (&self.login, &other.login)
        else {
            return false;
        };
        self.address == other.address && ours == theirs && a.is_some() == b.is_some()
    }
}

#[derive(PartialEq)]
pub enum Login {
    /// At least one of `bearer` and `identity` is set.
    Static {
        bearer: Option<HeaderValue>,
        identity: Option<ClientCertificate>,
    },
    Cloud(Arc<Cloud>),
    /// A ServiceAccount of the cluster that the operator runs in.
    Local(Key),
    /// A ServiceAccount that another ClusterTarget shares its cluster as.
    Shared(Grant),
    /// The Secret has no credential, so only the stored token of `auth.serviceAccount` can sign in.
    Missing,
}

#[derive(PartialEq)]
pub struct ClientCertificate {
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
}

pub const NO_CREDENTIAL: &str = "no token and no client certificate";

pub fn read(input: &Input<'_>) -> Result<ConnectionSettings, Blocker> {
    read_with_location(input).map_err(Blocker::from)
}

/// Like [`read`], but an error also says which field of the ClusterTarget it refers to, if any.
pub fn read_with_location(input: &Input<'_>) -> Result<ConnectionSettings, Problem> {
    let in_secret = |blocker: Blocker| blocker.within(input.reference);
    let fields = layout::recognise(input).map_err(in_secret)?;
    let address = address::read(&fields, input).map_err(in_secret)?;
    if address.restriction.is_set()
        && input.spec.auth.as_ref().is_some_and(|auth| auth.service_account.is_some())
    {
        let message =
            "it is restricted to some namespaces, so auth.serviceAccount may not create an account with it";
        return Err(in_secret(text::not_allowed(message)).into());
    }
    let login = match (cloud::read(input, fields.stanza.as_ref(), &address)?, &fields.stanza) {
        (Some(cloud), _) => Login::Cloud(Arc::new(cloud)),
        (None, Some(stanza)) => return Err(in_secret(stanza.refusal()).into()),
        (None, None) => static_login(&fields).map_err(in_secret)?,
    };
    if login == Login::Missing && input.spec.auth.as_ref().is_none_or(|auth| auth.service_account.is_none()) {
        return Err(in_secret(incomplete(NO_CREDENTIAL)).into());
    }
    Ok(ConnectionSettings { address, login })
}

fn static_login(fields: &Fields) -> Result<Login, Blocker> {
    let identity = match (&fields.client_cert, &fields.client_key) {
        (Some(cert), Some(key)) => Some(ClientCertificate {
            chain: certificates(cert, "the client certificate")?,
            key: private_key(key)
                .ok_or_else(|| invalid("the client key is not an unencrypted PEM private key"))?,
        }),
        (Some(_), None) => return Err(incomplete("the client certificate has no private key")),
        (None, Some(_)) => return Err(incomplete("the client key has no certificate")),
        (None, None) => None,
    };
    let token = fields.token.as_ref().or(fields.password.as_ref().filter(|_| identity.is_none()));
    let unusable = || invalid("the token holds white space or characters that are not ASCII");
    let bearer = token.map(|token| bearer(token.expose()).ok_or_else(unusable)).transpose()?;
    Ok(if bearer.is_none() && identity.is_none() {
        Login::Missing
    } else {
        Login::Static { bearer, identity }
    })
}

/// The `Authorization` header for a token, marked sensitive.
pub fn bearer(token: &str) -> Option<HeaderValue> {
    let is_plain = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    let mut header = HeaderValue::from_str(&format!("Bearer {token}")).ok().filter(|_| is_plain)?;
    header.set_sensitive(true);
    Some(header)
}

/// The inverse of [`bearer`].
pub fn token_in(header: &HeaderValue) -> &str {
    header.to_str().unwrap_or_default().trim_start_matches("Bearer ")
}

/// The claims of a JWT, unverified.
pub fn claims(token: &str) -> Option<serde_json::Value> {
    serde_json::from_slice(&text::unbase64(token.split('.').nth(1)?)?).ok()
}

#[cfg(test)]
mod tests;
