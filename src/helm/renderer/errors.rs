//! Helm's errors, for people.

use std::{collections::HashSet, path::Path};

use super::protocol::Failure;
use crate::api::some_of;

const HOW_TO_INSTALL: &str = "install Helm 4 from https://helm.sh/docs/intro/install/, or set --helm to it";
const WITHHELD: &str = "(details withheld: they may quote Secret content)";

pub fn is_about_schema(failure: &Failure) -> bool {
    matches!(failure, Failure::Helm(text) if text.starts_with("values don't meet the specifications"))
}

/// Of an error about a sensitive render, only the kind and the place are shown, and what one of the `public` errors
/// has too. Those come from renders with stand-ins for the Secrets' values.
pub fn describe(failure: &Failure, is_sensitive: bool, public: &[String]) -> String {
    let text = match failure {
        Failure::Other(message) | Failure::Transient(message) => return message.clone(),
        Failure::HelmTooOld => return format!("this version of Helm is too old; {HOW_TO_INSTALL}"),
        Failure::Helm(text) => text,
    };
    let all = words(text);
    // Helm checks the version before it reads any value.
    if !is_sensitive
        || text.starts_with("chart requires kubeVersion")
        || public.iter().any(|it| words(it) == all)
    {
        return all.join(" ");
    }
    if is_about_schema(failure) {
        // A key may be a Secret's too, but seldom is. A value that is quoted has its line breaks escaped.
        let public: HashSet<_> = public.iter().flat_map(|text| text.lines()).collect();
        let problems = text.lines().filter_map(|line| {
            let (path, cause) = line.trim_start().strip_prefix("- at '")?.split_once("':")?;
            let path = if path.is_empty() { "/" } else { path };
            Some(if public.contains(line) { format!("{path} ({})", cause.trim()) } else { path.to_owned() })
        });
        return format!("the values do not meet the chart's schema at {} {WITHHELD}", some_of(problems));
    }
    // Helm names the template before it gives the template's own message.
    let Some(place) = all.iter().take(6).position(|word| word.contains("/templates/")) else {
        return format!("Helm fails {WITHHELD}");
    };
    let shared =
        public.iter().map(|other| shared_ends(&all, &words(other))).filter(|(start, _)| *start > place);
    match shared.max() {
        Some((start, end)) => {
            [&all[..start], &["***"], &all[all.len() - end..], &[WITHHELD]].concat().join(" ")
        }
        None => format!("Helm fails at {} {WITHHELD}", all[place].trim_matches(['(', ')', ':'])),
    }
}

fn words(text: &str) -> Vec<&str> {
    text.split("Use --debug flag").next().unwrap_or_default().split_whitespace().collect()
}

/// How many words both have in common at the start, and at the end.
fn shared_ends(a: &[&str], b: &[&str]) -> (usize, usize) {
    let start = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    (start, a[start..].iter().rev().zip(b[start..].iter().rev()).take_while(|(a, b)| a == b).count())
}

pub fn not_found(helm: &Path) -> String {
    format!("{} was not found; {HOW_TO_INSTALL}", helm.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sensitive_error_keeps_only_its_place() {
        for (text, place) in [
            (
                "execution error at (web/templates/a.yaml:3:4): hunter2 is bad",
                "at web/templates/a.yaml:3:4 (",
            ),
            ("YAML parse error on web/templates/a.yaml: hunter2", "at web/templates/a.yaml ("),
            (
                "values don't meet the specifications:\nweb:\n- at '/db/port': 'hunter2' is bad",
                "at /db/port (",
            ),
            ("failed to parse -: a b c d hunter2/templates/", "Helm fails ("),
        ] {
            let failure = Failure::Helm(text.to_owned());
            let shown =
                describe(&failure, true, &["another error at (web/templates/b.yaml): is bad".to_owned()]);
            assert!(shown.contains(place) && !shown.contains("hunter2"), "{shown}");
            assert!(describe(&failure, false, &[]).contains("hunter2"));
        }
    }

    #[test]
    fn it_also_keeps_what_the_error_with_stand_ins_has() {
        for (text, expected) in [
            ("error at (web/templates/a): set a host", "error at (web/templates/a): set a host"),
            (
                "error at (web/templates/a): login=SECRET is too short",
                "error at (web/templates/a): *** is too short (",
            ),
            (
                "values don't meet the specifications:\n- at '/a': 'SECRET' is bad\n- at '/b': too low",
                "at /a, /b (too low) (",
            ),
        ] {
            let failure = Failure::Helm(text.replace("SECRET", "hunter2 hunter3"));
            let shown = describe(&failure, true, &[text.replace("SECRET", "stand-in")]);
            assert!(shown.contains(expected) && !shown.contains("hunter"), "{shown}");
        }
    }
}
