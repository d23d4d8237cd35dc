//! Reads an encrypted file with its comments, and decrypts it on the way.

use granit_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::Value;

use super::{Line, Node};
use crate::{
    source::sops::{Error, cipher::is_ciphertext, tree::Decryption},
    text::{MAX_DEPTH, MAX_OBJECT_BYTES, scalar},
};

/// Each one takes a line of the result.
const MAX_EVENTS: usize = MAX_OBJECT_BYTES / 4;

pub fn documents(text: &str, decryption: &mut Decryption<'_>) -> Result<Vec<Node>, Error> {
    let parser = Parser::new_from_str(text);
    let mut reader =
        Reader { parser, decryption, events: 0, line: 0, column: 0, comments: Vec::new(), inline: None };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(documents),
            Event::MappingStart(..) => documents.push(reader.map(&[], 0)?),
            event if event.is_node() => return Err(Error::Mac),
            _ => {}
        }
    }
}

struct Reader<'a, 'k> {
    parser: Parser<'a, StrInput<'a>>,
    decryption: &'a mut Decryption<'k>,
    events: usize,
    /// Where the last event starts.
    line: usize,
    column: usize,
    /// Those on lines of their own that no map or list has taken yet, the first one first, with their columns.
    comments: Vec<(usize, String)>,
    /// The one that follows the last value on its line.
    inline: Option<String>,
}

impl<'a> Reader<'a, '_> {
    fn next(&mut self) -> Result<Event<'a>, Error> {
        loop {
            self.events += 1;
            if self.events > MAX_EVENTS {
                return Err(Error::FileTooLarge);
            }
            let Some(next) = self.parser.next_event() else { return Ok(Event::StreamEnd) };
            let (event, span) = next.map_err(|error| Error::Syntax(error.marker().line()))?;
            let last_line = std::mem::replace(&mut self.line, span.start.line());
            self.column = span.start.col();
            match event {
                Event::Comment(text, _) if last_line == self.line => self.inline = Some(text.into_owned()),
                Event::Comment(text, _) => self.comments.push((self.column, text.into_owned())),
                event => return Ok(event),
            }
        }
    }

    /// Adds the comments that were read with the last event. At its end, a map or a list leaves those that are
    /// indented less than itself to the one around it.
    fn add_comments<T>(&mut self, lines: &mut Vec<Line<T>>, path: &[&str], column: usize) {
        if let Some(comment) = self.inline.take() {
            match (self.decryption.comment(&comment, path), lines.last_mut()) {
                (None, Some(Line::Item(_, inline))) => *inline = Some(comment),
                // SOPS forgets where an encrypted comment stood, and writes it above its value.
                (plain, _) => {
                    lines.insert(lines.len().saturating_sub(1), Line::Comment(plain.unwrap_or(comment)));
                }
            }
        }
        let own = self.comments.iter().take_while(|(start, _)| *start >= column).count();
        for (_, comment) in self.comments.drain(..own) {
            lines.push(Line::Comment(self.decryption.comment(&comment, path).unwrap_or(comment)));
        }
    }

    fn map(&mut self, path: &[&str], depth: usize) -> Result<Node, Error> {
        let (mut lines, column) = (Vec::new(), self.column);
        loop {
            let event = self.next()?;
            self.add_comments(&mut lines, path, if event == Event::MappingEnd { column } else { 0 });
            match event {
                Event::MappingEnd => return Ok(Node::Map(lines)),
                Event::Scalar(key, ..) if depth == 0 && key == "sops" => self.skip()?,
                Event::Scalar(key, ..) => {
                    let (event, path) = (self.next()?, [path, &[&key]].concat());
                    let Line::Item(value, _) = self.node(event, &path, depth + 1)? else {
                        return Err(Error::Value(path.join(".")));
                    };
                    lines.push(Line::Item((key.into_owned(), value), None));
                }
                _ => return Err(Error::Mac),
            }
        }
    }

    fn list(&mut self, path: &[&str], depth: usize) -> Result<Node, Error> {
        let (mut lines, column) = (Vec::new(), self.column);
        loop {
            let event = self.next()?;
            self.add_comments(&mut lines, path, if event == Event::SequenceEnd { column } else { 0 });
            match event {
                Event::SequenceEnd => return Ok(Node::List(lines)),
                event => lines.push(self.node(event, path, depth + 1)?),
            }
        }
    }

    fn node(&mut self, event: Event<'a>, path: &[&str], depth: usize) -> Result<Line<Node>, Error> {
        let not_json = || Error::NotJson(path.join("."));
        let node = match event {
            _ if depth > MAX_DEPTH => return Err(Error::TooDeep),
            Event::MappingStart(..) => self.map(path, depth)?,
            Event::SequenceStart(..) => self.list(path, depth)?,
            Event::Scalar(text, ..) if is_ciphertext(&text) => match self.decryption.value(&text, path)? {
                (Value::String(text), "comment") => return Ok(Line::Comment(text)),
                (Value::String(text), "time") => Node::Word(text),
                (Value::String(text), _) => Node::Text(text),
                (number, "float") => Node::Float(number.as_f64().ok_or_else(not_json)?),
                (other, _) => Node::Word(other.to_string()),
            },
            Event::Scalar(text, style, _, tag) => {
                let is_plain = style == ScalarStyle::Plain;
                let value = scalar::resolve(&text, is_plain, tag.as_deref()).map_err(|_| not_json())?;
                self.decryption.readable(&value);
                match value {
                    Value::String(text) if !is_plain => Node::Text(text),
                    Value::Null => Node::Word("null".to_owned()),
                    _ => Node::Word(text.into_owned()),
                }
            }
            // SOPS writes no alias.
            _ => return Err(Error::Value(path.join("."))),
        };
        Ok(Line::Item(node, None))
    }

    /// Passes over the next node.
    fn skip(&mut self) -> Result<(), Error> {
        let mut depth = 0_usize;
        loop {
            match self.next()? {
                Event::MappingStart(..) | Event::SequenceStart(..) => depth += 1,
                Event::MappingEnd | Event::SequenceEnd => depth = depth.saturating_sub(1),
                _ => {}
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }
}
