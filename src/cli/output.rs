//! What the commands print.

use std::{
    collections::HashMap,
    hash::Hash,
    io::{IsTerminal, Write},
};

use serde_json::Value;

use super::Error;
use crate::render::{MAX_BYTES, text};

/// Prints to standard output. A closed pipe is not an error, because readers such as `head` stop early.
pub fn print(text: &str) -> Result<(), Error> {
    let mut stdout = std::io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::Io("print".to_owned(), error))
        }
        _ => Ok(()),
    }
}

#[derive(Clone, Copy)]
pub enum Colour {
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

impl Colour {
    /// Colours the text only if standard output is a terminal and `NO_COLOR` is not set.
    pub fn paint(self, text: &str) -> String {
        let is_wanted = std::io::stdout().is_terminal()
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        if is_wanted { format!("\x1b[{}m{text}\x1b[0m", self as u8) } else { text.to_owned() }
    }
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
    let reads_back = |yaml: &String| {
        let mut documents = text::documents(yaml, MAX_BYTES)
            .map(|document| serde_json::from_str::<Value>(&document.ok()?.json).ok());
        documents.next().flatten().as_ref() == Some(value) && documents.next().is_none()
    };
    let is_plain = |yaml: &String| {
        !yaml.contains(|c: char| {
            (c.is_control() && c != '\n') || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}')
        })
    };
    serde_saphyr::to_string(value).ok().filter(is_plain).filter(reads_back).unwrap_or_else(|| {
        let escape = |c: char| {
            if c.is_ascii() && c != '\x7f' || c > '\u{ffff}' {
                c.to_string()
            } else {
                format!("\\u{:04x}", u32::from(c))
            }
        };
        format!("{value:#}\n").chars().map(escape).collect()
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #[test]
        fn any_string_survives(string in "on|0644|1e3|~|(\\PC|[\n\t\x1b\u{85} :#-]|---){0,12}") {
            let value = json!({"a": string, &string: [string]});
            let printed = yaml(&value);
            let read: Vec<_> = text::documents(&printed, MAX_BYTES).map(|document| serde_json::from_str::<Value>(&document.unwrap().json).unwrap()).collect();
            prop_assert_eq!(read, [value]);
            prop_assert!(!printed.contains(|c: char| c.is_control() && c != '\n'), "{:?}", printed);
        }
    }
}
