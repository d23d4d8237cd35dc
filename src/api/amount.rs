//! A count or a percentage, as in a Deployment's `maxUnavailable`.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "IntOrString", into = "IntOrString")]
pub enum Amount {
    Count(u32),
    Percent(u32),
}

impl Amount {
    /// A percentage is rounded down.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => total * percent as usize / 100,
        }
    }
}

impl std::str::FromStr for Amount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let amount = match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        };
        amount.ok_or("expected a count such as 3, or a percentage such as 25%")
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum IntOrString {
    Int(u32),
    String(String),
}

impl TryFrom<IntOrString> for Amount {
    type Error = &'static str;

    fn try_from(value: IntOrString) -> Result<Self, Self::Error> {
        match value {
            IntOrString::Int(count) => Ok(Self::Count(count)),
            IntOrString::String(text) => text.parse(),
        }
    }
}

impl From<Amount> for IntOrString {
    fn from(amount: Amount) -> Self {
        match amount {
            Amount::Count(count) => Self::Int(count),
            Amount::Percent(_) => Self::String(amount.to_string()),
        }
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    /// A count may be quoted, because Terraform and Helm often turn numbers into strings.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "maximum": 999_999,
            "pattern": "^([0-9]{1,6}|(100|[0-9]{1,2})%)$",
        })
    }
}

/// The schema of an [`Amount`] that may not be zero.
pub fn positive(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "minimum": 1,
        "maximum": 999_999,
        "pattern": "^([1-9][0-9]{0,5}|(100|[1-9][0-9]?)%)$",
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn counts_and_percentages_are_read_with_or_without_quotes() {
        let of_ten = |value| serde_json::from_value::<Amount>(value).ok().map(|amount| amount.of(10));
        assert_eq!([json!(3), json!("3"), json!("39%"), json!("100%")].map(of_ten), [3, 3, 3, 10].map(Some));
        assert_eq!([json!(-1), json!("101%"), json!("3 %"), json!("%")].map(of_ten), [None; 4]);
    }
}
