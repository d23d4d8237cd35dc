//! Finds one version of one chart in a repository's `index.yaml`, which is read as a stream.

use std::cell::Cell;

use granit_parser::{Event, Parser};

use crate::source::{Chooser, InvalidRange};

/// The parser holds what it has read since its last event, which may be all of a hostile index.
const MAX_CHARS_PER_EVENT: usize = 1 << 20;
/// The parser keeps every anchor. This is room for about 100,000.
const MAX_ANCHOR_BYTES: usize = 8 << 20;
const BYTES_PER_ANCHOR: usize = 72;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("its index.yaml is not the index of a Helm repository")]
    NotAnIndex,
    #[error("its index.yaml has too many YAML anchors")]
    TooManyAnchors,
    #[error("the repository has no such chart")]
    NoChart,
    #[error("the repository has no such version of the chart")]
    NoVersion,
    #[error(transparent)]
    Range(#[from] InvalidRange),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub version: String,
    /// It may be relative to the repository.
    pub url: String,
    /// Empty if the index has none.
    pub digest: String,
}

/// A map or a list that the parser is in.
enum Level {
    /// With the key of the value that comes next, once that key has been read.
    Map(Option<String>),
    List,
}

pub fn find(index: impl Iterator<Item = char>, chart: &str, version: &str) -> Result<Entry, Error> {
    let mut search = Search {
        chart,
        chooser: Chooser::new(version)?,
        levels: Vec::new(),
        entry: Entry::default(),
        failure: Error::NotAnIndex,
    };
    let mut room_for_anchors = MAX_ANCHOR_BYTES;
    let pending = Cell::new(0);
    let index = index.skip_while(|c| *c == '\u{feff}');
    let index = index.take_while(|_| pending.replace(pending.get() + 1) < MAX_CHARS_PER_EVENT);
    let options = granit_parser::options! { emit_comments: false, emit_anchor_events: true };
    let mut parser = Parser::new_from_iter_with_options(index, options);
    while let Some(event) = parser.next_event() {
        let (event, _) =
            event.ok().filter(|_| pending.take() <= MAX_CHARS_PER_EVENT).ok_or(Error::NotAnIndex)?;
        match event {
            Event::StreamEnd => break,
            Event::Anchor(_, name) => {
                room_for_anchors = room_for_anchors
                    .checked_sub(BYTES_PER_ANCHOR + name.len())
                    .ok_or(Error::TooManyAnchors)?;
            }
            event => search.step(&event),
        }
    }
    search.chooser.choice().ok_or(search.failure)
}

struct Search<'a> {
    chart: &'a str,
    chooser: Chooser<'a, Entry>,
    levels: Vec<Level>,
    /// The version that is being read.
    entry: Entry,
    /// What to say if nothing is found.
    failure: Error,
}

impl Search<'_> {
    fn step(&mut self, event: &Event<'_>) {
        match event {
            Event::MappingStart(..) => self.levels.push(Level::Map(None)),
            Event::SequenceStart(..) => self.levels.push(Level::List),
            Event::MappingEnd | Event::SequenceEnd => {
                self.levels.pop();
                if self.inside_entry().is_some_and(<[_]>::is_empty) {
                    let entry = std::mem::take(&mut self.entry);
                    self.failure = Error::NoVersion;
                    self.chooser.offer(&entry.version.clone(), entry);
                }
                self.end_node("");
            }
            Event::Scalar(text, ..) => {
                let field = match self.inside_entry() {
                    Some([Level::Map(Some(key))]) if key == "version" => Some(&mut self.entry.version),
                    Some([Level::Map(Some(key))]) if key == "digest" => Some(&mut self.entry.digest),
                    Some([Level::Map(Some(key)), Level::List]) if key == "urls" => Some(&mut self.entry.url),
                    _ => None,
                };
                if let Some(field) = field.filter(|field| field.is_empty()) {
                    field.push_str(text);
                }
                self.end_node(text);
            }
            Event::Alias(..) => self.end_node(""),
            _ => {}
        }
    }

    /// In a map, keys and values take turns.
    fn end_node(&mut self, text: &str) {
        if let [Level::Map(None)] = self.levels[..]
            && text == "entries"
        {
            self.failure = Error::NoChart;
        }
        if let Some(Level::Map(key)) = self.levels.last_mut() {
            *key = key.is_none().then(|| text.chars().take(254).collect());
        }
    }

    /// The levels below the chart's list of versions, if the parser is in that list.
    fn inside_entry(&self) -> Option<&[Level]> {
        match &self.levels[..] {
            [Level::Map(Some(top)), Level::Map(Some(chart)), Level::List, inside @ ..] => {
                (top == "entries" && chart == self.chart).then_some(inside)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const INDEX: &str = "
apiVersion: v1
entries:
  db: [{version: 9.0.0, urls: [db.tgz]}]
  web:
  - dependencies: [{name: db, version: 9.0.0}]
    urls: [web-1.0.0.tgz, mirror.tgz]
    version: 1.0.0
  - {digest: abc, urls: [web-1.1.0.tgz], version: 1.1.0}
";

    #[test]
    fn only_the_wanted_chart_counts() {
        let find =
            |chart, version| find(INDEX.chars(), chart, version).map(|entry| entry.url + &entry.digest);
        assert_eq!(find("web", "*").unwrap(), "web-1.1.0.tgzabc");
        assert_eq!(find("web", "1.0.0").unwrap(), "web-1.0.0.tgz");
        assert_eq!(find("web", "9.0.0"), Err(Error::NoVersion));
        assert_eq!(find("cache", "*"), Err(Error::NoChart));
    }

    #[test]
    fn a_large_index_in_json_is_read_and_an_endless_value_is_not() {
        let versions: Vec<_> = (0..30_000)
            .map(|n| json!({"version": format!("1.0.{n}"), "urls": ["a-rather-long-name.tgz"]}))
            .collect();
        let index = json!({"entries": {"web": versions}}).to_string();
        assert_eq!(find(index.chars(), "web", "*").unwrap().version, "1.0.29999");
        assert_eq!(find("a: ".chars().chain(std::iter::repeat('x')), "web", "*"), Err(Error::NotAnIndex));
        assert_eq!(find("<html></html>".chars(), "web", "*"), Err(Error::NotAnIndex));
    }

    #[test]
    fn an_index_full_of_anchors_is_refused() {
        let lines = (0..).flat_map(|number| format!("- &a{number} x\n").chars().collect::<Vec<_>>());
        assert_eq!(find(lines, "web", "1.0.0"), Err(Error::TooManyAnchors));
    }
}
