//! Helm's errors, for people.

use super::protocol::Failure;
use crate::api::some_of;

const WITHHELD: &str = "(details withheld: they may quote Secret content)";

/// Of an error about a sensitive render, only the kind and the place are shown.
pub fn describe(failure: &Failure, is_sensitive: bool) -> String {
    let text = match failure {
        Failure::Other(message) | Failure::Transient(message) => return message.clone(),
        Failure::Helm(text) => text.split("Use --debug flag").next().unwrap_or_default(),
    };
    // Helm says this before it reads any value.
    if !is_sensitive || text.starts_with("chart requires kubeVersion") {
        return text.split_whitespace().collect::<Vec<_>>().join(" ");
    }
    if text.starts_with("values don't meet the specifications") {
        // A key may be a Secret's too, but seldom is. A value that is quoted has its line breaks escaped.
        let paths =
            text.lines().filter_map(|line| line.trim_start().strip_prefix("- at '")?.split_once("':"));
        let paths = paths.map(|(path, _)| if path.is_empty() { "/" } else { path });
        return format!("the values do not meet the chart's schema at {} {WITHHELD}", some_of(paths));
    }
    // Helm names the template before it gives the template's own message.
    let mut words = text.split([' ', '(', ')', '\n']).take(6);
    match words.find(|word| word.contains("/templates/")) {
        Some(place) => format!("Helm fails at {} {WITHHELD}", place.trim_end_matches(':')),
        None => format!("Helm fails {WITHHELD}"),
    }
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
            let shown = describe(&failure, true);
            assert!(shown.contains(place) && !shown.contains("hunter2"), "{shown}");
            assert!(describe(&failure, false).contains("hunter2"));
        }
    }
}
