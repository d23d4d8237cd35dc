//! The JSON that stored IDs are digests of. It depends neither on the order of a struct's fields nor on fields that
//! are not set, so that no refactoring and no new field starts a rollout.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, value::RawValue};

/// The order that format version 2 gave the fields below each of these. It must never change. Any other field
/// follows them, by its name.
const ORDER: [(&str, &str); 14] = [
    (
        "",
        "targetRef targetSelector helm manifests yaml manifestsFrom copy patches defaultNamespace dependsOn waitFor \
          variables variablesFrom driftPolicy conflictPolicy adoptionPolicy ignoreFields healthChecks outputs \
          address sha256 credentials",
    ),
    (
        "helm Chart",
        "repo chart version chartFrom sha256 interval secretRef releaseName createNamespace valuesFrom \
                    values hooks crds",
    ),
    ("manifestsFrom", "configMapRef secretRef url oci credentialsRef sha256"),
    ("copy", "configMapRef secretRef name namespaces namespaceSelector immediate"),
    ("variablesFrom", "configMapRef secretRef targetConfigMapRef immediate"),
    ("configMapRef secretRef", "name key"),
    ("targetConfigMapRef", "namespace name"),
    ("oci", "ref path"),
    ("targetSelector namespaceSelector", "matchLabels matchExpressions"),
    ("patches", "target patch"),
    ("ignoreFields", "group kind name paths"),
    ("healthChecks", "group kind name namespace ready failed"),
    ("outputs", "configMapName secretName values"),
    ("values", "name from value"),
];
/// The user's own JSON, which stays as it is. Each comes with the field that it is in.
const FREE_FORM: [(&str, &str); 3] = [("", "manifests"), ("helm", "values"), ("patches", "patch")];

pub fn json(value: &impl Serialize) -> String {
    write(&serde_json::to_string(value).unwrap_or_default(), "")
}

/// `parent` is the name of the field that has this value.
fn write(json: &str, parent: &str) -> String {
    if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) {
        return format!(
            "[{}]",
            items.iter().map(|item| write(item.get(), parent)).collect::<Vec<_>>().join(",")
        );
    }
    let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) else {
        return json.to_owned();
    };
    let order = ORDER.iter().find(|(parents, _)| parents.split(' ').any(|name| name == parent));
    let rank = |name: &str| order.and_then(|(_, order)| order.split(' ').position(|known| known == name));
    let mut fields: Vec<_> =
        fields.iter().filter(|(name, value)| rank(name).is_some() || value.get() != "null").collect();
    fields.sort_by_key(|(name, _)| rank(name).unwrap_or(usize::MAX));
    let field = |(name, value): (&String, &&RawValue)| {
        let value = if FREE_FORM.contains(&(parent, name)) { value.get() } else { &write(value.get(), name) };
        format!("{}:{value}", Value::from(name.as_str()))
    };
    format!("{{{}}}", fields.into_iter().map(field).collect::<Vec<_>>().join(","))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::ManagedManifestSpec;

    /// Every field that a revision of format version 2 could have, as that version wrote it.
    const SPEC: &str = r#"{"targetRef":{"name":"t"},"targetSelector":{"matchLabels":{"a":"b"},"matchExpressions":[
        {"key":"k","operator":"In","values":["v"]}]},"helm":{"repo":"r","chart":"c","version":"1","chartFrom":{
        "configMapRef":{"name":"n","key":"k"},"secretRef":{"name":"n"}},"sha256":"s","interval":"1m","secretRef":{
        "name":"n"},"releaseName":"n","createNamespace":true,"valuesFrom":[{"secretRef":{"name":"n","key":"k"}}],
        "values":{"a":null,"name":1},"hooks":"Skip","crds":"Skip"},"manifests":[],"yaml":"y","manifestsFrom":[{
        "configMapRef":{"name":"n"},"secretRef":{"name":"n"},"url":"u","oci":{"ref":"r","path":"p"},"credentialsRef":{
        "name":"n"},"sha256":"s"}],"copy":[{"configMapRef":{"name":"n"},"secretRef":{"name":"n"},"name":"n",
        "namespaces":[],"namespaceSelector":{},"immediate":true}],"patches":[{"target":{"group":"g","kind":"k",
        "name":"n","namespace":"n"},"patch":{"a":null}}],"defaultNamespace":"d","dependsOn":[{"name":"n"}],"waitFor":[
        {"apiVersion":"v","kind":"k","name":"n","namespace":"n"}],"variables":{"a":"","b":""},"variablesFrom":[{
        "configMapRef":{"name":"n"},"secretRef":{"name":"n"},"targetConfigMapRef":{"namespace":"n","name":"n"},
        "immediate":true}],"driftPolicy":"Report","conflictPolicy":"Fail","adoptionPolicy":"Merge","ignoreFields":[{
        "group":"g","kind":"k","name":"n","paths":[]}],"healthChecks":[{"group":"g","kind":"k","name":"n",
        "namespace":"n","ready":"r","failed":"f"}],"outputs":{"configMapName":"c","secretName":"s","values":[{
        "name":"n","from":{"apiVersion":"v","kind":"k","name":"n"},"value":"v"}]}}"#;

    #[test]
    fn a_spec_is_written_as_in_format_2_whatever_the_order_of_its_fields_and_whatever_is_not_set() {
        let stored: String = SPEC.split_whitespace().collect();
        let spec: ManagedManifestSpec = serde_json::from_str(&stored).unwrap();
        assert_eq!(json(&spec), stored);
        let mut sorted: Value = serde_json::from_str(&stored).unwrap();
        sorted["helm"]["aNewField"] = Value::Null;
        assert_eq!(json(&sorted), stored);
        sorted["helm"]["aNewField"] = false.into();
        assert_ne!(json(&sorted), stored);
    }
}
