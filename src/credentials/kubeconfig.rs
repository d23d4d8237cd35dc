//! The kubeconfig layout.

use secrecy::SecretString;
use serde_json::Value;

use super::{Fields, incomplete, invalid, not_allowed};
use crate::{
    api::{Blocker, condition::some_of, target::ClusterTargetSpec},
    manifest::{source::SourceData, text},
    object::live::items,
};

/// Four times what a Secret holds.
const MAX_BYTES: usize = 4 << 20;

/// Fields that would act on the operator's own machine or change who signs in, and what they do.
const REFUSED: [(&str, &str); 11] = [
    ("exec", "runs a program"),
    ("auth-provider", "runs a plugin"),
    ("tokenFile", "reads a local file"),
    ("client-certificate", "reads a local file"),
    ("client-key", "reads a local file"),
    ("certificate-authority", "reads a local file"),
    ("proxy-url", "goes through a proxy"),
    ("as", "impersonates"),
    ("as-uid", "impersonates"),
    ("as-groups", "impersonates"),
    ("as-user-extra", "impersonates"),
];

pub fn fields(spec: &ClusterTargetSpec, secret: &SourceData) -> Result<Fields, Blocker> {
    let config = find(spec.secret_ref.key.as_deref(), secret)?;
    let context = context(&config, spec.context.as_deref())?;
    let part = |list, kind| {
        let found = items(&config[list]).iter().find(|entry| entry["name"] == context[kind]);
        found
            .map(|entry| &entry[kind])
            .ok_or_else(|| incomplete(format!("the kubeconfig lacks its context's {kind}")))
    };
    let (cluster, user) = (part("clusters", "cluster")?, part("users", "user")?);

    for (field, effect) in REFUSED {
        if is_set(&user[field]) || is_set(&cluster[field]) {
            return Err(not_allowed(format!(
                "the kubeconfig's {field} {effect}, which whenready never does; embed a token or a client certificate"
            )));
        }
    }
    Ok(Fields {
        server: string(&cluster["server"]),
        server_name: string(&cluster["tls-server-name"]),
        insecure: cluster["insecure-skip-tls-verify"] == true,
        ca: string(&cluster["certificate-authority-data"]),
        token: string(&user["token"]),
        client_cert: string(&user["client-certificate-data"]),
        client_key: string(&user["client-key-data"]),
    })
}

fn find(key: Option<&str>, secret: &SourceData) -> Result<Value, Blocker> {
    if key.is_some_and(|key| secret.get(key).is_none()) {
        return Err(incomplete(format!("no key {} yet", key.unwrap_or_default())));
    }
    let (mut found, refused): (Vec<_>, Vec<_>) = secret
        .iter()
        .filter(|(own, bytes)| key.is_none_or(|key| key == *own) && !bytes.trim_ascii().is_empty())
        .map(|(key, bytes)| (key, parse(bytes)))
        .partition(|(_, config)| config.is_ok());
    if found.len() > 1 {
        let keys = some_of(found.iter().map(|(key, _)| key));
        return Err(invalid(format!(
            "the keys {keys} each hold a kubeconfig; choose one with secretRef.key"
        )));
    }
    match found.pop() {
        Some((_, config)) => config.map_err(invalid),
        None if refused.is_empty() => Err(incomplete("no credentials yet")),
        None => Err(invalid(some_of(
            refused.into_iter().filter_map(|(key, config)| Some(format!("key {key}: {}", config.err()?))),
        ))),
    }
}

fn parse(bytes: &[u8]) -> Result<Value, String> {
    let text = text::decode(bytes, MAX_BYTES).map_err(|error| error.to_string())?;
    let document = text::documents(&text, MAX_BYTES).next().transpose();
    let document = document.map_err(|error| format!("line {}: {error}", error.line))?;
    let config: Option<Value> = document.and_then(|document| serde_json::from_str(&document.json).ok());
    config.filter(|config| config.get("clusters").is_some()).ok_or_else(|| "not a kubeconfig".to_owned())
}

fn context<'a>(config: &'a Value, chosen: Option<&str>) -> Result<&'a Value, Blocker> {
    let contexts = items(&config["contexts"]);
    let current = scalar(&config["current-context"]);
    let found = match (chosen.or(current.as_deref()), contexts) {
        (_, []) => return Err(incomplete("the kubeconfig has no context")),
        (None, [only]) => Some(only),
        (None, _) => None,
        (name, _) => contexts.iter().find(|entry| scalar(&entry["name"]).as_deref() == name),
    };
    found.map(|entry| &entry["context"]).ok_or_else(|| {
        let names = some_of(contexts.iter().filter_map(|entry| scalar(&entry["name"])));
        invalid(format!("set spec.context to one of the kubeconfig's contexts: {names}"))
    })
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Object(map) => !map.is_empty(),
        Value::Array(list) => !list.is_empty(),
        _ => scalar(value).is_some(),
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn string(value: &Value) -> Option<SecretString> {
    scalar(value).map(SecretString::from)
}
