//! JSON as SOPS writes it, which is Go's with a tab for each level.

use serde_json::Value;

use super::{Node, Output, float, items};
use crate::source::sops::Error;

pub fn write(documents: &[Node], output: &mut Output) -> Result<(), Error> {
    documents.iter().try_for_each(|document| node(document, "\n", output).and_then(|()| output.push("\n")))
}

/// `new_line` is a line break with the indentation that follows it.
fn node(value: &Node, new_line: &str, output: &mut Output) -> Result<(), Error> {
    let (brackets, items): (_, Vec<_>) = match value {
        Node::Text(text) => return output.push(&string(text)),
        Node::Float(value) => return output.push(&float(*value, -6..21, 1)),
        Node::Word(word) => return output.push(word),
        Node::Map(lines) => {
            (["{", "}"], items(lines).map(|(key, value)| (string(key) + ": ", value)).collect())
        }
        Node::List(lines) => (["[", "]"], items(lines).map(|value| (String::new(), value)).collect()),
    };
    let inner = format!("{new_line}\t");
    output.push(brackets[0])?;
    for (number, (key, value)) in (1..).zip(&items) {
        output.push(&format!("{inner}{key}"))?;
        node(value, &inner, output)?;
        output.push(if number < items.len() { "," } else { new_line })?;
    }
    output.push(brackets[1])
}

fn string(text: &str) -> String {
    let escape = |json: String, c: char| json.replace(c, &format!("\\u{:04x}", u32::from(c)));
    ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(Value::from(text).to_string(), escape)
}
