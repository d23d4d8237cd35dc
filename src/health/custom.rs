//! The health of a custom resource, by the conventions that most controllers follow.
//!
//! Each convention speaks against an object, for it, or not at all. One voice against it is enough.

pub(super) mod conditions;
pub(super) mod containers;
pub(super) mod counts;
pub(super) mod flags;
pub(super) mod states;

use super::{
    status::{Health, Report, Rule, Verdict},
    subject::{Evidence, Object, is_filled},
    words::Tone,
};

pub(super) fn assess(kind: &str, object: Object<'_>) -> Verdict {
    if !is_filled(object.1) {
        let created = object.0["metadata"]["creationTimestamp"].as_str().and_then(|time| time.parse().ok());
        return Health::Undecided(Report::Missing { created }).by(Rule::None);
    }
    // A controller that says Ready has its own idea of which parts and how many replicas are enough.
    let is_ready = conditions::is_true(object, "Ready");
    let counts = if is_ready { Ok(Evidence::None) } else { counts::assess(object) };
    let state = states::main_tone(kind, object);
    let seems_well = state.is_some_and(Tone::is_good) || matches!(counts, Ok(Evidence::Good));
    let findings = [
        (conditions::assess(object), Rule::Conditions),
        (containers::assess(object, is_ready), Rule::Containers),
        (states::assess(kind, object, is_ready), Rule::States),
        (flags::assess(object, is_ready, seems_well), Rule::Flags),
        (counts, Rule::Counts),
    ];
    let weight = |finding: &Result<Evidence, Health>| match finding {
        Ok(evidence) => (0, *evidence),
        Err(Health::Failed(_)) => (2, Evidence::None),
        Err(_) => (1, Evidence::None),
    };
    let weightier =
        |first: (_, _), second: (_, _)| if weight(&second.0) > weight(&first.0) { second } else { first };
    match findings.into_iter().fold((Ok(Evidence::None), Rule::None), weightier) {
        (Ok(Evidence::None), rule) => Health::Undecided(Report::NotUnderstood).by(rule),
        // The word that nobody knows may be the one that matters.
        (Ok(Evidence::Good), _) if state == Some(Tone::Neutral) => {
            Health::Undecided(Report::NotUnderstood).by(Rule::None)
        }
        (Ok(Evidence::Good), rule) => Health::Undecided(Report::Good).by(rule),
        (Ok(Evidence::Ready), rule) => Health::Healthy.by(rule),
        (Err(health), rule) => health.by(rule),
    }
}
