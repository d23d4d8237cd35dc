//! What the conditions of a custom resource say, going by the words in their types and reasons.

use std::collections::HashSet;

use serde_json::Value;

use crate::{
    health::{
        status::{Detail, Health},
        subject::{Assessment, Evidence, Object, require, shown_name, truth},
        words::{Tone, Words, is_among},
    },
    object::items,
};

/// These are about the whole object, so each must be true if it is there. `Ready` comes last, because it seldom
/// names the cause.
pub(in crate::health) const MAIN_TYPES: &str = "Accepted Programmed ResolvedRefs Synced Reconciled Installed Established Complete Succeeded Healthy Available Ready";

pub(super) fn assess(object: Object<'_>) -> Result<Evidence, Health> {
    let own = assess_list(object)?;
    let parts = current_parts(object).into_iter().map(assess_list).collect::<Result<Vec<_>, _>>()?;
    Ok(own.max(Evidence::good_if(parts.iter().any(|part| *part != Evidence::None))))
}

pub(super) fn is_true(object: Object<'_>, kind: &str) -> bool {
    let condition = object.condition(kind);
    truth(&condition["status"]) == Some(true) && object.is_current(&condition["observedGeneration"])
}

pub(in crate::health) fn require_type(object: Object<'_>, kind: &str) -> Assessment {
    require(!object.condition(kind).is_null() || may_be_false(object, kind), || {
        format!("no {kind} condition yet")
    })
}

/// The Gateway API reports for each parent, ancestor and listener, and OpenShift for each router.
fn current_parts(object: Object<'_>) -> Vec<Object<'_>> {
    let is_current = |part: &&Value| {
        items(&part["conditions"]).iter().all(|condition| object.is_current(&condition["observedGeneration"]))
    };
    // The entry of a former parent may stay behind, so an outdated one counts only for a parent that has yet
    // to report on this generation.
    let parents = items(object.status("parents"));
    let mut awaited: HashSet<_> =
        items(&object.0["spec"]["parentRefs"]).iter().map(|parent| parent["name"].as_str()).collect();
    for part in parents.iter().filter(is_current) {
        awaited.remove(&part["parentRef"]["name"].as_str());
    }
    let parents = parents
        .iter()
        .filter(|part| is_current(part) || awaited.contains(&part["parentRef"]["name"].as_str()));
    let ancestors = items(object.status("ancestors"));
    let has_current_ancestor = ancestors.iter().any(|part| is_current(&part));
    let ancestors = ancestors.iter().filter(|part| is_current(part) || !has_current_ancestor);
    let others = ["listeners", "ingress"].into_iter().flat_map(|field| items(object.status(field)));
    parents.chain(ancestors).chain(others).map(|part| object.with_status(part)).collect()
}

fn assess_list(object: Object<'_>) -> Result<Evidence, Health> {
    let is_ready = is_true(object, "Ready");
    let all = present(items(object.status("conditions"))).iter().map(|json| Condition::new(json, object));
    let all: Vec<_> = all.filter(|condition| !may_be_false(object, condition.kind)).collect();
    let current = || all.iter().filter(|condition| condition.is_current);
    if let Some(bad) = current().find(|condition| condition.reports_failure(is_ready)) {
        return Err(Health::Failed(bad.describe(if bad.holds == Some(false) { "False" } else { "True" })));
    }
    if let Some(busy) = current().find(|condition| condition.reports_work(is_ready)) {
        return Err(busy.unhealthy("True"));
    }
    for kind in MAIN_TYPES.split(' ') {
        all.iter().filter(|condition| condition.kind == kind).try_for_each(Condition::require_true)?;
    }
    if is_ready {
        return Ok(Evidence::Ready);
    }
    // A controller does not check what it has paused.
    let is_paused =
        current().any(|condition| condition.kind.ends_with("Paused") && condition.holds == Some(true));
    let details = all.iter().filter(|condition| !condition.is_for_information());
    let (is_available, mut has_doubt) = (is_true(object, "Available"), false);
    for detail in details.filter(|condition| !is_paused || condition.holds.is_some()) {
        let is_false = detail.is_current && detail.holds == Some(false);
        let is_required = match (detail.tone, detail.reason_tone()) {
            (Tone::Good, _) => true,
            (Tone::Optional, Tone::Bad | Tone::Busy) => is_false,
            (Tone::Neutral, Tone::Bad) => is_false && !is_available,
            _ => false,
        };
        if is_required {
            detail.require_true()?;
        }
        has_doubt |= is_false && detail.tone == Tone::Optional && !is_available;
    }
    // It may be the controller that is running, and not what it looks after.
    let is_good =
        |it: &Condition<'_>| it.tone.is_good() && (it.kind != "Running" || it.reason_tone() == Tone::Good);
    Ok(Evidence::good_if(
        !has_doubt && current().any(|condition| is_good(condition) && condition.holds == Some(true)),
    ))
}

/// Some controllers append a true condition for each state that the object has been in.
fn present(conditions: &[Value]) -> &[Value] {
    let types: HashSet<_> = conditions.iter().filter_map(|condition| condition["type"].as_str()).collect();
    let are_states =
        types.len() < conditions.len() || types.iter().all(|kind| kind.chars().all(char::is_lowercase));
    let is_history =
        are_states && conditions.iter().all(|condition| truth(&condition["status"]) == Some(true));
    if is_history { &conditions[conditions.len().saturating_sub(1)..] } else { conditions }
}

/// An object that is scaled to zero has nothing to roll out or to make available.
fn may_be_false(object: Object<'_>, kind: &str) -> bool {
    object.0["spec"]["replicas"] == 0 && (kind.ends_with("Available") || kind == "Progressing")
}

struct Condition<'a> {
    json: &'a Value,
    kind: &'a str,
    words: Words,
    /// What it means if the condition is true.
    tone: Tone,
    holds: Option<bool>,
    is_current: bool,
}

impl<'a> Condition<'a> {
    fn new(json: &'a Value, object: Object<'_>) -> Self {
        let kind = json["type"].as_str().unwrap_or_default();
        let words = Words::of(kind);
        let last = words.iter().next_back().map_or(Tone::Neutral, Tone::of_word);
        let tone = if is_among(kind, MAIN_TYPES) {
            Tone::Good
        } else if words.ends_with("limited started")
            || (words.ends_with("available") && words.has_any("new update updates upgrade"))
        {
            Tone::Neutral
        } else if last.is_good() && !words.is_negated() && !words.starts_with("partially") {
            // What comes before is the subject, as in `FailureDomainsReady`.
            last
        } else if words.starts_with("no") && words.tone() != Tone::Good {
            // Whether `NoDiskPressure` or `NoBackupsReady` is good news depends on more than its words.
            Tone::Neutral
        } else {
            words.tone()
        };
        let is_current = object.is_current(&json["observedGeneration"]);
        Self { json, kind, words, tone, holds: truth(&json["status"]), is_current }
    }

    fn reason(&self) -> Words {
        Words::of(self.json["reason"].as_str().unwrap_or_default())
    }

    fn reason_tone(&self) -> Tone {
        self.reason().tone()
    }

    fn reports_failure(&self, is_ready: bool) -> bool {
        match self.holds {
            // Work has stopped, and not because it is done.
            Some(false) => {
                (self.kind == "Progressing" || (self.tone == Tone::Busy && !is_ready))
                    && self.reason_tone() == Tone::Bad
            }
            Some(true) => self.tone == Tone::Bad,
            // Some controllers list their errors as conditions without a status.
            None => self.tone == Tone::Bad && self.json["status"].is_null(),
        }
    }

    /// Beside `Ready`, only work on the object as a whole counts: `Updating`, but not `BackupInProgress`.
    fn reports_work(&self, is_ready: bool) -> bool {
        if self.holds != Some(true) {
            return false;
        }
        if self.kind == "Progressing" {
            // It stays true after a Deployment's rollout, with a reason such as `NewReplicaSetAvailable`.
            return !is_ready && !self.reason_tone().is_good();
        }
        let is_about_whole = self.words.iter().next().is_some_and(|word| Tone::of_word(word) == Tone::Busy);
        match self.tone {
            Tone::Busy => !is_ready || is_about_whole,
            Tone::Doubtful => !is_ready && !self.is_for_information(),
            _ => false,
        }
    }

    /// Knative and Cluster API mark such conditions, and others give a reason such as `Disabled`.
    fn is_for_information(&self) -> bool {
        let reason = self.reason();
        let is_unwanted =
            reason.is_negated() && reason.has_any("applicable configured enabled needed requested required");
        self.json["severity"] == "Info" || is_unwanted || reason.has_any("disabled skipped")
    }

    fn require_true(&self) -> Assessment {
        require(self.is_current, || {
            format!("its {} condition is for an older generation", self.shown_kind())
        })?;
        match self.holds {
            Some(true) if self.kind == "Complete" && self.reason_tone() == Tone::Bad => {
                Err(Health::Failed(self.describe("True, but it has failed")))
            }
            Some(true) => Ok(()),
            Some(false) => Err(self.unhealthy("not True")),
            None => Err(Health::Progressing(self.describe("not True"))),
        }
    }

    /// The reason tells whether waiting will help.
    fn unhealthy(&self, state: &str) -> Health {
        let has_failed = self.reason_tone() == Tone::Bad
            || (self.reason().is_negated() && self.reason().has_any("allowed permitted"));
        if has_failed {
            Health::Failed(self.describe(state))
        } else {
            Health::Progressing(self.describe(state))
        }
    }

    fn shown_kind(&self) -> &str {
        shown_name(self.kind, "a condition")
    }

    fn describe(&self, state: &str) -> Detail {
        Object::describe(self.json, self.shown_kind(), state)
    }
}
