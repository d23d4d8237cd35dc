//! From one parsed object to what is applied.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value};

use crate::{
    api::{AdoptionPolicy, LAST_APPLIED_ANNOTATION, ManagedManifestSpec},
    object::{
        Content, DELETION_POLICY_ANNOTATION, Desired, Digest, DigestKey, InvalidId, MANAGED_LABEL,
        MODE_ANNOTATION, Mode, ObjectId, RECREATE_ANNOTATION, SUBSTITUTE_ANNOTATION, SUSPEND_ANNOTATION,
        Stage, has_keep_policy, items,
    },
    text::{Location, MAX_DEPTH, TOO_DEEP},
};

const SERVER_SET: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the object has no {0}")]
    Missing(&'static str),
    #[error("{0} must be a string; put it in quotes")]
    NotAString(String),
    #[error("{0} must be a map")]
    NotAMap(&'static str),
    #[error("the annotation {0} must be {1}")]
    Annotation(&'static str, &'static str),
    #[error(
        "its kind holds data, so the mode Absent also needs the annotation whenready.dev/deletion-policy: Delete"
    )]
    AbsentHoldsData,
    #[error(
        "the object has the mode Absent, but also an annotation that prevents its deletion; remove one of them"
    )]
    AbsentButKept,
    #[error(
        "the annotation {SUSPEND_ANNOTATION} is only for the live object, because no edit could remove it again"
    )]
    SuspendsItself,
    #[error("{TOO_DEEP}")]
    TooDeep,
    #[error(transparent)]
    Identity(#[from] InvalidId),
}

pub fn desired(
    mut object: Value,
    spec: &ManagedManifestSpec,
    key: &DigestKey,
    place: &Location,
    from_secret: bool,
) -> Result<Desired, Error> {
    normalise_numbers(&mut object, 1)?;
    let (id, version) = identify(&object, spec.default_namespace())?;
    let is_secret = id.is_secret();
    if let Value::Object(fields) = &mut object {
        fields.remove("status");
        if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
            clean_metadata(metadata)?;
        }
        if is_secret {
            fold_string_data(fields)?;
        }
        // The aggregation controller owns these rules, and would overwrite them after every apply.
        let aggregated = fields.get("aggregationRule").is_some_and(Value::is_object);
        if aggregated && id.group_kind() == ("rbac.authorization.k8s.io", "ClusterRole") {
            fields.remove("rules");
        }
    }

    let switch = |name, on, off, expected| match object["metadata"]["annotations"][name].as_str() {
        Some(value) if value != on && value != off => Err(Error::Annotation(name, expected)),
        value => Ok(value == Some(on)),
    };
    switch(SUBSTITUTE_ANNOTATION, "true", "false", "\"true\" or \"false\"")?;
    let orphan = switch(DELETION_POLICY_ANNOTATION, "Orphan", "Delete", "Delete or Orphan")?
        || has_keep_policy(&object);
    if !object["metadata"]["annotations"][SUSPEND_ANNOTATION].is_null() {
        return Err(Error::SuspendsItself);
    }
    let mode = mode(&object, &id, orphan)?;
    // The live object of this mode keeps the annotation that it was created with, so the manifest has to decide.
    let keeps_data = mode == Mode::CreateOnly
        && id.holds_data()
        && object["metadata"]["annotations"][DELETION_POLICY_ANNOTATION] != "Delete";
    let json = object.to_string();
    let ignored = ignored_paths(spec, &id);
    let adoption = if spec.adoption_policy == Some(AdoptionPolicy::TakeOver) { "TakeOver" } else { "" };
    let parts = [json.as_str(), adoption].into_iter().chain(ignored.iter().map(String::as_str));
    let sensitive = from_secret || is_secret;
    Ok(Desired {
        digest: if sensitive { key.digest(parts) } else { Digest::of(parts) },
        mode,
        orphan: orphan || keeps_data || mode == Mode::Patch,
        may_be_taken_over: mode == Mode::Apply,
        recreate: switch(RECREATE_ANNOTATION, "true", "false", "\"true\" or \"false\"")?,
        expires: id.group_kind() == ("batch", "Job") && object["spec"]["ttlSecondsAfterFinished"].is_number(),
        backends: if id.stage() == Stage::Interceptors { backends(&object) } else { Vec::new() },
        valueless_keys: BTreeSet::new(),
        fails_open: id.stage() == Stage::Interceptors && fails_open(&object),
        size: json.len(),
        content: Content::Text(json.into()),
        place: place.to_string(),
        id,
        version: version.into(),
        sensitive,
        ignored,
    })
}

fn mode(object: &Value, id: &ObjectId, is_kept: bool) -> Result<Mode, Error> {
    let annotations = &object["metadata"]["annotations"];
    match Mode::from_annotation(&annotations[MODE_ANNOTATION]) {
        None => Err(Error::Annotation(MODE_ANNOTATION, "Patch, CreateOnly or Absent")),
        Some(Mode::Absent) if is_kept => Err(Error::AbsentButKept),
        Some(Mode::Absent) if id.holds_data() && annotations[DELETION_POLICY_ANNOTATION] != "Delete" => {
            Err(Error::AbsentHoldsData)
        }
        Some(mode) => Ok(mode),
    }
}

pub fn identify(object: &Value, default_namespace: &str) -> Result<(ObjectId, String), Error> {
    let text = |value: &'_ Value, path: &'static str| match value {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
        _ => Err(Error::NotAString(path.to_owned())),
    };
    let required = |value, path| text(value, path)?.ok_or(Error::Missing(path));
    let kind = required(&object["kind"], "kind")?;
    let api_version = required(&object["apiVersion"], "apiVersion")?;
    let name = required(&object["metadata"]["name"], "metadata.name")?;
    let namespace = text(&object["metadata"]["namespace"], "metadata.namespace")?;
    Ok(ObjectId::parse(&api_version, &kind, namespace.as_deref().unwrap_or(default_namespace), &name)?)
}

/// kubectl sends `1.0` as `1`, which is what lets it into an integer field. Also checks the depth.
fn normalise_numbers(value: &mut Value, depth: usize) -> Result<(), Error> {
    match value {
        Value::Object(_) | Value::Array(_) if depth > MAX_DEPTH => return Err(Error::TooDeep),
        Value::Object(map) => map.values_mut().try_for_each(|child| normalise_numbers(child, depth + 1))?,
        Value::Array(list) => list.iter_mut().try_for_each(|child| normalise_numbers(child, depth + 1))?,
        Value::Number(number) if !number.is_i64() => {
            if let Some(float) = number.as_f64() {
                *value = float.to_string().parse::<i64>().map_or_else(|_| float.into(), Value::from);
            }
        }
        _ => {}
    }
    Ok(())
}

fn clean_metadata(metadata: &mut Map<String, Value>) -> Result<(), Error> {
    // An exported object's owners have other UIDs on the target, whose garbage collector would
    // delete the object again and again.
    if metadata.contains_key("uid") {
        metadata.remove("ownerReferences");
    }
    metadata.retain(|key, _| key != "namespace" && !SERVER_SET.contains(&key.as_str()));

    for (field, path, unwanted) in [
        ("labels", "metadata.labels", MANAGED_LABEL),
        ("annotations", "metadata.annotations", LAST_APPLIED_ANNOTATION),
    ] {
        let mut strings = take_strings(metadata, field, path)?;
        strings.retain(|(key, _)| key != unwanted);
        if !strings.is_empty() {
            metadata.insert(field.to_owned(), strings.into_iter().collect());
        }
    }
    Ok(())
}

/// With `stringData` we would own that field and not the data, so dropped keys would stay.
fn fold_string_data(secret: &mut Map<String, Value>) -> Result<(), Error> {
    let mut data = take_strings(secret, "data", "data")?;
    let plain = take_strings(secret, "stringData", "stringData")?;
    data.extend(plain.into_iter().map(|(key, text)| (key, STANDARD.encode(text))));
    if !data.is_empty() {
        secret.insert("data".to_owned(), data.into_iter().collect());
    }
    Ok(())
}

fn take_strings(
    parent: &mut Map<String, Value>,
    field: &str,
    path: &'static str,
) -> Result<Vec<(String, String)>, Error> {
    let map = match parent.remove(field) {
        None | Some(Value::Null) => Map::new(),
        Some(Value::Object(map)) => map,
        Some(_) => return Err(Error::NotAMap(path)),
    };
    map.into_iter()
        .map(|(key, value)| match value {
            Value::String(text) => Ok((key, text)),
            Value::Null => Ok((key, String::new())),
            _ => Err(Error::NotAString(format!("{path}.{key}"))),
        })
        .collect()
}

fn ignored_paths(spec: &ManagedManifestSpec, id: &ObjectId) -> Vec<String> {
    let fits = |wanted: &Option<String>, actual: &str| wanted.as_ref().is_none_or(|wanted| wanted == actual);
    spec.ignore_fields
        .iter()
        .filter(|rule| {
            fits(&rule.group, &id.group) && fits(&rule.kind, &id.kind) && fits(&rule.name, &id.name)
        })
        .flat_map(|rule| rule.paths.iter().cloned())
        .collect()
}

fn backends(object: &Value) -> Vec<String> {
    let webhooks = items(&object["webhooks"]).iter().map(|webhook| &webhook["clientConfig"]["service"]);
    let services = webhooks.chain([&object["spec"]["service"]]);
    services.filter_map(|service| Some(service["namespace"].as_str()?.to_owned())).collect()
}

fn fails_open(object: &Value) -> bool {
    items(&object["webhooks"]).iter().any(|webhook| webhook["failurePolicy"] == "Ignore")
}
