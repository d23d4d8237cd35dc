//! A standard label selector.
//!
//! It is a separate type so that the API server refuses a malformed selector. If such a selector
//! were read as "selects nothing", the objects would be removed from every target.

use std::collections::BTreeMap;

use kube::{
    KubeSchema,
    core::{Expression, SelectorExt},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct Selector {
    /// Labels that an object must have to be selected.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Label requirements that an object must also meet to be selected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("(self.operator in ['In', 'NotIn']) == (has(self.values) && self.values.size() > 0)")
    .message("In and NotIn need values, and Exists and DoesNotExist take none"))]
pub struct Requirement {
    /// The label key that the requirement applies to.
    #[schemars(length(min = 1))]
    pub key: String,
    /// How the label relates to `values`.
    pub operator: Operator,
    /// The label values to compare with. They are required for `In` and `NotIn`, and not allowed otherwise.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    /// As the parameter `labelSelector`, before it is escaped for a URL. Fails with the first key or value that no
    /// label can have, because that could otherwise change the meaning of the whole.
    pub fn to_query(&self) -> Result<String, String> {
        let keys =
            self.match_labels.keys().chain(self.match_expressions.iter().map(|requirement| &requirement.key));
        let mut values = self
            .match_labels
            .values()
            .chain(self.match_expressions.iter().flat_map(|requirement| &requirement.values));
        if let Some(key) = keys.into_iter().find(|key| !is_label_key(key)) {
            return Err(format!("{key:?} is not a valid label key"));
        }
        if let Some(value) = values.find(|value| !value.is_empty() && !is_label_word(value, 63)) {
            return Err(format!("{value:?} is not a valid label value"));
        }
        Ok(self.to_kube().to_string())
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.to_kube().matches(labels)
    }

    fn to_kube(&self) -> kube::core::Selector {
        let labels = self.match_labels.clone().into_iter().map(|(key, value)| Expression::Equal(key, value));
        let expressions = self.match_expressions.iter().cloned().map(
            |Requirement { key, operator, values }| match operator {
                Operator::In => Expression::In(key, values.into_iter().collect()),
                Operator::NotIn => Expression::NotIn(key, values.into_iter().collect()),
                Operator::Exists => Expression::Exists(key),
                Operator::DoesNotExist => Expression::DoesNotExist(key),
            },
        );
        labels.chain(expressions).collect()
    }
}

/// Fails with the first key or value that no label can have.
pub fn check_labels(labels: &BTreeMap<String, String>) -> Result<(), String> {
    Selector { match_labels: labels.clone(), match_expressions: Vec::new() }.to_query().map(drop)
}

fn is_label_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => is_label_word(prefix, 253) && is_label_word(name, 63),
        None => is_label_word(key, 63),
    }
}

fn is_label_word(word: &str, max_bytes: usize) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    word.len() <= max_bytes
        && word.starts_with(is_edge)
        && word.ends_with(is_edge)
        && word.chars().all(|c| is_edge(c) || matches!(c, '-' | '_' | '.'))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_query_has_every_requirement_and_no_text_that_could_add_one() {
        let query = |selector| serde_json::from_value::<Selector>(selector).unwrap().to_query();
        let expressions = json!([{"key": "b", "operator": "NotIn", "values": ["x", "y"]}, {"key": "c", "operator": "DoesNotExist"}]);
        let all = json!({"matchLabels": {"example.com/a": ""}, "matchExpressions": expressions});
        assert_eq!(query(all).unwrap(), "example.com/a=,b notin (x,y),!c");
        assert_eq!(
            query(json!({"matchLabels": {"a": "b,c"}})).unwrap_err(),
            r#""b,c" is not a valid label value"#
        );
        assert!(query(json!({"matchLabels": {"a!": "b"}})).is_err());
    }

    #[test]
    fn each_operator_means_what_it_means_in_kubernetes() {
        let selected = |selector| {
            let selector: Selector = serde_json::from_value(selector).unwrap();
            [json!({"env": "prod"}), json!({"env": "dev"}), json!({})]
                .map(|labels| selector.matches(&serde_json::from_value(labels).unwrap()))
        };
        let with = |operator| {
            selected(json!({"matchExpressions": [{"key": "env", "operator": operator, "values": ["prod"]}]}))
        };
        assert_eq!(selected(json!({})), [true, true, true]);
        assert_eq!(selected(json!({"matchLabels": {"env": "dev"}})), [false, true, false]);
        assert_eq!([with("In"), with("NotIn")], [[true, false, false], [false, true, true]]);
        assert_eq!([with("Exists"), with("DoesNotExist")], [[true, true, false], [false, false, true]]);
    }
}
