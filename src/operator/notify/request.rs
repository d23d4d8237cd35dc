//! One message as an HTTP request, in the format of Standard Webhooks or of Slack.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderName, header::CONTENT_TYPE};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    api::{Key, Notification, NotificationType, condition::shorten},
    object::Digest,
    source::{Fetcher, SourceData, error::Error},
};

pub struct About {
    pub kind: &'static str,
    pub key: Key,
    pub uid: String,
}

/// The URL of a webhook is its password, so the cause never has a part of it.
pub struct Failure {
    pub cause: String,
    /// What the receiver has asked for.
    pub pause: Duration,
}

impl<T: Into<String>> From<T> for Failure {
    fn from(cause: T) -> Self {
        Self { cause: cause.into(), pause: Duration::ZERO }
    }
}

pub struct Request<'a> {
    url: &'a str,
    authorities: Option<&'a [u8]>,
    headers: Vec<(HeaderName, String)>,
    body: String,
}

impl<'a> Request<'a> {
    pub fn new(
        secret: &'a SourceData,
        about: &About,
        message: &Notification,
        now: Timestamp,
    ) -> Result<Self, Failure> {
        let text = |key| {
            let text = secret.get(key).map(str::from_utf8).transpose();
            text.map(|text| text.map(str::trim)).map_err(|_| Failure::from(format!("its {key} is not UTF-8")))
        };
        let body = match text("format")? {
            None | Some("json") => as_json(about, message),
            Some("slack") => as_slack(about, message),
            Some(_) => return Err("its format must be json or slack".into()),
        };
        let body = body.to_string();
        // It stays the same when a message is sent again.
        let id = format!("msg_{}", Digest::of([&about.uid, &as_json(about, message).to_string()]));
        let timestamp = now.as_second().to_string();
        let signature =
            text("signingKey")?.map(|key| sign(key, &format!("{id}.{timestamp}.{body}"))).transpose()?;
        let mut headers = vec![
            (CONTENT_TYPE, "application/json".to_owned()),
            (HeaderName::from_static("webhook-id"), id),
            (HeaderName::from_static("webhook-timestamp"), timestamp),
        ];
        headers.extend(signature.map(|signature| (HeaderName::from_static("webhook-signature"), signature)));
        Ok(Self {
            url: text("url")?.ok_or("it has no key url")?,
            authorities: secret.get("ca.crt"),
            headers,
            body,
        })
    }

    pub async fn send(self, fetcher: &Fetcher) -> Result<(), Failure> {
        let headers: Vec<_> =
            self.headers.iter().map(|(name, value)| (name.clone(), value.as_str())).collect();
        match fetcher.post(self.url, self.authorities, &headers, self.body.into_bytes()).await {
            Ok(status) if status.is_success() => Ok(()),
            Ok(status) => Err(format!("the receiver answers HTTP {status}").into()),
            Err(Error::Throttled(_, pause)) => {
                Err(Failure { pause, .."the receiver asks for a pause".into() })
            }
            Err(Error::Address(error)) => Err(format!("its url {}", error.without_address()).into()),
            Err(Error::Credentials(problem)) => Err(format!("it {problem}").into()),
            Err(Error::Timeout(_)) => Err("the receiver does not answer in time".into()),
            Err(Error::Unreachable(_, cause)) if cause.contains("certificate") => {
                Err("the receiver's certificate is not trusted".into())
            }
            Err(_) => Err("the receiver cannot be reached".into()),
        }
    }
}

fn sign(key: &str, content: &str) -> Result<String, Failure> {
    let key = STANDARD.decode(key.strip_prefix("whsec_").unwrap_or(key)).ok().filter(|key| !key.is_empty());
    let key = key.ok_or("its signingKey must be base64, which may follow whsec_")?;
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), content.as_bytes());
    Ok(format!("v1,{}", STANDARD.encode(tag)))
}

fn as_json(About { kind, key, .. }: &About, message: &Notification) -> Value {
    let data = json!({
        "kind": kind,
        "namespace": key.namespace,
        "name": key.name,
        "reason": message.reason,
        "message": message.message,
    });
    json!({"type": message.kind, "timestamp": message.time.0.to_string(), "data": data})
}

/// Slack finds links and mentions between `<` and `>`, whatever `mrkdwn` says.
fn as_slack(
    About { kind, key, .. }: &About,
    Notification { kind: event, reason, message, .. }: &Notification,
) -> Value {
    let what = match event {
        NotificationType::FaultStarted => "has a fault",
        NotificationType::FaultEnded => "has recovered",
        NotificationType::ApprovalNeeded => "needs an approval",
        NotificationType::RolloutEnded => "has ended a rollout",
    };
    let text = format!("{kind} {key} {what}. {reason}: {message}");
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let block = json!({"type": "section", "text": {"type": "plain_text", "text": shorten(&text, 3000), "emoji": false}});
    json!({"text": text, "blocks": [block], "mrkdwn": false, "unfurl_links": false, "unfurl_media": false})
}
