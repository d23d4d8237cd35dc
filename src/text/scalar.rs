//! What a YAML scalar means to kubectl: YAML 1.1, with Go's spellings of numbers.

use base64::{Engine, engine::general_purpose::STANDARD};
use granit_parser::Tag;
use serde_json::Value;

pub fn resolve(text: &str, plain: bool, tag: Option<&Tag>) -> Result<Value, &'static str> {
    let Some(tag) = tag else {
        return if plain { untagged(text) } else { Ok(text.into()) };
    };
    let fits: fn(&Value) -> bool = match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
        Some("null") => Value::is_null,
        Some("bool") => Value::is_boolean,
        Some("int") => |value| value.is_i64() || value.is_u64(),
        Some("float") => Value::is_number,
        Some("binary") => {
            let bytes =
                STANDARD.decode(text.replace(['\n', '\r'], "")).map_err(|_| "!!binary needs base64")?;
            return Ok(String::from_utf8_lossy(&bytes).into());
        }
        _ => return Ok(text.into()),
    };
    Some(untagged(text)?).filter(fits).ok_or("the value does not fit its tag")
}

fn untagged(text: &str) -> Result<Value, &'static str> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        _ if matches!(text, ".nan" | ".NaN" | ".NAN")
            || matches!(unsigned(text), ".inf" | ".Inf" | ".INF") =>
        {
            return Err("JSON has no infinity and no NaN; quote the value");
        }
        _ => number(text).unwrap_or_else(|| text.into()),
    })
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '+' | '-' | '.')) {
        return None;
    }
    // Underscores mean nothing, except that after a leading dot they must stand between digits.
    let between_digits = |at: usize| {
        let digit = |at| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
        digit(at - 1) && digit(at + 1)
    };
    if text.starts_with('.') && !text.match_indices('_').all(|(at, _)| between_digits(at)) {
        return None;
    }
    let text = text.replace('_', "");
    integer(&text).or_else(|| {
        // Rust also reads words such as "-inf", which are not finite either.
        text.parse::<f64>().ok().filter(|float| float.is_finite()).map(Value::from)
    })
}

fn integer(text: &str) -> Option<Value> {
    let magnitude = unsigned(text);
    let (radix, digits) = match magnitude.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if magnitude.starts_with('0') => (8, magnitude),
        _ => (10, magnitude),
    };
    // Only binary numbers may have their sign after the prefix.
    if digits.starts_with(['+', '-']) && !text.starts_with("0b") {
        return None;
    }
    let magnitude = i128::from_str_radix(digits, radix).ok()?;
    let value = if text.starts_with('-') { -magnitude } else { magnitude };
    i64::try_from(value).map(Value::from).or_else(|_| u64::try_from(value).map(Value::from)).ok()
}

/// The string that a number or a boolean, given as JSON, becomes as a key.
pub fn key(json: &str) -> String {
    match json.parse::<f32>() {
        Ok(float) if json.contains(['.', 'e']) => float.to_string(),
        _ => json.to_owned(),
    }
}
