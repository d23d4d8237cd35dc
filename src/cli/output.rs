//! What the commands print.

use std::{collections::HashMap, hash::Hash, io::Write};

use anstyle::{AnsiColor, Style};
use serde_json::Value;

use super::error::Error;

/// Prints to standard output. A closed pipe is not an error, because readers such as `head` stop early.
pub fn print(text: &str) -> Result<(), Error> {
    let mut stdout = anstream::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::Io("print".to_owned(), error))
        }
        _ => Ok(()),
    }
}

pub const BOLD: Style = Style::new().bold();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// [`print`] takes the style off again unless it goes to a terminal.
pub fn paint(style: Style, text: &str) -> String {
    format!("{style}{text}{style:#}")
}

/// Collects the values under each key. The keys stay in the order in which they first came.
pub fn grouped<K: Eq + Hash, V>(pairs: impl IntoIterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut groups = HashMap::<K, (usize, Vec<V>)>::new();
    for (position, (key, value)) in pairs.into_iter().enumerate() {
        groups.entry(key).or_insert_with(|| (position, Vec::new())).1.push(value);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, (position, _))| *position);
    groups.into_iter().map(|(key, (_, values))| (key, values)).collect()
}

/// One document that kubectl reads back as exactly this value, without terminal control characters.
pub fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::text::{MAX_BYTES, documents};

    proptest! {
        #[test]
        fn any_string_survives(string in "on|0644|1e3|~|(\\PC|[\n\t\x1b\u{85} :#-]|---){0,12}") {
            let value = json!({"a": string, "data": {&string: [string]}});
            let printed = yaml(&value);
            let read: Vec<_> = documents::documents(&printed, MAX_BYTES).map(|document| serde_json::from_str::<Value>(&document.unwrap().json).unwrap()).collect();
            prop_assert_eq!(read, [value]);
            prop_assert!(!printed.contains(|c: char| c.is_control() && !"\n\t".contains(c)), "{:?}", printed);
        }
    }
}
