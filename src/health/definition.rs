//! What a CRD says about the status of its objects, in its printer columns and its schema.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    custom::{conditions, counts, flags::READY_FLAGS, states},
    status::{Detail, Health, NOT_SEEN, Report},
    subject::{Assessment, Object, fields, is_filled, require, shown_name},
    words::{Tone, Words, is_among},
};
use crate::object::items;

/// How long a new object may take to get a status that its schema has and no column prints. Many such kinds get
/// one only with an option of their controller, so it cannot be required.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);
/// A CRD comes from the target, so each list that is kept of it is cut off here.
const MAX_ENTRIES: usize = 16;

/// The default is for a CRD that cannot be read.
#[derive(Debug, Default)]
pub struct Definition {
    status: Expectation,
    /// The main conditions that it prints.
    conditions: Vec<&'static str>,
    states: Vec<StateField>,
    /// The counts of ready workers that it declares.
    counts: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Expectation {
    Never,
    #[default]
    Unknown,
    /// The schema has conditions, a phase or counts for a controller to write.
    Declared,
    Printed,
}

#[derive(Debug)]
struct StateField {
    /// A JSON pointer into the status.
    pointer: String,
    is_printed: bool,
    /// One of the values that the schema allows is a good one, so the others are on the way there.
    has_goal: bool,
}

impl Definition {
    pub fn of_crd(crd: &Value, version: &str) -> Self {
        let Some(served) = items(&crd["spec"]["versions"]).iter().find(|entry| entry["name"] == version)
        else {
            return Self::default();
        };
        let kind = Words::of(crd["spec"]["names"]["kind"].as_str().unwrap_or_default());
        let root = &served["schema"]["openAPIV3Schema"];
        let schema = &root["properties"]["status"];
        let columns = items(&served["additionalPrinterColumns"]).iter();
        let paths: Vec<_> =
            columns.filter_map(|column| column["jsonPath"].as_str()?.strip_prefix(".status.")).collect();

        let is_printed = |kind: &&str| paths.iter().any(|path| printed_condition(path) == Some(kind));
        let mut conditions: Vec<_> = conditions::MAIN_TYPES.split(' ').filter(is_printed).collect();
        if conditions.contains(&"Ready") {
            conditions = vec!["Ready"];
        }
        let declared = || fields(&schema["properties"]).filter(|(name, _)| name.len() <= 64);
        let is_state = |path: &&str| {
            path.len() <= 64 && path.split('.').all(|name| states::is_main_name(&Words::of(name), &kind))
        };
        let state = |path: &str| {
            let field = path.split('.').fold(schema, |schema, name| &schema["properties"][name]);
            let is_goal = |value: &Value| value.as_str().is_some_and(|text| Words::of(text).tone().is_good());
            StateField {
                pointer: format!("/{}", path.replace('.', "/")),
                is_printed: paths.contains(&path),
                has_goal: items(&field["enum"]).iter().any(is_goal),
            }
        };
        let state_paths = paths.iter().copied().chain(declared().map(|(name, _)| name));
        let states: Vec<_> = state_paths.filter(is_state).take(MAX_ENTRIES).map(state).collect();
        let counts = declared()
            .filter(|(name, field)| field["type"] == "integer" && counts::is_of_ready_workers(name));
        let counts: Vec<_> = counts.take(MAX_ENTRIES).map(|(name, _)| name.to_owned()).collect();

        let prints_readiness =
            paths.iter().any(|path| is_among(path, READY_FLAGS) || counts.iter().any(|name| name == path));
        let declares_health = !states.is_empty()
            || !counts.is_empty()
            || declared().any(|(name, _)| is_among(name, "conditions ready"));
        let has_subresource = served["subresources"]["status"].is_object();
        let is_open = |schema: &Value| schema["x-kubernetes-preserve-unknown-fields"] == true;
        let status =
            if !conditions.is_empty() || prints_readiness || states.iter().any(|state| state.is_printed) {
                Expectation::Printed
            } else if declares_health {
                Expectation::Declared
            } else if declared().next().is_some() || (has_subresource && (is_open(schema) || is_open(root))) {
                Expectation::Unknown
            } else {
                Expectation::Never
            };
        Self { status, conditions, states, counts }
    }

    /// Credentials that may not read CRDs still get the names of the columns, with the object as a table.
    pub fn of_table(table: &Value) -> Self {
        let is_ready = |column: &Value| column["name"] == "Ready" && column["type"] == "string";
        let prints_ready = items(&table["columnDefinitions"]).iter().any(is_ready);
        Self {
            status: if prints_ready { Expectation::Printed } else { Expectation::Unknown },
            ..Self::default()
        }
    }

    /// Whether it asks for things that only the whole object shows.
    pub fn has_requirements(&self) -> bool {
        let asks_for_state = self.states.iter().any(|state| state.is_printed || state.has_goal);
        asks_for_state || !self.conditions.is_empty() || !self.counts.is_empty()
    }

    /// The health of an object that meets the requirements.
    pub fn decide(&self, report: Report, now: Timestamp) -> Health {
        let created = match report {
            Report::Good => return Health::Healthy,
            Report::NotUnderstood => return Health::Unknown,
            Report::Missing { created } => created.unwrap_or(now),
        };
        match self.status {
            Expectation::Never => Health::Healthy,
            Expectation::Declared if now.duration_since(created).abs() < PATIENCE => Health::Awaited,
            Expectation::Declared | Expectation::Unknown => Health::Unknown,
            Expectation::Printed => {
                let first = self.conditions.first().map(|kind| format!("no {kind} condition yet"));
                Health::Progressing(Detail::new(first.unwrap_or_else(|| NOT_SEEN.to_owned())))
            }
        }
    }

    pub(super) fn check(&self, object: Object<'_>) -> Assessment {
        self.conditions.iter().try_for_each(|kind| conditions::require_type(object, kind))?;
        for field in &self.states {
            let name = field.pointer.rsplit('/').next().unwrap_or_default();
            let value = object.1.pointer(&field.pointer).unwrap_or(&Value::Null);
            let is_replaced = !items(object.status("conditions")).is_empty();
            require(!field.is_printed || is_filled(value) || is_replaced, || {
                format!("no {} yet", shown_name(name, "state"))
            })?;
            if let Some(text) =
                value.as_str().filter(|text| field.has_goal && object.0["spec"][name] != *text)
            {
                let words = Words::of(text);
                if words.tone() == Tone::Neutral && !words.has_any(AT_REST) {
                    return Err(Health::Progressing(states::describe(name, text)));
                }
            }
        }
        counts::check_omitted(object, &self.counts)
    }
}

/// States that a user may have asked for.
const AT_REST: &str = "disabled halted hibernated idle inactive paused standby stopped suspended";

/// The type in a path such as `conditions[?(@.type=="Ready")].status`.
fn printed_condition(path: &str) -> Option<&str> {
    path.strip_prefix("conditions[?(@.type")?.split(['"', '\'']).nth(1)
}
