//! JSON for a reader that takes it for YAML, as Helm does with values and the API server with an apply.

use std::fmt::Write;

/// Escapes the characters that JSON allows in a string, and that YAML refuses or takes for a line break.
pub fn escape_for_yaml(json: String) -> String {
    let is_unsafe =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    if !json.contains(is_unsafe) {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if is_unsafe(c) {
            write!(escaped, "\\u{:04x}", u32::from(c)).ok();
        } else {
            escaped.push(c);
        }
    }
    escaped
}
