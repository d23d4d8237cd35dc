//! GKE tokens: Google OAuth access tokens.

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::Request;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::service::{Environment, Minted, access_token, form, post_form};
use crate::{
    api::{Blocker, Reason},
    target::credentials::cloud::GcpKey,
    text::SecretText,
};

const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
/// The second scope makes RBAC see the account's email address rather than its numeric ID.
const SCOPES: [&str; 2] =
    ["https://www.googleapis.com/auth/cloud-platform", "https://www.googleapis.com/auth/userinfo.email"];

pub async fn mint(key: Option<&GcpKey>, environment: &Environment) -> Result<Minted, Blocker> {
    let Some(key) = key else {
        let host =
            environment.get("GCE_METADATA_HOST").map_or("metadata.google.internal", SecretText::expose);
        let query = form([("scopes", &*SCOPES.join(","))]);
        let request = Request::get(format!(
            "http://{host}/computeMetadata/v1/instance/service-accounts/default/token?{query}"
        ));
        return access_token(
            "Google's metadata server",
            request.header("Metadata-Flavor", "Google"),
            String::new(),
        )
        .await;
    };
    let unusable =
        || Blocker::new(Reason::CredentialsInvalid, "the JSON key's private_key is not a usable RSA key");
    let assertion = assertion(key, Timestamp::now()).ok_or_else(unusable)?;
    let body =
        form([("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &assertion)]);
    access_token("Google's token service", post_form(environment.endpoint("GCP_TOKEN_URL", TOKEN_URL)?), body)
        .await
}

fn assertion(key: &GcpKey, now: Timestamp) -> Option<String> {
    let mut header = json!({"alg": "RS256", "typ": "JWT"});
    if let Some(id) = &key.id {
        header["kid"] = json!(id.expose());
    }
    let now = now.as_second();
    let claims = json!({
        "iss": key.email.expose(),
        "scope": SCOPES.join(" "),
        "aud": TOKEN_URL,
        "iat": now,
        "exp": now + 3600,
    });
    let message = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");

    let der = key.key.secret_der();
    let pair = RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der)).ok()?;
    let mut signature = vec![0; pair.public_modulus_len()];
    pair.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message.as_bytes(), &mut signature).ok()?;
    Some(format!("{message}.{}", URL_SAFE_NO_PAD.encode(signature)))
}
