//! Telling which layout a Secret has. What is ambiguous is refused, never guessed.

use serde_json::Value;

use super::{
    argocd,
    input::{Fields, Input},
    kubeconfig, loose,
    text::{self, incomplete, invalid},
};
use crate::{
    api::{Blocker, LooseKeys, some_of},
    text::SecretText,
};

/// These keys must hold a kubeconfig. A broken one is an error, even if other keys hold credentials.
const KUBECONFIG_KEYS: [&str; 8] = [
    "value",
    "value.yaml",
    "kubeconfig",
    "config",
    "admin.conf",
    "config_file",
    "raw_config",
    "kube_config_raw",
];

/// Kubeconfigs for the same cluster that Cluster API on EKS, and Kamaji, put beside their main one.
const COMPANIONS: [(&str, &[&str]); 2] =
    [("value", &["relative"]), ("admin.conf", &["admin.svc", "super-admin.conf", "super-admin.svc"])];

pub fn recognise(&Input { spec, reference, secret, .. }: &Input<'_>) -> Result<Fields, Blocker> {
    if let Some(keys) = &reference.keys {
        return loose::fields(secret, keys);
    }
    let chosen = reference.key.as_deref();
    let documents: Vec<_> = secret
        .iter()
        .filter(|(key, bytes)| {
            chosen.is_none_or(|chosen| chosen == *key) && SecretText::of_bytes(bytes).is_some()
        })
        .map(|(key, bytes)| (key, text::document(bytes)))
        .collect();
    let is_candidate = |key: &str, config: &Value| {
        config.get("clusters").is_some() || argocd::is_config(key, config, secret)
    };
    let candidates = documents.iter().filter_map(|(key, parsed)| Some((*key, parsed.as_ref().ok()?)));
    let all: Vec<_> = candidates.filter(|(key, config)| is_candidate(key, config)).collect();
    let is_companion = |key| {
        COMPANIONS
            .iter()
            .any(|(main, others)| others.contains(&key) && all.iter().any(|candidate| candidate.0 == *main))
    };
    let candidates: Vec<_> = all.iter().filter(|(key, _)| !is_companion(*key)).collect();

    if let Some((_, config)) = candidates.first() {
        if candidates.iter().any(|(_, other)| other != config) {
            let keys = some_of(candidates.iter().map(|(key, _)| key));
            return Err(invalid(format!(
                "the keys {keys} each hold a kubeconfig; choose one with secretRef.key"
            )));
        }
        return match config.get("clusters") {
            Some(_) => kubeconfig::fields(config, spec.context.as_deref(), secret),
            None => argocd::fields(config, secret),
        };
    }
    let must_be_kubeconfig = |key: &str| chosen.is_some() || KUBECONFIG_KEYS.contains(&key);
    if let Some((key, parsed)) = documents.iter().find(|(key, _)| must_be_kubeconfig(key)) {
        return Err(invalid(format!(
            "key {key}: {}",
            parsed.as_ref().err().map_or("not a kubeconfig", String::as_str)
        )));
    }
    if documents.is_empty() {
        return Err(incomplete(
            chosen.map_or_else(|| "no credentials yet".to_owned(), |key| format!("no key {key} yet")),
        ));
    }
    if spec.server.is_none() && !documents.iter().any(|(key, _)| loose::is_known(key)) {
        let problem = |(key, parsed): &(&str, Result<Value, String>)| match parsed {
            Ok(_) => (*key).to_owned(),
            Err(problem) => format!("{key} ({problem})"),
        };
        let keys = some_of(documents.iter().map(problem));
        return Err(invalid(format!(
            "found no kubeconfig and no recognized credentials among the keys {keys}; set secretRef.keys"
        )));
    }
    loose::fields(secret, &LooseKeys::default())
}
