//! Computes the health status of an object from its live state.

mod builtin;
pub mod cel;
mod custom;
mod definition;
mod rules;
mod status;
mod subject;
mod words;

use k8s_openapi::jiff::Timestamp;

use self::subject::{Object, require};
pub use self::{
    cel::{
        CelCheck, CelChecks,
        query::{Query, QueryError},
    },
    definition::Definition,
    status::{Health, Passed, Report, Rule, Verdict},
};
use crate::object::{Live, is_custom_group};

/// What the object says by itself. [`Health::Undecided`] leaves the last word to its kind's [`Definition`].
pub fn assess(group: &str, kind: &str, live: &Live) -> Verdict {
    let object = Object::new(live.json());
    let is_workload = group == "apps" && kind != "ControllerRevision";
    if let Err(health) = require(!live.is_deleting(), || "being deleted".into()) {
        return health.by(Rule::Deletion);
    }
    let rule = is_custom_group(group).then(|| rules::find(group, kind)).flatten();
    if let (Err(health), false) =
        (object.is_observed(is_workload), rule.is_some_and(|rule| rule.ignores_generation))
    {
        return health.by(Rule::Generation);
    }
    if let Some(verdict) = builtin::assess(group, kind, object) {
        return verdict;
    }
    if !is_custom_group(group) {
        return Health::Healthy.by(Rule::Existence);
    }
    let conventions = custom::assess(kind, object);
    match rule {
        Some(rule) => rule.assess(live, conventions.health),
        None => conventions,
    }
}

impl Verdict {
    /// The verdict that [`assess`] has given on `live`, but never [`Health::Undecided`].
    pub fn settle(self, live: &Live, definition: &Definition, now: Timestamp) -> Self {
        let Health::Undecided(report) = self.health else { return self };
        if let Report::Missing { .. } = report {
            return definition.decide(report, now).by(Rule::Definition);
        }
        match definition.check(Object::new(live.json())) {
            Ok(()) => definition.decide(report, now).by(self.rule),
            Err(health) => health.by(Rule::Definition),
        }
    }
}

#[cfg(test)]
mod tests;
