//! Parsers for the values of flags.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::object::ObjectId;

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|duration| !duration.is_negative());
    let sane = parsed.map(Duration::from).filter(|duration| *duration <= Duration::from_hours(24 * 365));
    sane.ok_or("expected a duration such as 30s or 1h30m")
}

pub fn time(text: &str) -> Result<Timestamp, &'static str> {
    text.parse().map_err(
        |_| "expected a time with its offset, such as 2027-01-04T08:00:00Z or 2027-01-04T09:00+01:00",
    )
}

pub fn dns_label(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_valid = ObjectId::parse("v1", "Namespace", text, text).is_ok() && text.trim_matches('-') == text;
    is_valid.then(|| text.to_owned()).ok_or("expected at most 63 lower-case letters, digits and dashes")
}

pub fn resource_name(text: &str) -> Result<String, &'static str> {
    let is_valid =
        text.len() <= 253 && text.split('.').all(|part| dns_label(part).is_ok_and(|label| label == part));
    is_valid.then(|| text.to_owned()).ok_or("expected a name of lower-case letters, digits, dashes and dots")
}

/// Also takes what `kubectl get -o name` prints.
pub fn manifest_name(text: &str) -> Result<String, &'static str> {
    resource_name(
        text.split_once('/')
            .filter(|(kind, _)| kind.to_lowercase().starts_with("managedmanifest"))
            .map_or(text, |(_, name)| name),
    )
}

pub fn label(text: &str) -> Result<(String, String), &'static str> {
    let is_plain = |part: &str| part.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let pair =
        text.split_once('=').filter(|(key, value)| !key.is_empty() && is_plain(key) && is_plain(value));
    pair.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}

pub fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
