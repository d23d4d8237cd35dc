//! A standard label selector.
//!
//! It is a separate type so that the API server refuses a malformed selector. If such a selector
//! were read as "selects nothing", the objects would be removed from every target.

use std::collections::BTreeMap;

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct Selector {
    /// Labels that a target must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that a target must meet too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("(self.operator in ['In', 'NotIn']) == (has(self.values) && self.values.size() > 0)")
    .message("In and NotIn need values, and Exists and DoesNotExist take none"))]
pub struct Requirement {
    /// The label.
    #[schemars(length(min = 1))]
    pub key: String,
    /// How the label relates to `values`.
    pub operator: Operator,
    /// For `In` and `NotIn`.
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
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let is_met = |Requirement { key, operator, values }: &Requirement| match (operator, labels.get(key)) {
            (Operator::In, label) => label.is_some_and(|label| values.contains(label)),
            (Operator::NotIn, label) => label.is_none_or(|label| !values.contains(label)),
            (Operator::Exists, label) => label.is_some(),
            (Operator::DoesNotExist, label) => label.is_none(),
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(is_met)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
