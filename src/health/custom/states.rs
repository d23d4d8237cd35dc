//! Fields such as `status.phase`, which hold a word for the state of the object or of a part of it.

use serde_json::Value;

use crate::health::{
    status::{Detail, Health},
    subject::{Assessment, Evidence, Object, entries, fields, require, shown_name, truth},
    words::{Tone, Words, is_among},
};

const STATE_NAMES: &str = "compliance compliant health phase result stage state status";
/// These leave a name about the whole object, as in `currentState`.
const WHOLE: &str = "current overall summary";
/// For a kind whose name ends in one of these, `Running` means that it is not done yet.
const ONE_OFF_KINDS: &str = "backup experiment migration restore run snapshot workflow";
/// Lists of what the object consists of. Others may tell of what is long over.
const PARTS: &str = "components instances members pods replicas";
const MAX_DEPTH: usize = 3;

struct State<'a> {
    name: &'a str,
    text: &'a str,
    /// It is about the whole object. Other states, such as `tlsStatus`, may stay odd on one that works.
    is_main: bool,
}

pub(super) fn assess(kind: &str, object: Object<'_>, is_ready: bool) -> Result<Evidence, Health> {
    let kind = Words::of(kind);
    let is_one_off = kind.ends_with(ONE_OFF_KINDS) && !kind.has_any("cron scheduled");
    let mut states = collect(&kind, object.1, true, MAX_DEPTH);
    // An object whose spec asks for a state has nothing more to do when it is in that state.
    states.retain(|state| (state.is_main || !is_ready) && object.0["spec"][state.name] != state.text);
    let mut toned: Vec<_> = states.iter().map(|state| (Words::of(state.text).tone(), state)).collect();
    toned.sort_by_key(|(tone, _)| std::cmp::Reverse(*tone));
    let mut evidence = Evidence::None;
    for (tone, state) in toned {
        let is_unfinished = is_one_off && state.text.eq_ignore_ascii_case("running");
        let is_doubtful = tone == Tone::Doubtful || state.text.eq_ignore_ascii_case("new");
        if tone == Tone::Bad {
            return Err(Health::Failed(describe(state.name, state.text)));
        }
        if tone == Tone::Busy || (state.is_main && !is_ready && (is_doubtful || is_unfinished)) {
            return Err(Health::Progressing(describe(state.name, state.text)));
        }
        evidence = evidence.max(Evidence::good_if(state.is_main && tone.is_good()));
    }
    check_active_pods(&kind, object)?;
    Ok(evidence)
}

/// The most important of what the states of the object as a whole say. `None` if it has none.
pub(super) fn main_tone(kind: &str, object: Object<'_>) -> Option<Tone> {
    let states = collect(&Words::of(kind), object.1, true, MAX_DEPTH);
    states.iter().filter(|state| state.is_main).map(|state| Words::of(state.text).tone()).max()
}

pub(in crate::health) fn describe(name: &str, text: &str) -> Detail {
    Detail::new(format!("its {} is not a healthy one", shown_name(name, "state"))).quoting(text)
}

/// Whether a field of this name is about the whole object, as `clusterPhase` is for a `DatabaseCluster`.
pub(in crate::health) fn is_main_name(name: &Words, kind: &Words) -> bool {
    let is_general =
        |word| is_among(word, STATE_NAMES) || is_among(word, WHOLE) || kind.iter().any(|own| own == word);
    name.ends_with(STATE_NAMES) && name.iter().all(is_general)
}

/// Kinds that are modelled on Job count their running pods.
fn check_active_pods(kind: &Words, object: Object<'_>) -> Assessment {
    let has_active_pods = object.status("active").as_i64().is_some_and(|pods| pods > 0);
    require(!(kind.ends_with("job") && has_active_pods), || "it is still running".into())
}

/// A field such as `state` or `memberStatuses` may hold further states, for each of several parts too.
fn collect<'a>(kind: &Words, status: &'a Value, is_main: bool, depth: usize) -> Vec<State<'a>> {
    let mut states = Vec::new();
    for (name, value) in fields(status).filter(|_| depth > 0) {
        let words = Words::of(name);
        let is_plural = words.ends_with("states statuses");
        let is_part = is_main
            && depth == MAX_DEPTH
            && (value.is_object() || words.ends_with(PARTS))
            && !value.is_string();
        if words.is_about_another_time() || !(is_plural || is_part || words.ends_with(STATE_NAMES)) {
            continue;
        }
        let is_main = is_main && is_main_name(&words, kind);
        match value {
            Value::String(text) if !text.is_empty() && truth(value).is_none() => {
                states.push(State { name, text, is_main });
            }
            Value::Object(_) if !is_plural => states.extend(collect(kind, value, is_main, depth - 1)),
            _ => states.extend(entries(value).flat_map(|part| collect(kind, part, false, depth - 1))),
        }
    }
    states
}
