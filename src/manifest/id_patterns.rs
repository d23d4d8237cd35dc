//! Identities that still have placeholders, and a quick way to tell whether an object could match one.

use std::{
    collections::{BTreeSet, HashMap},
    sync::OnceLock,
};

use aho_corasick::AhoCorasick;

use super::placeholder::{Piece, could_become, split};
use crate::object::ObjectId;

#[derive(Default)]
pub struct IdPatterns {
    patterns: BTreeSet<ObjectId>,
    /// For cluster-scoped objects and for namespaced ones. Each is built at its first lookup.
    indexes: [OnceLock<Index>; 2],
}

/// Files each pattern under one piece of its literal text: the one that the fewest other patterns have.
struct Index {
    literals: Option<AhoCorasick>,
    by_literal: Vec<Vec<ObjectId>>,
    without_literals: Vec<ObjectId>,
}

impl IdPatterns {
    pub fn insert(&mut self, pattern: ObjectId) {
        self.patterns.insert(pattern);
        self.indexes = Default::default();
    }

    /// Whether some values for the placeholders would turn one of the patterns into `id`.
    pub fn could_match(&self, id: &ObjectId) -> bool {
        if self.patterns.is_empty() {
            return false;
        }
        let is_namespaced = !id.namespace.is_empty();
        let scoped = || self.patterns.iter().map(|pattern| pattern.scoped(is_namespaced)).collect();
        let index = self.indexes[usize::from(is_namespaced)].get_or_init(|| Index::new(&scoped()));
        index.candidates(id).any(|pattern| {
            fields(pattern).into_iter().zip(fields(id)).all(|(pattern, text)| could_become(pattern, text))
        })
    }
}

impl Index {
    fn new(patterns: &BTreeSet<ObjectId>) -> Self {
        let mut counts = HashMap::<&str, usize>::new();
        patterns.iter().flat_map(literals).for_each(|literal| *counts.entry(literal).or_default() += 1);
        let mut filed = HashMap::<&str, Vec<ObjectId>>::new();
        let mut without_literals = Vec::new();
        for pattern in patterns {
            match literals(pattern).min_by_key(|literal| counts[literal]) {
                Some(rarest) => filed.entry(rarest).or_default().push(pattern.clone()),
                None => without_literals.push(pattern.clone()),
            }
        }
        let (texts, mut by_literal): (Vec<_>, Vec<_>) = filed.into_iter().unzip();
        let literals = AhoCorasick::new(texts).ok();
        if literals.is_none() {
            without_literals.extend(by_literal.drain(..).flatten());
        }
        Self { literals, by_literal, without_literals }
    }

    fn candidates<'a>(&'a self, id: &'a ObjectId) -> impl Iterator<Item = &'a ObjectId> {
        let search = |literals: &'a AhoCorasick| {
            fields(id).into_iter().flat_map(move |field| literals.find_overlapping_iter(field))
        };
        let found = self.literals.iter().flat_map(search);
        found.flat_map(|found| &self.by_literal[found.pattern().as_usize()]).chain(&self.without_literals)
    }
}

fn fields(id: &ObjectId) -> [&str; 4] {
    [&id.name, &id.namespace, &id.kind, &id.group]
}

fn literals(pattern: &ObjectId) -> impl Iterator<Item = &str> {
    fields(pattern).into_iter().flat_map(split).filter_map(|piece| match piece {
        Piece::Text(text) => Some(text),
        Piece::Placeholder(..) => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config_map(namespace: &str, name: &str) -> ObjectId {
        ObjectId::new("", "ConfigMap", namespace, name)
    }

    #[test]
    fn a_pattern_matches_what_its_placeholders_could_become() {
        let mut patterns = IdPatterns::default();
        patterns.insert(config_map("team-<< var.a >>", "<< target.name >>-data"));
        assert!(patterns.could_match(&config_map("team-a", "prod-data")));
        assert!(patterns.could_match(&config_map("", "prod-data")));
        assert!(!patterns.could_match(&config_map("other", "prod-data")));
        assert!(!patterns.could_match(&config_map("team-a", "prod-data2")));
        assert!(!patterns.could_match(&ObjectId::new("", "Secret", "team-a", "prod-data")));
        patterns.insert(ObjectId::new("<< var.a >>", "<< var.b >>", "<< var.c >>", "<< var.d >>"));
        assert!(patterns.could_match(&config_map("other", "anything")));
    }

    #[test]
    fn a_lookup_among_thousands_compares_only_a_few() {
        let by_name =
            (0..2500).map(|n| config_map("ns", &format!("long-prefix-<< var.a >>-{n}-<< var.b >>")));
        let by_namespace = (0..2500).map(|n| config_map(&format!("<< var.a >>-{n}"), "same"));
        let index = Index::new(&by_name.chain(by_namespace).collect());
        for id in [config_map("ns", "long-prefix-x-1234-y"), config_map("x-1234", "same")] {
            assert!((1..10).contains(&index.candidates(&id).count()), "{id}");
        }
    }
}
