//! The syntax of placeholders, such as `<< var.NAME | default "x" | base64 >>`.
//!
//! Whatever does not have this shape is text, so shell scripts, C++ and other templates pass untouched.

use std::{fmt, sync::LazyLock};

use regex::Regex;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    Text(&'a str),
    Placeholder(Subject<'a>, Vec<Filter>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject<'a> {
    Variable(&'a str),
    TargetName,
    TargetLabel(&'a str),
    /// It stands for `<<`, so that any text can be written.
    Brackets,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    Default(String),
    Base64,
    Int,
    Bool,
    Yaml,
    Split(String),
    /// An unknown filter is most likely a typo, so it is an error rather than plain text.
    Unknown,
}

impl Filter {
    /// Whether it gives something else than text, and so must come last in a placeholder that is a whole value.
    pub fn changes_type(&self) -> bool {
        matches!(self, Self::Int | Self::Bool) || self.adds_structure()
    }

    pub fn adds_structure(&self) -> bool {
        matches!(self, Self::Yaml | Self::Split(_))
    }
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(name) => write!(f, "var.{name}"),
            Self::TargetName => f.write_str("target.name"),
            Self::Brackets => f.write_str(QUOTED_BRACKETS),
            Self::TargetLabel(key) => write!(f, "target.labels.{key}"),
        }
    }
}

/// No placeholder is longer, which keeps the search for them linear.
const MAX_BYTES: usize = 4096;
const QUOTED_BRACKETS: &str = "\"<<\"";

pub fn split(text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut from = 0;
    while let Some(at) = text[from..].find("<<").map(|offset| from + offset) {
        let window = &text[at + 2..text.floor_char_boundary(at + MAX_BYTES)];
        from = at + 1;
        if let Some((piece, rest)) = placeholder(window) {
            pieces.extend((start < at).then(|| Piece::Text(&text[start..at])));
            pieces.push(piece);
            start = at + 2 + window.len() - rest.len();
            from = start;
        }
    }
    pieces.extend((start < text.len()).then(|| Piece::Text(&text[start..])));
    pieces
}

/// The first text that is not a placeholder but was probably meant as one, such as `<< vars.x >>`.
pub fn near_miss(text: &str) -> Option<&str> {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
        // An underscore does not count after capitals, which start a shell's here-document.
        let start = r"(?:(?i:vars?|variables?|targets?)[.:\[]|(?:vars?|variables?|targets?)_)";
        Regex::new(&format!(r"(?-u)<<[ \t]*[.$]?{start}[ -;=?-~]{{0,200}}>>?")).ok()
    });
    let pattern = PATTERN.as_ref().filter(|_| text.contains("<<"))?;
    split(text).into_iter().find_map(|piece| match piece {
        Piece::Text(text) => {
            // A single `>` also ends a comparison or an arrow, so it counts only after a space.
            pattern
                .find_iter(text)
                .map(|found| found.as_str())
                .find(|found| found.ends_with(">>") || found.ends_with(" >"))
        }
        Piece::Placeholder(..) => None,
    })
}

/// Whether some values for the placeholders in `pattern` would give `text`.
pub fn could_become(pattern: &str, text: &str) -> bool {
    let pieces = split(pattern);
    let mut rest = text;
    for (index, piece) in pieces.iter().enumerate() {
        let Piece::Text(literal) = *piece else { continue };
        let after = match (index == 0, index + 1 == pieces.len()) {
            (true, true) => (rest == literal).then_some(""),
            (true, false) => rest.strip_prefix(literal),
            (false, true) => rest.ends_with(literal).then_some(""),
            (false, false) => rest.split_once(literal).map(|(_, after)| after),
        };
        let Some(after) = after else { return false };
        rest = after;
    }
    true
}

/// Reads what follows `<<`, and returns the text after `>>` too.
fn placeholder(text: &str) -> Option<(Piece<'_>, &str)> {
    if let Some(rest) = skip_spaces(text).strip_prefix(QUOTED_BRACKETS) {
        return Some((
            Piece::Placeholder(Subject::Brackets, Vec::new()),
            skip_spaces(rest).strip_prefix(">>")?,
        ));
    }
    let (word, mut rest) = word(text)?;
    let subject = match (word.strip_prefix("var."), word.strip_prefix("target.labels.")) {
        (Some(name), _) if !name.is_empty() => Subject::Variable(name),
        (_, Some(key)) if !key.is_empty() => Subject::TargetLabel(key),
        _ if word == "target.name" => Subject::TargetName,
        _ => return None,
    };
    let mut filters = Vec::new();
    while let Some(after_bar) = rest.strip_prefix('|') {
        let (parsed, after) = filter(after_bar)?;
        filters.push(parsed);
        rest = after;
    }
    Some((Piece::Placeholder(subject, filters), rest.strip_prefix(">>")?))
}

fn filter(text: &str) -> Option<(Filter, &str)> {
    let (name, rest) = word(text)?;
    let mut literals = serde_json::Deserializer::from_str(rest).into_iter::<String>();
    let literal = if rest.starts_with('"') { literals.next().and_then(Result::ok) } else { None };
    Some(match (name, literal) {
        ("default", Some(value)) => (Filter::Default(value), skip_spaces(&rest[literals.byte_offset()..])),
        ("split", Some(separator)) if !separator.is_empty() => {
            (Filter::Split(separator), skip_spaces(&rest[literals.byte_offset()..]))
        }
        (_, Some(_)) => (Filter::Unknown, skip_spaces(&rest[literals.byte_offset()..])),
        ("default" | "split", None) => (Filter::Unknown, word(rest).map_or(rest, |(_, after)| after)),
        ("base64", None) => (Filter::Base64, rest),
        ("int", None) => (Filter::Int, rest),
        ("bool", None) => (Filter::Bool, rest),
        ("yaml", None) => (Filter::Yaml, rest),
        (_, None) => (Filter::Unknown, rest),
    })
}

/// The next word, and what follows it, both without the spaces around.
fn word(text: &str) -> Option<(&str, &str)> {
    let text = skip_spaces(text);
    let end = text.find(|c: char| c.is_whitespace() || matches!(c, '|' | '<' | '>' | '"'))?;
    (end > 0).then(|| (&text[..end], skip_spaces(&text[end..])))
}

fn skip_spaces(text: &str) -> &str {
    text.trim_start_matches([' ', '\t'])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn other_uses_of_angle_brackets_are_text() {
        for text in [
            "cat <<EOF >> out\n${HOME} {{ x }}\nEOF",
            "cat <<< var.x",
            "std::cout << var.x << y >> z",
            "<< target.nothing >>",
            "<< var. >>",
            "<< var.a\n>>",
            "<< var.a",
            "<<",
        ] {
            assert_eq!(split(text), [Piece::Text(text)]);
        }
    }

    #[test]
    fn names_take_dots_and_slashes_and_defaults_take_anything() {
        let filters = vec![Filter::Default(">> \"|".into()), Filter::Base64];
        let pieces = split(r#"<<<target.labels.a.io/b|default ">> \"|" | base64>>>"#);
        assert_eq!(
            pieces,
            [Piece::Text("<"), Piece::Placeholder(Subject::TargetLabel("a.io/b"), filters), Piece::Text(">")]
        );
    }

    #[test]
    fn a_pattern_fits_only_texts_with_its_fixed_parts() {
        let fits = |pattern| ["a-prod-data", "a-data", "prod-data2"].map(|text| could_become(pattern, text));
        assert_eq!(fits("a-<< var.x >>-data"), [true, false, false]);
        assert_eq!(fits("<< var.x >>-data"), [true, true, false]);
        assert_eq!(fits("<< var.x >>prod<< var.y >>"), [true, false, true]);
        assert_eq!(fits("a-data"), [false, true, false]);
    }

    proptest! {
        #[test]
        fn text_without_a_placeholder_comes_back_whole(text in r#"(<<|>>|var\.|target\.name|[ |"\\aé<\n]|default|int){0,16}"#) {
            let pieces = split(&text);
            if pieces.iter().all(|piece| matches!(piece, Piece::Text(_))) {
                prop_assert_eq!(pieces, if text.is_empty() { vec![] } else { vec![Piece::Text(&text)] });
            }
        }

        #[test]
        fn a_placeholder_is_found_between_any_texts(
            before in "[<> |aé\n]{1,8}",
            name in "[a-zA-Z0-9._/é-]{1,12}",
            default in "\\PC{0,8}",
            after in "[<> |aé\n]{1,8}",
        ) {
            let text = format!("{before}<< var.{name} | default {} >>{after}", serde_json::json!(default));
            let placeholder = Piece::Placeholder(Subject::Variable(&name), vec![Filter::Default(default)]);
            prop_assert_eq!(split(&text), [Piece::Text(&before), placeholder, Piece::Text(&after)]);
        }
    }

    #[test]
    fn a_near_miss_is_told_from_a_placeholder_and_from_other_languages() {
        let misses = [
            "<< vars.x >>",
            "<<Var.x>>",
            "<< .var.x >>",
            "<< variables.x | int >>",
            "<< target.label.tier >>",
            "<< target.Name >>",
            "<< var.x >",
            "<< var_x >>",
            "<< var.x default \"a\" >>",
        ];
        for miss in misses {
            assert_eq!(near_miss(&format!("<< var.a >> {miss} b")), Some(miss));
        }
        for text in [
            "<< var.x >>",
            "cat <<EOF >> a",
            "cout << vars.size() << x >> y",
            "a << var.b->c",
            "<<: *a",
            "cat <<TARGET_LIST >> a",
            "<< \"<<\" >> vars.x >>",
        ] {
            assert_eq!(near_miss(text), None, "{text}");
        }
    }
}
