//! Which APIs a chart asks about, so that it can be rendered again when one of them appears.
//!
//! A render is costly, so an API that is only mentioned does not count, unless the
//! chart asks through a variable and there is no telling which it means.

use std::{collections::BTreeSet, sync::LazyLock, time::Duration};

use regex::Regex;

/// Far more than any real chart names.
const MAX_APIS: usize = 1000;
const API: &str = r"[-.a-z0-9]{1,253}/v[0-9][a-z0-9]{0,16}(?:/[A-Z][A-Za-z0-9]{0,62})?";

static ANYWHERE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(&format!("({API})")).ok());
static QUOTED: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(&format!("[\"`]({API})[\"`]")).ok());

static CLOCK: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\{\{[^}]*(?-u:\b)now(?-u:\b)").ok());

/// Each API is written as Helm's `.Capabilities.APIVersions` has it: `GROUP/VERSION` or `GROUP/VERSION/KIND`.
#[derive(Default)]
pub struct ApiQuestions {
    /// The literal arguments of `Has`.
    literal: BTreeSet<String>,
    /// The APIs in the string literals of templates, and in the default values.
    mentioned: BTreeSet<String>,
    has_indirect_question: bool,
    /// A template may call `now`.
    reads_clock: bool,
}

impl ApiQuestions {
    pub(super) fn add_template(&mut self, text: &str) {
        collect(&mut self.mentioned, QUOTED.as_ref(), text);
        self.reads_clock |= CLOCK.as_ref().is_some_and(|pattern| pattern.is_match(text));
        for after in text.split("APIVersions").skip(1) {
            let argument = after.strip_prefix(".Has").and_then(|rest| rest.trim_start().strip_prefix('"'));
            match argument.and_then(|rest| rest.split_once('"')) {
                Some((api, _)) => collect(&mut self.literal, ANYWHERE.as_ref(), api),
                None => self.has_indirect_question = true,
            }
        }
    }

    pub(super) fn add_values(&mut self, text: &str) {
        collect(&mut self.mentioned, ANYWHERE.as_ref(), text);
    }

    /// How far apart two renders have to be for all that is generated to differ. A timestamp often has whole seconds.
    pub fn time_to_differ(&self) -> Duration {
        Duration::from_secs(self.reads_clock.into())
    }

    /// The APIs whose appearance may change a render with these values.
    pub fn asked(&self, values: &str) -> BTreeSet<String> {
        if self.has_indirect_question { self.mentioned(values) } else { self.literal.clone() }
    }

    /// The APIs whose appearance may end a failure, which includes those of `lookup`.
    pub fn mentioned(&self, values: &str) -> BTreeSet<String> {
        let mut all: BTreeSet<_> = self.literal.union(&self.mentioned).cloned().collect();
        collect(&mut all, ANYWHERE.as_ref(), values);
        all
    }
}

fn collect(apis: &mut BTreeSet<String>, pattern: Option<&Regex>, text: &str) {
    for found in pattern.into_iter().flat_map(|pattern| pattern.captures_iter(text)) {
        if apis.len() < MAX_APIS {
            apis.insert(found[1].to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mention_counts_only_if_the_chart_asks_through_a_variable() {
        let mut questions = ApiQuestions::default();
        questions
            .add_template(r#"{{ if .Capabilities.APIVersions.Has "a.io/v1/Thing" }}apiVersion: b.io/v1"#);
        questions.add_template(r#"{{ lookup "c.io/v1beta1" "Thing" "" "" }}"#);
        let asked = |questions: &ApiQuestions| Vec::from_iter(questions.asked(r#"{"api": "d.io/v2"}"#));
        assert_eq!(asked(&questions), ["a.io/v1/Thing"]);
        questions.add_template("{{ if .Capabilities.APIVersions.Has $api }}");
        assert_eq!(asked(&questions), ["a.io/v1/Thing", "c.io/v1beta1", "d.io/v2"]);
    }
}
