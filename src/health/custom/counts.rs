//! Counts such as `status.readyReplicas`, and the numbers that they have to reach.

use serde_json::Value;

use crate::health::{
    status::Health,
    subject::{Assessment, Evidence, Object, entries, fields, require, shown_name},
    words::{Words, is_among},
};

const QUALITIES: &str = "available healthy ready updated uptodate";
const LACKS: &str = "unavailable unhealthy unready";
const GOALS: &str = "desired expected requested target wanted";
const FILLERS: &str = "count current num number of scheduled total";
/// What a workload consists of. Of other things, such as the addresses of a pool, few may be available.
const WORKERS: &str = "agent broker instance machine member node pod replica server worker";
/// The fields that say how large a workload is, whatever it consists of.
const SIZES: [&str; 4] = ["replicas", "replicaCount", "instances", "size"];
/// Each count is compared with each other, and no real status has more in one place.
const MAX_COUNTS: usize = 64;

/// The name of a count, taken apart.
struct Count<'a> {
    name: &'a str,
    value: i64,
    /// In the singular. It is empty in a name such as `numberReady`.
    noun: String,
    quality: Option<String>,
    is_goal: bool,
    is_lack: bool,
}

impl<'a> Count<'a> {
    fn new(name: &'a str, value: i64) -> Self {
        let words = Words::of(name);
        let is_noun =
            |word: &&str| ![QUALITIES, LACKS, GOALS, FILLERS, "not"].iter().any(|list| is_among(word, list));
        let noun: Vec<_> = words.iter().filter(is_noun).collect();
        let quality = words.iter().find(|word| is_among(word, QUALITIES)).map(str::to_owned);
        Self {
            name,
            value,
            noun: noun.join(" ").trim_end_matches('s').to_owned(),
            is_goal: words.has_any(GOALS),
            is_lack: words.has_any(LACKS) || (words.is_negated() && quality.is_some()),
            quality,
        }
    }

    fn all_in(section: &'a Value) -> Vec<Self> {
        let numbers = fields(section).filter_map(|(name, value)| {
            Some((name, value.as_i64().or_else(|| value.as_str()?.parse().ok())?))
        });
        numbers.take(MAX_COUNTS).map(|(name, value)| Self::new(name, value)).collect()
    }

    fn is_of_workers(&self) -> bool {
        is_among(&self.noun, WORKERS)
    }

    fn is_of_updates(&self) -> bool {
        matches!(self.quality.as_deref(), Some("updated" | "uptodate"))
    }

    /// The number that this count has to reach, by the field that is most clearly meant for it.
    fn goal(&self, status: &[Self], spec: &Value) -> Option<i64> {
        let is_size = self.is_of_workers() || self.noun.is_empty();
        let is_spare = self.quality.as_deref() == Some("available") && !self.is_of_workers();
        let fits = |other: &&Self| !other.is_lack && (other.noun == self.noun || self.noun.is_empty());
        let goals = || status.iter().filter(fits).filter(|other| other.is_goal);
        let plain = |counts: &[Count<'_>]| {
            let is_plain =
                |other: &&Count<'_>| !other.is_lack && other.quality.is_none() && other.noun == self.noun;
            counts.iter().filter(is_plain).map(|other| other.value).max().filter(|_| !is_spare)
        };
        let size = || {
            let in_status =
                |name: &&str| status.iter().find(|other| other.name == *name).map(|other| other.value);
            let in_spec = SIZES.iter().find_map(|name| spec[name].as_i64());
            in_spec.or_else(|| SIZES.iter().find_map(in_status)).filter(|_| is_size)
        };
        if let Some(own) = goals().find(|other| other.quality == self.quality) {
            return Some(own.value);
        }
        let general = goals().find(|other| other.quality.is_none()).map(|other| other.value);
        let all = general.or_else(|| plain(&Count::all_in(spec))).or_else(|| plain(status)).or_else(size)?;
        if self.is_of_updates() { updates_wanted(spec, all) } else { Some(all) }
    }
}

/// A partition keeps some replicas at the old revision on purpose, and `OnDelete` all of them.
fn updates_wanted(spec: &Value, all: i64) -> Option<i64> {
    let strategy = &spec["updateStrategy"];
    let partition = [&strategy["rollingUpdate"]["partition"], &strategy["partition"]];
    let kept = partition.into_iter().find(|kept| !kept.is_null()).map_or(Some(0), Value::as_i64)?;
    (strategy["type"] != "OnDelete").then(|| all.saturating_sub(kept))
}

pub(super) fn assess(object: Object<'_>) -> Result<Evidence, Health> {
    let mut evidence = assess_section(object.1, &object.0["spec"], &[])?;
    // A status may count for each of its parts, such as `workers` or each of the `racks`.
    for (name, part) in fields(object.1).filter(|(name, _)| !Words::of(name).is_about_another_time()) {
        evidence = evidence.max(assess_section(part, &object.0["spec"][name], &[])?);
        entries(part).try_for_each(|entry| assess_section(entry, &Value::Null, &[]).map(drop))?;
    }
    Ok(evidence)
}

/// Go leaves out a count that is zero. `declared` has the counts that the kind's schema knows.
pub(in crate::health) fn check_omitted(object: Object<'_>, declared: &[String]) -> Assessment {
    assess_section(object.1, &object.0["spec"], declared).map(drop)
}

/// Whether a count of this name says how much of a workload is ready.
pub(in crate::health) fn is_of_ready_workers(name: &str) -> bool {
    let count = Count::new(name, 0);
    let is_of_workers = count.is_of_workers() || count.noun.is_empty();
    is_of_workers && count.quality.as_deref() == Some("ready") && !count.is_goal && !count.is_lack
}

fn assess_section(section: &Value, spec: &Value, declared: &[String]) -> Result<Evidence, Health> {
    let mut counts = Count::all_in(section);
    counts.extend(declared.iter().filter(|name| section[name].is_null()).map(|name| Count::new(name, 0)));
    let mut evidence = Evidence::None;
    for count in counts.iter().filter(|count| !count.is_goal) {
        let (name, value) = (shown_name(count.name, "a count"), count.value);
        if count.is_lack && (count.is_of_workers() || count.noun.is_empty()) {
            require(value <= 0, || format!("{name} is {value}"))?;
        } else if let Some(goal) =
            count.quality.as_ref().filter(|_| !count.is_lack).and_then(|_| count.goal(&counts, spec))
        {
            require(value >= goal, || format!("{name} is {value} of {goal}"))?;
            let is_telling = !count.is_of_updates() && (goal > 0 || spec["replicas"] == 0);
            evidence = evidence.max(Evidence::good_if(is_telling));
        }
    }
    for (name, value, goal) in fields(section).filter_map(fraction) {
        require(value >= goal, || format!("{} is {value} of {goal}", shown_name(name, "a count")))?;
        evidence = evidence.max(Evidence::good_if(goal > 0));
    }
    Ok(evidence)
}

/// Counts for printer columns are often text, such as `1/3`.
fn fraction<'a>((name, text): (&'a str, &Value)) -> Option<(&'a str, u32, u32)> {
    let (value, goal) = text.as_str()?.split_once('/')?;
    let (value, goal) = (value.trim().parse().ok()?, goal.trim().parse().ok()?);
    let count = Count::new(name, 0);
    let is_telling = count.is_of_workers() || count.quality.is_some_and(|quality| quality != "available");
    (is_telling && !count.is_lack).then_some((name, value, goal))
}
