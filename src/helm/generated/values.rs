//! Decides which value a generated field gets.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
};

use aho_corasick::{AhoCorasick, MatchKind};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::fields::{Field, is_reordering};
use crate::text::MAX_OBJECT_BYTES;

/// How much generated text is searched for in other fields. A certificate has 2 KiB.
const MAX_SEARCHED_BYTES: usize = 1 << 20;

/// The generated values that have an earlier one. Other fields may repeat them, as a URL repeats a password.
pub struct KeptValues {
    is_empty: bool,
    first: Replacements,
    second: Replacements,
}

impl KeptValues {
    pub fn new<'a>(fields: impl Iterator<Item = &'a Field>) -> Self {
        let kept: Vec<_> =
            fields.filter(|field| field.fits() && !is_reordering(&field.first, &field.second)).collect();
        Self {
            is_empty: kept.is_empty(),
            first: Replacements::new(kept.iter().map(|field| field.texts()).map(|[new, _, old]| (new, old))),
            second: Replacements::new(kept.iter().map(|field| field.texts()).map(|[_, new, old]| (new, old))),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// The earlier value if it still fits. Otherwise the kept values are put into both renders of the field, and if
    /// those then agree, nothing else in it is generated.
    pub fn value_for(&self, field: &Field) -> Option<Value> {
        if field.fits() {
            return Some(field.earlier.clone());
        }
        let [first, second, _] = field.texts();
        let text =
            self.first.apply(&first).filter(|text| Some(text) == self.second.apply(&second).as_ref())?;
        let was_decoded = field.first.as_str()? != first;
        Some(if was_decoded { STANDARD.encode(text) } else { text }.into())
    }
}

impl Field {
    /// The first, the second and the earlier value.
    fn texts(&self) -> [Cow<'_, str>; 3] {
        [&self.first, &self.second, &self.earlier].map(|value| match value.as_str() {
            Some(text) if self.is_base64 => {
                let decoded = STANDARD.decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                decoded.map_or(text.into(), Cow::Owned)
            }
            Some(text) => text.into(),
            None => value.to_string().into(),
        })
    }

    /// Whether there is an earlier value, and it has what both renders agree on. A configuration file can have a
    /// password beside a setting that the new render is meant to change.
    fn fits(&self) -> bool {
        if self.earlier.is_null() || is_reordering(&self.first, &self.earlier) {
            return !self.earlier.is_null();
        }
        let texts = self.texts();
        let [first, second, earlier] = texts.each_ref().map(|text| lines_outside_pem(text));
        if first.len() != second.len() {
            return has_shared_words(&words(&first), &words(&second), &words(&earlier));
        }
        first.len() == earlier.len()
            && first
                .iter()
                .zip(&second)
                .zip(&earlier)
                .all(|((first, second), earlier)| line_fits(first, second, earlier))
    }
}

fn line_fits(first: &str, second: &str, earlier: &str) -> bool {
    if first == second {
        return first == earlier;
    }
    let [first, second, earlier] = [first, second, earlier].map(|line| words(&[line]));
    // Random text may have separators in it.
    if first.len() != second.len() {
        return has_shared_words(&first, &second, &earlier);
    }
    let (shared, differing): (Vec<_>, Vec<_>) =
        (0..first.len()).partition(|index| first[*index] == second[*index]);
    // Two timestamps agree in the date, the hour and the minute.
    let is_number = |word: &str| word.chars().all(|c| c.is_ascii_digit() || "+-./TZ".contains(c));
    let is_timestamp = differing.iter().all(|index| is_number(first[*index]));
    let is_date = |word: &str| is_number(word) || (word.len() == 3 && word.starts_with(char::is_uppercase));
    let mut shared = shared.into_iter().filter(|index| !(is_timestamp && is_date(first[*index])));
    shared.all(|index| earlier.len() == first.len() && earlier[index] == first[index])
}

/// Whether `earlier` has the words that both renders have, in order. Single characters agree by chance.
fn has_shared_words(first: &[&str], second: &[&str], earlier: &[&str]) -> bool {
    let (second, mut earlier) = (second.iter().collect::<HashSet<_>>(), earlier.iter());
    first
        .iter()
        .filter(|word| word.len() > 1 && second.contains(word))
        .all(|word| earlier.any(|old| old == word))
}

/// Two certificates that are made in the same second have lines in common.
fn lines_outside_pem(text: &str) -> Vec<&str> {
    let mut is_inside = false;
    let is_outside = |line: &&str| {
        let was_inside = is_inside;
        is_inside = line.contains("-----BEGIN ") || (is_inside && !line.contains("-----END "));
        !was_inside
    };
    text.lines().filter(is_outside).collect()
}

/// Base64, a UUID and a password's hash are one word each.
fn words<'a>(lines: &[&'a str]) -> Vec<&'a str> {
    let all =
        lines.iter().flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"+/_-.$".contains(c)));
    all.filter(|word| !word.is_empty()).collect()
}

struct Replacements {
    searcher: Option<AhoCorasick>,
    earlier: Vec<String>,
}

impl Replacements {
    /// Takes pairs of a new and an earlier text. A new text with two earlier ones is left out.
    fn new<'a>(pairs: impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)>) -> Self {
        let (mut known, mut bytes) = (BTreeMap::new(), 0);
        for (new, earlier) in pairs.filter(|(new, _)| !new.is_empty() && new.len() <= MAX_SEARCHED_BYTES) {
            bytes += new.len();
            if bytes > MAX_SEARCHED_BYTES {
                break;
            }
            let encoded = (STANDARD.encode(&*new), STANDARD.encode(&*earlier));
            for (new, earlier) in [(new.into_owned(), earlier.into_owned()), encoded] {
                known.entry(new).or_insert_with(|| Some(earlier.clone())).take_if(|other| *other != earlier);
            }
        }
        let (new, earlier): (Vec<_>, _) =
            known.into_iter().filter_map(|(new, earlier)| Some((new, earlier?))).unzip();
        let searcher = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(new).ok();
        Self { searcher, earlier }
    }

    /// `None` if the result is too large.
    fn apply(&self, text: &str) -> Option<String> {
        let mut replaced = String::new();
        self.searcher.as_ref()?.replace_all_with(text, &mut replaced, |found, _, replaced| {
            replaced.push_str(&self.earlier[found.pattern()]);
            replaced.len() <= MAX_OBJECT_BYTES
        });
        (replaced.len() <= MAX_OBJECT_BYTES).then_some(replaced)
    }
}
