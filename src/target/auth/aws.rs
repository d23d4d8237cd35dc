//! EKS tokens: a presigned request to STS, which the cluster makes to learn who we are.
//!
//! Signing is done here. AWS's own crate would bring a second cryptography library for these few lines.

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::{Request, header};
use k8s_openapi::jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::service::{Environment, Minted, element, exchange, form, malformed, no_identity, post_form};
use crate::{
    api::Blocker,
    object::{hex, sha256_hex},
    target::credentials::{
        cloud::{AwsKeys, AwsSettings},
        expiry::{AWS_TIME_FORMAT, EKS_LIFETIME, EKS_PREFIX},
    },
    text::SecretText,
};

const STS: &str = "AWS STS";
const STS_VERSION: (&str, &str) = ("Version", "2011-06-15");
const SESSION: (&str, &str) = ("RoleSessionName", "whenready");
const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub async fn mint(aws: &AwsSettings, environment: &Environment) -> Result<Minted, Blocker> {
    let mut keys = match &aws.keys {
        Some(keys) => keys.clone(),
        None => operator_keys(&aws.region, environment).await?,
    };
    if let Some(role) = &aws.role {
        keys = assume_role(role, aws, &keys, environment).await?;
    }
    let token =
        Signer { keys: &keys, region: &aws.region, now: Timestamp::now() }.eks_token(aws.cluster.expose());
    Ok(Minted {
        token: SecretText::new(&token).ok_or_else(|| malformed(STS))?,
        lifetime: EKS_LIFETIME.unsigned_abs(),
    })
}

/// Looks for the operator's keys in the same order as AWS's tools. It skips the instance metadata
/// service, because that gives the node's identity.
async fn operator_keys(region: &str, environment: &Environment) -> Result<AwsKeys, Blocker> {
    let variable = |name| environment.get(name).cloned();
    if let (Some(id), Some(secret)) = (variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY")) {
        return Ok(AwsKeys { id, secret, session: variable("AWS_SESSION_TOKEN") });
    }
    if let (Some(role), Some(token)) =
        (variable("AWS_ROLE_ARN"), environment.file("AWS_WEB_IDENTITY_TOKEN_FILE")?)
    {
        let action = ("Action", "AssumeRoleWithWebIdentity");
        let body = form([
            action,
            STS_VERSION,
            SESSION,
            ("RoleArn", role.expose()),
            ("WebIdentityToken", token.expose()),
        ]);
        return keys_in_xml(&exchange(STS, post_form(sts_endpoint(region, environment)?), body).await?);
    }
    let agent = variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")
        .ok_or_else(|| no_identity("set up IRSA or EKS Pod Identity"))?;
    let mut request = Request::get(agent.expose());
    if let Some(token) = environment
        .file("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")?
        .or(variable("AWS_CONTAINER_AUTHORIZATION_TOKEN"))
    {
        request = request.header(header::AUTHORIZATION, token.expose());
    }
    let service = "the EKS Pod Identity agent";
    let answer: Value =
        serde_json::from_str(exchange(service, request, String::new()).await?.expose()).unwrap_or_default();
    keys_from(|name| SecretText::of_json(&answer[name]), "Token").ok_or_else(|| malformed(service))
}

async fn assume_role(
    role: &SecretText,
    aws: &AwsSettings,
    keys: &AwsKeys,
    environment: &Environment,
) -> Result<AwsKeys, Blocker> {
    let external_id = aws.external_id.as_ref().map(|id| ("ExternalId", id.expose()));
    let body = form(
        [("Action", "AssumeRole"), STS_VERSION, SESSION, ("RoleArn", role.expose())]
            .into_iter()
            .chain(external_id),
    );
    let uri = sts_endpoint(&aws.region, environment)?;
    let signer = Signer { keys, region: &aws.region, now: Timestamp::now() };
    let time = signer.time();
    let mut headers =
        vec![("host", uri.authority().map_or("", |authority| authority.as_str())), ("x-amz-date", &time)];
    headers.extend(keys.session.as_ref().map(|token| ("x-amz-security-token", token.expose())));
    let signature = signer.sign("POST", uri.path(), "", &headers, &body);
    let authorization = format!(
        "{ALGORITHM} Credential={}, SignedHeaders={}, Signature={signature}",
        signer.credential(),
        names(&headers)
    );
    let request =
        headers.iter().fold(post_form(&uri), |request, (name, value)| request.header(*name, *value));
    keys_in_xml(&exchange(STS, request.header(header::AUTHORIZATION, authorization), body).await?)
}

fn sts_host(region: &str) -> String {
    let domain = match region.split('-').next() {
        Some("cn") => "com.cn",
        Some("eusc") => "eu",
        _ => "com",
    };
    format!("sts.{region}.amazonaws.{domain}")
}

fn sts_endpoint(region: &str, environment: &Environment) -> Result<http::Uri, Blocker> {
    let variable =
        ["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"].into_iter().find(|name| environment.get(name).is_some());
    environment.endpoint(variable.unwrap_or_default(), &format!("https://{}/", sts_host(region)))
}

fn keys_in_xml(answer: &SecretText) -> Result<AwsKeys, Blocker> {
    keys_from(|name| SecretText::new(element(answer.expose(), name)?), "SessionToken")
        .ok_or_else(|| malformed(STS))
}

fn keys_from(field: impl Fn(&str) -> Option<SecretText>, session: &str) -> Option<AwsKeys> {
    Some(AwsKeys { id: field("AccessKeyId")?, secret: field("SecretAccessKey")?, session: field(session) })
}

/// Signature Version 4, for STS.
struct Signer<'a> {
    keys: &'a AwsKeys,
    region: &'a str,
    now: Timestamp,
}

impl Signer<'_> {
    fn time(&self) -> String {
        self.now.strftime(AWS_TIME_FORMAT).to_string()
    }

    fn scope(&self) -> String {
        format!("{}/{}/sts/aws4_request", self.now.strftime("%Y%m%d"), self.region)
    }

    fn credential(&self) -> String {
        format!("{}/{}", self.keys.id.expose(), self.scope())
    }

    /// The caller must pass the query and the headers in sorted order.
    fn sign(&self, method: &str, path: &str, query: &str, headers: &[(&str, &str)], body: &str) -> String {
        let hash = |text: &str| sha256_hex([text.as_bytes()]);
        let lines: String = headers.iter().map(|(name, value)| [name, ":", value, "\n"].concat()).collect();
        let request = [method, path, query, &lines, &names(headers), &hash(body)].join("\n");
        let scope = self.scope();
        let secret = format!("AWS4{}", self.keys.secret.expose());
        let message = [ALGORITHM, &self.time(), &scope, &hash(&request)].join("\n");
        let step = |key: Vec<u8>, text: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
        };
        hex(&scope.split('/').chain([&*message]).fold(secret.into_bytes(), step))
    }

    fn eks_token(&self, cluster: &str) -> String {
        let host = sts_host(self.region);
        let credential = self.credential();
        let time = self.time();
        let headers = [("host", &*host), ("x-k8s-aws-id", cluster)];
        let signed = names(&headers);
        let fields = [
            ("Action", "GetCallerIdentity"),
            STS_VERSION,
            ("X-Amz-Algorithm", ALGORITHM),
            ("X-Amz-Credential", &credential),
            ("X-Amz-Date", &time),
            ("X-Amz-Expires", "60"),
            ("X-Amz-SignedHeaders", &signed),
        ];
        let fields = fields
            .into_iter()
            .chain(self.keys.session.as_ref().map(|token| ("X-Amz-Security-Token", token.expose())));
        let mut pairs: Vec<_> =
            fields.map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, ESCAPED))).collect();
        let query = pairs.join("&");
        pairs.sort();
        let signature = self.sign("GET", "/", &pairs.join("&"), &headers, "");
        format!(
            "{EKS_PREFIX}{}",
            URL_SAFE_NO_PAD.encode(format!("https://{host}/?{query}&X-Amz-Signature={signature}"))
        )
    }
}

fn names(headers: &[(&str, &str)]) -> String {
    headers.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `aws eks get-token --cluster-name prod --region eu-west-1` printed for these made-up keys.
    #[test]
    fn a_token_is_the_one_that_the_aws_command_makes() {
        let hidden = |text| SecretText::new(text).unwrap();
        let keys = AwsKeys {
            id: hidden("AKIDMADEUP"),
            secret: hidden("made/up+secret"),
            session: Some(hidden("made up/session+=")),
        };
        let token = Signer { keys: &keys, region: "eu-west-1", now: "2026-12-25T14:21:40Z".parse().unwrap() }
            .eks_token("prod");
        let url = "https://sts.eu-west-1.amazonaws.com/\
            ?Action=GetCallerIdentity&Version=2011-06-15&X-Amz-Algorithm=AWS4-HMAC-SHA256\
            &X-Amz-Credential=AKIDMADEUP%2F20261225%2Feu-west-1%2Fsts%2Faws4_request&X-Amz-Date=20261225T142140Z\
            &X-Amz-Expires=60&X-Amz-SignedHeaders=host%3Bx-k8s-aws-id&X-Amz-Security-Token=made%20up%2Fsession%2B%3D\
            &X-Amz-Signature=2e761f6bfa271d51f072bb6e3b473388f8544756ac473c82c2e32907e9011059";
        assert_eq!(token, format!("k8s-aws-v1.{}", URL_SAFE_NO_PAD.encode(url)));
    }
}
