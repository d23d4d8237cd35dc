//! A copy of a chart without its templates, for the run of Helm that checks the values.
//!
//! A schema can make Helm read files and URLs, so that run gets no network at all. It also tells which `crds/`
//! folders belong to the dependencies that the values enable, which the run for the templates needs to know.

use serde_json::Value;

use super::layout::{MAX_FILE_BYTES, MAX_SUBCHART_DEPTH, Role};
use crate::{
    source::{
        Allowance,
        tarball::{self, Error},
    },
    text::documents,
};

/// `None` if the chart has neither a schema nor a `crds/` folder, so that the run would tell nothing.
pub fn skeleton(chart: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    let mut is_needed = false;
    let skeleton = strip(chart, 0, &Allowance::new(MAX_FILE_BYTES), &mut is_needed)?;
    Ok(is_needed.then_some(skeleton))
}

fn strip(chart: &[u8], depth: usize, limits: &Allowance, is_needed: &mut bool) -> Result<Vec<u8>, Error> {
    if depth > MAX_SUBCHART_DEPTH {
        return Err(Error::TooDeep);
    }
    let mut files = Vec::new();
    tarball::for_each_file(chart, limits, |path, content| {
        let role = Role::of(path);
        let kept = match role {
            Role::Template | Role::Other => None,
            Role::Schema => self_contained_schema(content).map(|schema| schema.to_string().into_bytes()),
            Role::Subchart => Some(strip(content, depth + 1, limits, is_needed)?),
            Role::Metadata | Role::Values | Role::Crd => Some(content.to_vec()),
        };
        *is_needed |= kept.is_some() && matches!(role, Role::Schema | Role::Crd);
        files.extend(kept.map(|content| (path.to_owned(), content)));
        Ok(())
    })?;
    tarball::pack(files.iter().map(|(path, content)| (path.as_str(), content.as_slice())))
        .map_err(|_| Error::UnsafePath)
}

/// The schema, unless it cannot be read or refers to anything outside itself.
pub(super) fn self_contained_schema(content: &[u8]) -> Option<Value> {
    let text = documents::decode(content, MAX_FILE_BYTES).ok()?;
    // A parsed map takes about 600 bytes, however few it takes as text.
    let is_small = text.matches('{').count() <= 50_000 && text.matches([',', '[']).count() <= 500_000;
    let schema = serde_json::from_str(Some(&text).filter(|_| is_small)?).ok()?;
    is_self_contained(&schema).then_some(schema)
}

fn is_self_contained(schema: &Value) -> bool {
    let is_harmless = |(name, value): (&String, &Value)| match (name.as_str(), value.as_str()) {
        ("$ref" | "$dynamicRef" | "$recursiveRef", Some(target)) => target.starts_with('#'),
        // Helm has these built in.
        ("$schema", Some(dialect)) => ["http://json-schema.org/", "https://json-schema.org/"]
            .iter()
            .any(|site| dialect.starts_with(site)),
        _ => is_self_contained(value),
    };
    match schema {
        Value::Object(fields) => fields.iter().all(is_harmless),
        Value::Array(items) => items.iter().all(is_self_contained),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::helm::package::tests::{CHART_YAML, pack};

    #[test]
    fn a_schema_is_used_only_if_it_refers_to_nothing_else() {
        for (schema, is_used) in [
            (r##"{"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#/$defs/a"}"##, true),
            (r#"{"properties": {"$ref": {"type": "string"}}}"#, true),
            (r#"{"allOf": [{"$ref": "file:///etc/passwd"}]}"#, false),
            (r#"{"$ref": "other.json"}"#, false),
            (r#"{"$schema": "https://json-schema.org.example.test/"}"#, false),
        ] {
            let chart =
                pack(&[("web/Chart.yaml", CHART_YAML), ("web/values.schema.json", schema.as_bytes())]);
            assert_eq!(skeleton(&chart).unwrap().is_some(), is_used, "{schema}");
        }
    }
}
