//! Stand-ins for the clouds' token services, and a real API server that trusts them through its webhook.
//!
//! Each checks a request as its provider documents. They share no code with the operator.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::LazyLock,
    time::{Duration, Instant},
};

use aws_lc_rs::{digest, hmac, signature};
use axum::{Router, extract::Request};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::{HeaderMap, StatusCode, request::Parts};
use k8s_openapi::jiff::{Timestamp, civil::DateTime, tz::Offset};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::support::*;

pub const AKS_SERVER: &str = "6dae42f8-4368-4678-94ff-3960e28e3630";
pub const ROLE: &str = "arn:aws:iam::1:role/deployer";
/// What the operator's own identity is made of, in every cloud.
pub const OWN_PROOF: &str = "the-operators-own-proof";

pub static CLOUD: LazyLock<Cloud> = LazyLock::new(|| {
    let (port, folder, mut server) = (Port::reserve(), scratch("cloud"), Server::planned());
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind(("127.0.0.1", port.number))).unwrap();
    RUNTIME.spawn(axum::serve(listener, Router::new().fallback(serve)).into_future());
    let webhook = folder.join("webhook");
    std::fs::write(&webhook, kubeconfig(&(port.url("http") + "/review"), &json!({})).to_string()).unwrap();
    let flags = [&*format!("config-file={}", webhook.display()), "version=v1", "cache-ttl=0s"];
    server.flags = flags.map(|flag| format!("--authentication-token-webhook-{flag}")).into();
    server.start();
    server.start_controllers();
    Cloud { server, port }
});

/// A Google service account's private key, and a certificate with its public half.
pub static GOOGLE_KEY: LazyLock<String> = LazyLock::new(|| {
    openssl(&scratch("google"), "req -x509 -config /dev/null -subj /CN=a -newkey rsa:2048 -nodes -keyout -")
});

pub static LEDGER: LazyLock<Mutex<Ledger>> = LazyLock::new(Mutex::default);

pub struct Cloud {
    pub server: Server,
    pub port: Port,
}

/// Every credential belongs to a holder, so that tests do not see each other's.
#[derive(Default)]
pub struct Ledger {
    /// The holder of each token, and when it expires.
    tokens: HashMap<String, (String, Instant)>,
    revoked: HashSet<String>,
    /// The path and body of each request to the token services.
    pub requests: Vec<String>,
}

impl Ledger {
    /// Tokens of holders called `brief` run out after 15 s.
    pub fn issue(&mut self, holder: &str) -> (String, u64) {
        let (token, seconds) =
            (format!("token-{}", fastrand::u64(..)), if holder.contains("brief") { 15 } else { 3600 });
        self.tokens.insert(token.clone(), (holder.to_owned(), Instant::now() + Duration::from_secs(seconds)));
        (token, seconds)
    }

    pub fn held_by(&self, holder: &str) -> Vec<String> {
        self.tokens
            .iter()
            .filter(|(_, (token_holder, _))| token_holder == holder)
            .map(|(token, _)| token.clone())
            .collect()
    }
}

/// Revokes a holder's tokens, and waits until the API server's cache has let go of them.
pub fn revoke(holder: &str) {
    let tokens = LEDGER.lock().held_by(holder);
    assert!(!tokens.is_empty(), "{holder} has no token");
    LEDGER.lock().revoked.extend(tokens.clone());
    for token in tokens {
        let api = Api::new(&CLOUD.server.url(), &token);
        until("the token is refused", || {
            require(api.request("GET", "/api", &Value::Null).is_err(), "it works")
        });
    }
}

async fn serve(request: Request) -> (StatusCode, [(&'static str, &'static str); 1], String) {
    let (head, body) = request.into_parts();
    let body = String::from_utf8(axum::body::to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
    let path = head.uri.path();
    let answer = if path == "/review" {
        Some(review(text(&serde_json::from_str::<Value>(&body).unwrap()["spec"]["token"])))
    } else {
        LEDGER.lock().requests.push(format!("{path} {body}"));
        match (head.method.as_str(), path.split('/').nth(1).unwrap()) {
            ("POST", "sts") => sts(&head, &body),
            ("GET", "pod-identity") => pod_identity(&head),
            ("POST", "google") => google(&body),
            ("GET", "computeMetadata") => metadata(&head),
            ("POST", "entra") => entra(path, &body),
            _ => None,
        }
    };
    let refusal = json!({"error": "invalid_client", "error_description": body}).to_string();
    let code = if answer.is_some() { StatusCode::OK } else { StatusCode::BAD_REQUEST };
    (code, [("content-type", "application/json")], answer.unwrap_or(refusal))
}

fn review(token: &str) -> String {
    let mut ledger = LEDGER.lock();
    if let Some(holder) = eks_holder(token) {
        ledger.tokens.insert(token.to_owned(), (holder, Instant::now() + Duration::from_mins(15)));
    }
    let found = ledger.tokens.get(token).cloned().filter(|_| !ledger.revoked.contains(token));
    let is_valid = found.is_some_and(|(_, expires)| expires > Instant::now());
    let status =
        json!({"authenticated": is_valid, "user": {"username": "operator", "groups": ["system:masters"]}});
    json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "status": status}).to_string()
}

fn fields(form: &str) -> BTreeMap<String, String> {
    form_urlencoded::parse(form.as_bytes()).into_owned().collect()
}

fn has(fields: &BTreeMap<String, String>, expected: &[(&str, &str)]) -> bool {
    expected.iter().all(|(name, value)| fields.get(*name).is_some_and(|actual| actual == value))
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).map_or("", |value| value.to_str().unwrap())
}

fn access_token(holder: &str) -> String {
    let (token, seconds) = LEDGER.lock().issue(holder);
    json!({"access_token": token, "expires_in": seconds, "token_type": "Bearer"}).to_string()
}

/// The secret of the key `ID` is `secret-ID`. A key that ends in `-temporary` needs its session token.
fn sigv4_holder(
    credential: &str,
    time: &str,
    session: &str,
    canonical: &str,
    signature: &str,
) -> Option<String> {
    let (id, scope) = credential.split_once('/')?;
    let signed = Offset::UTC.to_timestamp(DateTime::strptime("%Y%m%dT%H%M%SZ", time).ok()?).ok()?;
    let hash = sha256(canonical);
    let mut key = format!("AWS4secret-{id}").into_bytes();
    for part in [
        &time[..8],
        "eu-west-1",
        "sts",
        "aws4_request",
        &format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{hash}"),
    ] {
        key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec();
    }
    let is_fresh = Timestamp::now().duration_since(signed).as_mins() < 15;
    (hex(&key) == signature && is_fresh && id.ends_with("-temporary") == (session == "session/+="))
        .then(|| id.to_owned())
}

fn sha256(text: &str) -> String {
    hex(digest::digest(&digest::SHA256, text.as_bytes()).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat()
}

/// The cluster is called `prod`, and is in `eu-west-1`.
fn eks_holder(token: &str) -> Option<String> {
    let url = String::from_utf8(URL_SAFE_NO_PAD.decode(token.strip_prefix("k8s-aws-v1.")?).ok()?).ok()?;
    let query = url.strip_prefix("https://sts.eu-west-1.amazonaws.com/?")?;
    let mut signed: Vec<_> = query.split('&').filter(|pair| !pair.starts_with("X-Amz-Signature=")).collect();
    signed.sort_unstable();
    let headers = "host:sts.eu-west-1.amazonaws.com\nx-k8s-aws-id:prod\n\nhost;x-k8s-aws-id";
    let (canonical, parameters) =
        (format!("GET\n/\n{}\n{headers}\n{}", signed.join("&"), sha256("")), fields(query));
    let session = parameters.get("X-Amz-Security-Token").map_or("", String::as_str);
    sigv4_holder(
        parameters.get("X-Amz-Credential")?,
        parameters.get("X-Amz-Date")?,
        session,
        &canonical,
        parameters.get("X-Amz-Signature")?,
    )
    .filter(|_| has(&parameters, &[("Action", "GetCallerIdentity"), ("Version", "2011-06-15")]))
}

fn sts(head: &Parts, body: &str) -> Option<String> {
    let form = fields(body);
    let holder = if has(&form, &[("Action", "AssumeRoleWithWebIdentity"), ("WebIdentityToken", OWN_PROOF)]) {
        "irsa".to_owned()
    } else {
        let authorization = header(&head.headers, "authorization").strip_prefix("AWS4-HMAC-SHA256 ")?;
        let parts: HashMap<_, _> =
            authorization.split(", ").filter_map(|part| part.split_once('=')).collect();
        let lines = parts["SignedHeaders"]
            .split(';')
            .map(|name| [name, ":", header(&head.headers, name), "\n"].concat());
        let canonical = format!(
            "POST\n/sts\n\n{}\n{}\n{}",
            lines.collect::<String>(),
            parts["SignedHeaders"],
            sha256(body)
        );
        let (time, session) =
            (header(&head.headers, "x-amz-date"), header(&head.headers, "x-amz-security-token"));
        sigv4_holder(parts["Credential"], time, session, &canonical, parts["Signature"]).filter(|_| {
            has(&form, &[("Action", "AssumeRole")])
                && form.get("ExternalId").is_none_or(|id| id == "external")
        })?
    };
    let keys = format!(
        "<AccessKeyId>{holder}-temporary</AccessKeyId><SecretAccessKey>secret-{holder}-temporary</SecretAccessKey>"
    );
    (has(&form, &[("RoleArn", ROLE), ("Version", "2011-06-15")]) && form.contains_key("RoleSessionName"))
        .then(|| format!("<Response><Credentials>\n{keys}\n<SessionToken>session/+=</SessionToken></Credentials></Response>"))
}

fn pod_identity(head: &Parts) -> Option<String> {
    let keys = json!({
        "AccessKeyId": "pod-temporary",
        "SecretAccessKey": "secret-pod-temporary",
        "Token": "session/+=",
    });
    (header(&head.headers, "authorization") == OWN_PROOF).then(|| keys.to_string())
}

fn has_gke_scopes(scopes: &str) -> bool {
    ["cloud-platform", "userinfo.email"]
        .iter()
        .all(|scope| scopes.contains(&format!("https://www.googleapis.com/auth/{scope}")))
}

fn google(body: &str) -> Option<String> {
    let form = fields(body);
    let (message, signature) = form.get("assertion")?.rsplit_once('.')?;
    let certificate = CertificateDer::from_pem_slice(GOOGLE_KEY.as_bytes()).unwrap();
    let (_, certificate) = x509_parser::parse_x509_certificate(&certificate).unwrap();
    let key = signature::UnparsedPublicKey::new(
        &signature::RSA_PKCS1_2048_8192_SHA256,
        &certificate.public_key().subject_public_key.data,
    );
    key.verify(message.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;

    let decode = |part| serde_json::from_slice::<Value>(&URL_SAFE_NO_PAD.decode(part).ok()?).ok();
    let (header, claims) = (decode(message.split_once('.')?.0)?, decode(message.split_once('.')?.1)?);
    let (issued, expires) = (claims["iat"].as_i64()?, claims["exp"].as_i64()?);
    let is_valid = has(&form, &[("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer")])
        && header["alg"] == "RS256"
        && claims["aud"] == "https://oauth2.googleapis.com/token"
        && has_gke_scopes(text(&claims["scope"]))
        && (issued..=expires).contains(&Timestamp::now().as_second())
        && expires - issued <= 3600;
    is_valid.then(|| access_token(text(&claims["iss"])))
}

fn metadata(head: &Parts) -> Option<String> {
    let is_valid = head.uri.path() == "/computeMetadata/v1/instance/service-accounts/default/token"
        && header(&head.headers, "metadata-flavor") == "Google"
        && has_gke_scopes(fields(head.uri.query()?).get("scopes")?);
    is_valid.then(|| access_token("metadata"))
}

/// The tenant is `tenant-1`, and the secret of the client `ID` is `secret-ID`.
fn entra(path: &str, body: &str) -> Option<String> {
    let form = fields(body);
    let client = form.get("client_id")?;
    let federated = [
        ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
        ("client_assertion", OWN_PROOF),
    ];
    let is_valid = path == "/entra/tenant-1/oauth2/v2.0/token"
        && has(&form, &[("grant_type", "client_credentials"), ("scope", &format!("{AKS_SERVER}/.default"))])
        && (has(&form, &[("client_secret", &format!("secret-{client}"))]) || has(&form, &federated));
    is_valid.then(|| access_token(client))
}
