//! The API reference in Markdown, generated from the CRDs.

use serde_json::Value;

const HEADER: &str = "# API reference

<!-- Generated from the CRDs by `make generate`. -->

All kinds are namespaced, in `whenready.dev/v1alpha1`, and in the category `whenready`.
A reference stays inside its namespace unless its description says otherwise. `kubectl explain` shows the same text.
";

pub fn markdown() -> String {
    let mut lines = vec![HEADER.to_owned()];
    for crd in super::crd::all() {
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        lines.push(format!(
            "## {}\n\n{}\n",
            text(&crd["spec"]["names"]["kind"]),
            text(&schema["description"])
        ));
        for part in ["spec", "status"] {
            lines.push(format!("| `{part}` field | Type | Meaning |\n|---|---|---|"));
            rows(&schema["properties"][part], "", &mut lines);
            lines.push(String::new());
        }
    }
    lines.join("\n")
}

fn rows(schema: &Value, prefix: &str, lines: &mut Vec<String>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let required = schema["required"].as_array().is_some_and(|names| names.iter().any(|n| n == name));
        let note = if required { ", required" } else { "" };
        let meaning = text(&field["description"]).replace('|', "\\|");
        lines.push(format!("| `{prefix}{name}` | {}{note} | {meaning} |", type_of(field)));
        match field.get("items") {
            // Conditions have the fields that they have everywhere in Kubernetes.
            Some(_) if name == "conditions" => {}
            // It repeats the fields of a ClusterTarget.
            None if prefix == "template." => {}
            Some(items) => rows(items, &format!("{prefix}{name}[]."), lines),
            None => rows(field, &format!("{prefix}{name}."), lines),
        }
    }
}

fn type_of(field: &Value) -> String {
    match (field["enum"].as_array(), field.get("items")) {
        (Some(choices), _) => choices.iter().map(|c| format!("`{}`", text(c))).collect::<Vec<_>>().join(", "),
        (None, Some(items)) => format!("list of {}s", type_of(items)),
        (None, None) if field["x-kubernetes-int-or-string"] == true => "integer or string".to_owned(),
        (None, None) => field["type"].as_str().unwrap_or("any").to_owned(),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
