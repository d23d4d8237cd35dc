//! A CEL expression that picks a value out of an object.

use cel::IdedExpr;
use serde_json::Value as Json;

use super::{SMALL_COST, compile, context_for};

/// A result can refer to a large part of the object many times at little cost, so its size has its own limit.
const MAX_RESULT_BYTES: usize = 256 << 10;

pub struct Query(IdedExpr);

#[derive(Debug, PartialEq, Eq)]
pub enum QueryError {
    /// With the interpreter's words, which may quote the object.
    NotThere(String),
    TooLarge,
}

impl Query {
    pub fn compile(text: &str) -> Result<Self, String> {
        compile(text).map(Self)
    }

    /// A string as it is, and anything else as JSON.
    pub fn run(&self, object: &Json) -> Result<String, QueryError> {
        let (context, meter) = context_for(object, SMALL_COST);
        let result = context.resolve(&self.0);
        if meter.is_exhausted() {
            return Err(QueryError::TooLarge);
        }
        let value = result.map_err(|error| QueryError::NotThere(error.to_string()))?;
        let mut bytes_left = MAX_RESULT_BYTES;
        match to_json(&value, &mut bytes_left)? {
            Json::Null => Err(QueryError::NotThere("it is null".to_owned())),
            Json::String(text) if text.is_empty() => Err(QueryError::NotThere("it is empty".to_owned())),
            Json::String(text) => Ok(text),
            other => Ok(other.to_string()),
        }
    }
}

fn to_json(value: &cel::Value, bytes_left: &mut usize) -> Result<Json, QueryError> {
    let size = if let cel::Value::String(text) = value { text.len() + 2 } else { 4 };
    *bytes_left = bytes_left.checked_sub(size).ok_or(QueryError::TooLarge)?;
    Ok(match value {
        cel::Value::Null => Json::Null,
        cel::Value::Bool(value) => (*value).into(),
        cel::Value::Int(number) => (*number).into(),
        cel::Value::UInt(number) => (*number).into(),
        cel::Value::Float(number) => (*number).into(),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::List(list) => {
            list.iter().map(|item| to_json(item, bytes_left)).collect::<Result<_, _>>()?
        }
        cel::Value::Map(map) => {
            let entries = map.map.iter().map(|(key, item)| {
                let key = key.to_string();
                *bytes_left = bytes_left.saturating_sub(key.len());
                Ok((key, to_json(item, bytes_left)?))
            });
            Json::Object(entries.collect::<Result<_, _>>()?)
        }
        _ => {
            return Err(QueryError::NotThere(
                "the result cannot be written as text; wrap the expression in string()".to_owned(),
            ));
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_result_is_text_or_json_and_is_limited_in_size() {
        let object = json!({"ip": "10.0.0.1", "empty": "", "ports": [{"port": 80, "name": "http"}], "large": "x".repeat(100_000)});
        let run = |text| Query::compile(text).unwrap().run(&object);
        assert_eq!(run("self.ip").unwrap(), "10.0.0.1");
        assert_eq!(run("self.ports[0].port").unwrap(), "80");
        assert_eq!(run("self.ports").unwrap(), r#"[{"name":"http","port":80}]"#);
        for missing in ["self.other", "self.empty", "self.ports[1]", "null"] {
            assert!(matches!(run(missing), Err(QueryError::NotThere(_))), "{missing}");
        }
        assert_eq!(run("[self, self, self]"), Err(QueryError::TooLarge));
    }
}
