//! Drift: what differs, who changed it, and when repairs slow down because another controller undoes them.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use crate::{
    api::some_of,
    object::{Live, Manager, fields, items},
};

/// Says which fields of `body` the live object no longer has, and who has them now. Names paths and
/// managers, never values. `None` if nothing differs.
pub fn explain(body: &Value, live: &Live, manager: &Manager) -> Option<String> {
    let mut sets = Sets { ours: &Value::Null, theirs: Vec::new() };
    for owner in live.owners() {
        if owner.is(manager) {
            sets.ours = owner.fields();
        } else {
            sets.theirs.push((owner.name(), owner.fields()));
        }
    }
    let mut found = Vec::new();
    compare("", body, live.json(), &sets, &mut found);
    (!found.is_empty()).then(|| some_of(found))
}

struct Sets<'a> {
    ours: &'a Value,
    theirs: Vec<(&'a str, &'a Value)>,
}

impl<'a> Sets<'a> {
    fn step(&self, down: impl Fn(&'a Value) -> &'a Value) -> Self {
        let theirs =
            self.theirs.iter().map(|(name, set)| (*name, down(set))).filter(|(_, set)| !set.is_null());
        Self { ours: down(self.ours), theirs: theirs.collect() }
    }

    fn steps(&self) -> impl Iterator<Item = fields::PathElement<'a>> {
        let all = std::iter::once(self.ours).chain(self.theirs.iter().map(|(_, set)| *set));
        all.flat_map(fields::children).map(|(step, _)| step)
    }
}

fn compare(path: &str, wanted: &Value, live: &Value, sets: &Sets<'_>, found: &mut Vec<String>) {
    let taken_whole = sets.ours.is_null() && sets.theirs.iter().any(|(_, set)| fields::is_leaf(set));
    let differs = match (wanted, live) {
        (Value::Object(map), Value::Object(_)) if !taken_whole => {
            for (name, child) in map {
                let below = sets.step(|set| fields::field(set, name));
                compare(&format!("{path}.{name}"), child, &live[name], &below, found);
            }
            false
        }
        (Value::Array(list), Value::Array(_)) if sets.steps().next().is_some() => {
            for (index, item) in list.iter().enumerate() {
                let step = sets.steps().find(|step| step.selects(item));
                let counterpart = step.map_or(&Value::Null, |step| step.follow(live));
                let below = sets.step(|set| fields::item(set, item));
                compare(&format!("{path}[{index}]"), item, counterpart, &below, found);
            }
            false
        }
        // What we still own, nobody changed, however the server has chosen to spell it.
        _ if fields::is_leaf(sets.ours) && !live.is_null() => false,
        (Value::Object(map), Value::Object(actual)) => actual.len() > map.len() || !covers(live, wanted),
        _ => !covers(live, wanted),
    };
    if differs {
        found.push(match sets.theirs.first() {
            Some((name, _)) => format!("{path} was changed by {name}"),
            None if live.is_null() => format!("{path} was removed"),
            None => format!("{path} was changed"),
        });
    }
}

/// Whether `live` is `wanted` plus defaults, less the empty values that a server drops.
fn covers(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(map) => map.iter().all(|(name, child)| covers(&live[name], child)),
        Value::Array(list) => {
            list.len() == items(live).len() && items(live).iter().zip(list).all(|(l, w)| covers(l, w))
        }
        Value::Null => true,
        _ => live == wanted || (live.is_null() && (wanted == "" || wanted == false || wanted == 0)),
    }
}

/// Counts the repairs of one object. Many in quick succession mean that another controller undoes them.
#[derive(Clone, Copy, Debug)]
pub struct RepairBackoff {
    repairs: u32,
    last_repair: Instant,
    /// When the drift that is not repaired yet was first seen.
    drifted: Option<Instant>,
}

impl RepairBackoff {
    const REPAIRS_WITHOUT_PAUSE: u32 = 10;
    /// A repair that holds for this long resets the backoff.
    const RESET_AFTER: Duration = Duration::from_secs(5);

    pub fn new(now: Instant) -> Self {
        Self { repairs: 0, last_repair: now, drifted: None }
    }

    /// Notes drift. Returns when it may be repaired, unless that is now.
    pub fn pause_until(&mut self, now: Instant) -> Option<Instant> {
        if *self.drifted.get_or_insert(now) > self.last_repair + Self::RESET_AFTER {
            self.repairs = 0;
        }
        let excess = self.repairs.checked_sub(Self::REPAIRS_WITHOUT_PAUSE)?;
        let pause = Duration::from_secs(2u64.saturating_pow(excess).min(30));
        Some(self.last_repair + pause).filter(|until| *until > now)
    }

    pub fn repaired(&mut self, now: Instant) {
        *self = Self { repairs: self.repairs.saturating_add(1), last_repair: now, drifted: None };
    }

    /// When the backoff resets if the last repair holds. `None` once that time has come.
    pub fn active_until(&self, now: Instant) -> Option<Instant> {
        Some(self.last_repair + Self::RESET_AFTER).filter(|end| *end > now)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn explained(wanted: &Value, live: &Value, ours: &Value, theirs: &Value) -> Option<String> {
        let manager = Manager::new("a", "b", "c");
        let entries = json!([
            {"manager": manager.as_str(), "operation": "Apply", "fieldsV1": {"f:spec": ours}},
            {"manager": "kubectl-edit", "operation": "Update", "fieldsV1": {"f:spec": theirs}},
        ]);
        let live = Live::of(json!({"metadata": {"managedFields": entries}, "spec": live}));
        explain(&json!({"spec": wanted}), &live, &manager)
    }

    #[test]
    fn only_fields_that_we_lost_and_that_differ_are_drift() {
        let wanted = json!({"cpu": 0.5, "a": 1, "b": 1, "c": 1, "empty": [], "selector": {"x": "1"}});
        let live = json!({"cpu": "500m", "a": 2, "c": 1, "extra": 1, "selector": {"x": "1", "y": "2"}});
        let theirs = json!({"f:a": {}, "f:c": {}, "f:extra": {}, "f:selector": {}});
        assert_eq!(
            explained(&wanted, &live, &json!({"f:cpu": {}}), &theirs).unwrap(),
            ".spec.a was changed by kubectl-edit, .spec.b was removed, .spec.selector was changed by kubectl-edit"
        );
    }

    #[test]
    fn items_that_others_add_to_a_keyed_list_are_no_drift() {
        let owns = |name: &str| json!({"f:env": {format!(r#"k:{{"name":"{name}"}}"#): {"f:name": {}}}});
        let (wanted, live) =
            (json!({"env": [{"name": "a"}]}), json!({"env": [{"name": "b"}, {"name": "a"}]}));
        assert_eq!(explained(&wanted, &live, &owns("a"), &owns("b")), None);
    }

    #[test]
    fn a_fight_backs_off_to_thirty_seconds_and_ends_when_a_repair_holds() {
        let mut now = Instant::now();
        let mut backoff = RepairBackoff::new(now);
        let mut pauses = Vec::new();
        for _ in 0..18 {
            let until = backoff.pause_until(now).unwrap_or(now);
            pauses.push((until - now).as_secs());
            now = until;
            assert_eq!(backoff.pause_until(now), None);
            backoff.repaired(now);
        }
        assert_eq!(pauses[9..], [0, 1, 2, 4, 8, 16, 30, 30, 30]);
        assert_eq!(backoff.pause_until(now + Duration::from_secs(6)), None);
    }
}
