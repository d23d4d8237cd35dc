//! YAML as SOPS writes it, which is the block style of Go's library with four spaces for each level.

use std::sync::LazyLock;

use regex::Regex;

use super::{Line, Node, Output, float, items};
use crate::{source::sops::Error, text::scalar};

const STEP: usize = 4;

/// A longer key is written after a `?`.
const MAX_SIMPLE_KEY_BYTES: usize = 128;

pub fn write(documents: &[Node], output: &mut Output) -> Result<(), Error> {
    let mut writer = Writer { output, pending: String::new() };
    for (index, document) in documents.iter().enumerate() {
        if index > 0 {
            writer.output.push("---\n")?;
        }
        writer.block(document, 0)?;
        if !has_items(document) {
            writer.output.push("{}\n")?;
        }
    }
    Ok(())
}

struct Writer<'a> {
    output: &'a mut Output,
    /// The start of the current line, if that is only indentation and marks. Comments still go above its dashes.
    pending: String,
}

impl Writer<'_> {
    /// Writes the start of a line.
    fn start(&mut self, column: usize, text: &str) -> Result<(), Error> {
        let line = format!("{:column$}{text}", std::mem::take(&mut self.pending));
        self.output.push(&line)
    }

    fn comment(&mut self, column: usize, text: &str) -> Result<(), Error> {
        let after_colon = self.pending.rfind(':').map_or(0, |at| at + 1);
        let column = self.pending[after_colon..].find('-').map_or(column, |at| after_colon + at);
        let mut start = self.pending[..after_colon].to_owned();
        self.pending.replace_range(..after_colon, &" ".repeat(after_colon));
        // The ciphertext of a comment could hold a line break, which must not start a line of data.
        text.split(['\n', '\r']).try_for_each(|line| {
            self.output.push(&format!("{:column$}#{line}\n", std::mem::take(&mut start)))
        })
    }

    /// Writes the lines of a map or a list, which start in that column.
    fn block(&mut self, node: &Node, column: usize) -> Result<(), Error> {
        match node {
            Node::Map(lines) => lines.iter().try_for_each(|line| match line {
                Line::Comment(text) => self.comment(column, text),
                Line::Item((key, value), inline) => self.entry(key, value, inline.as_ref(), column),
            }),
            Node::List(lines) => lines.iter().try_for_each(|line| match line {
                Line::Comment(text) => self.comment(column, text),
                Line::Item(item, inline) => self.after('-', item, inline.as_ref(), column),
            }),
            _ => Ok(()),
        }
    }

    fn after(
        &mut self,
        mark: char,
        node: &Node,
        inline: Option<&String>,
        column: usize,
    ) -> Result<(), Error> {
        let inner = if mark == '-' { column + 2 } else { next_level(column) };
        self.pending = format!("{:column$}{mark} ", self.pending);
        self.block(node, inner)?;
        if has_items(node) {
            return Ok(());
        }
        self.start(column, "")?;
        self.scalar(node, inline, inner, inner - column)
    }

    fn entry(
        &mut self,
        key: &str,
        value: &Node,
        inline: Option<&String>,
        column: usize,
    ) -> Result<(), Error> {
        if key.len() > MAX_SIMPLE_KEY_BYTES || key.contains(['\n', '\r']) {
            self.after('?', &Node::Text(key.to_owned()), None, column)?;
            return self.after(':', value, inline, column);
        }
        let inner = next_level(column);
        if has_items(value) {
            self.start(column, &format!("{}:\n", one_line(key)))?;
            return self.block(value, inner);
        }
        self.start(column, &format!("{}: ", one_line(key)))?;
        self.scalar(value, inline, inner, inner - column)
    }

    /// The lines of a long text start in that column, which is `indent` deeper than its key or its dash.
    fn scalar(
        &mut self,
        node: &Node,
        inline: Option<&String>,
        column: usize,
        indent: usize,
    ) -> Result<(), Error> {
        let (first, rest) = match node {
            Node::Map(_) => ("{}".to_owned(), ""),
            Node::List(_) => ("[]".to_owned(), ""),
            Node::Float(value) => (float(*value, -4..6, 2), ""),
            Node::Word(word) => (word.clone(), ""),
            Node::Text(text) if fits_a_block(text) => (block_header(text, indent), &**text),
            Node::Text(text) => (one_line(text), ""),
        };
        let inline = inline.map(|text| format!(" #{text}")).unwrap_or_default();
        self.output.push(&format!("{first}{inline}\n"))?;
        rest.split_terminator('\n').try_for_each(|line| {
            let column = if line.is_empty() { 0 } else { column };
            self.output.push(&format!("{:column$}{line}\n", ""))
        })
    }
}

fn next_level(column: usize) -> usize {
    (column / STEP + 1) * STEP
}

fn has_items(node: &Node) -> bool {
    match node {
        Node::Map(lines) => items(lines).next().is_some(),
        Node::List(lines) => items(lines).next().is_some(),
        _ => false,
    }
}

fn is_printable(c: char) -> bool {
    matches!(c, ' '..='~' | '\u{a0}'..='\u{fffd}') && !matches!(c, '\u{feff}' | '\u{2028}' | '\u{2029}')
}

fn fits_a_block(text: &str) -> bool {
    text.contains('\n')
        && text.chars().all(|c| is_printable(c) || matches!(c, '\n' | '\t'))
        && !(text.ends_with(' ') || text.contains(" \n") || text.starts_with('\t'))
}

fn block_header(text: &str, indent: usize) -> String {
    let indent = if text.starts_with([' ', '\n']) { indent.to_string() } else { String::new() };
    let ending = match text.strip_suffix('\n') {
        None => "-",
        Some(rest) if rest.is_empty() || rest.ends_with('\n') => "+",
        Some(_) => "",
    };
    format!("|{indent}{ending}")
}

fn one_line(text: &str) -> String {
    let is_indicator = |mark: &str| text == mark || text.starts_with(&format!("{mark} "));
    let looks_like_syntax = text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        || text.ends_with([' ', ':'])
        || ["?", "-"].into_iter().any(is_indicator)
        || ["---", "..."].into_iter().any(|marker| text.starts_with(marker))
        || [": ", " #"].into_iter().any(|mark| text.contains(mark));
    match text {
        "<<" => "!!merge <<".to_owned(),
        _ if looks_like_another_type(text) || !text.chars().all(is_printable) => double_quoted(text),
        _ if looks_like_syntax => format!("'{}'", text.replace('\'', "''")),
        _ => text.to_owned(),
    }
}

fn looks_like_another_type(text: &str) -> bool {
    static TIME: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let (date, clock) = (r"\d{4}-\d\d?-\d\d?", r"\d\d?:\d\d?:\d\d?(\.\d+)?");
        let base_60 = r"[-+]?\d[\d_]*(:[0-5]?\d)+(\.[\d_]*)?";
        Regex::new(&format!(r"(?-u)^({date}([Tt]{clock}(Z|[-+]\d\d:\d\d)| {clock})?|{base_60})$")).ok()
    });
    !scalar::resolve(text, true, None).is_ok_and(|value| value.is_string())
        || TIME.as_ref().is_some_and(|time| time.is_match(text))
}

fn double_quoted(text: &str) -> String {
    const NAMED: [(char, char); 14] = [
        ('\0', '0'),
        ('\x07', 'a'),
        ('\x08', 'b'),
        ('\t', 't'),
        ('\n', 'n'),
        ('\x0b', 'v'),
        ('\x0c', 'f'),
        ('\r', 'r'),
        ('\x1b', 'e'),
        ('"', '"'),
        ('\\', '\\'),
        ('\u{85}', 'N'),
        ('\u{2028}', 'L'),
        ('\u{2029}', 'P'),
    ];
    let escape = |c: char| match (NAMED.iter().find(|(named, _)| *named == c), u32::from(c)) {
        (Some((_, name)), _) => format!("\\{name}"),
        _ if is_printable(c) => c.to_string(),
        (_, code @ ..=0xff) => format!("\\x{code:02X}"),
        (_, code @ ..=0xffff) => format!("\\u{code:04X}"),
        (_, code) => format!("\\U{code:08X}"),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
