//! What the plain fields in the status of a custom resource say: phases, flags and messages.

use serde_json::Value;

use crate::{
    health::{
        status::{Detail, Health},
        subject::{Assessment, Object, require},
    },
    object::items,
};

/// A field of the status whose name ends in one of these, in any case, holds a word for the object's state.
const STATE_NAMES: [&str; 5] = ["phase", "state", "status", "health", "compliant"];
/// A field whose name starts with one of these says nothing about the present.
const NOT_CURRENT: [&str; 3] = ["last", "previous", "desired"];
/// Such words in deeper places.
const NESTED_STATES: [&str; 5] = [
    "/health/status",
    "/operationState/phase",
    "/applicationState/state",
    "/ceph/health",
    "/modelStatus/transitionStatus",
];
/// Parts of such a word, in lower case and without separators.
const BAD_STATES: [&str; 11] = [
    "fail",
    "error",
    "healtherr",
    "degraded",
    "invalid",
    "unhealthy",
    "rejected",
    "noncompliant",
    "canceled",
    "cancelled",
    "inconclusive",
];
const BUSY_STATES: [&str; 24] = [
    "pending",
    "progress",
    "provisioning",
    "creating",
    "initializing",
    "starting",
    "installing",
    "deploying",
    "updating",
    "upgrading",
    "reconciling",
    "applying",
    "migrating",
    "waiting",
    "settingup",
    "stopping",
    "deleting",
    "promoting",
    "finalising",
    "expanding",
    "scalingup",
    "scalingdown",
    "notready",
    "notreconciled",
];
/// These words count only in the fields that sum the object up. Elsewhere, as in `backupStatus`, they may
/// stay for ever on a healthy object.
const DOUBTFUL_STATES: [&str; 5] = ["unknown", "notfound", "unavailable", "lost", "terminating"];
const MAIN_STATE_NAMES: [&str; 5] = ["phase", "state", "status", "health", "currentState"];
/// Gloo may write its state as an index into this list.
const NUMBERED_STATES: [&str; 4] = ["Pending", "Accepted", "Rejected", "Warning"];

/// Text at one of these paths tells of a failure.
const FAILURE_MESSAGES: [&str; 2] = ["/failureMessage", "/error/message"];
/// Some controllers never clear these, so they count only if no state or `Ready` condition says otherwise.
const ERROR_MESSAGES: [&str; 3] = ["/error", "/errorMessage", "/errMsg"];

/// For a kind whose name ends in one of these, `Running` means that it is not done yet.
const ONE_OFF_KINDS: [&str; 4] = ["Run", "Experiment", "Backup", "Snapshot"];

pub(super) fn assess(kind: &str, object: Object<'_>) -> Assessment {
    let status = &object.0["status"];
    assess_messages(status, &FAILURE_MESSAGES)?;
    // An OLM Subscription says this while its operator runs and a newer version waits for approval.
    let awaits_approval = status["state"] == "UpgradePending" && status["installedCSV"].is_string();
    // An object that publishes a phase, such as that of a commit, is done when it repeats its spec.
    let is_asked_for = |state: &str| object.0["spec"]["phase"] == state;
    states(status).filter(|state| !awaits_approval && !is_asked_for(state)).try_for_each(assess_state)?;
    require(status["health"]["status"] != "Missing", || "its resources are missing".into())?;
    let is_one_off = ONE_OFF_KINDS.iter().any(|end| kind.ends_with(end));
    let has_active_pods = kind.ends_with("Job") && status["active"].as_i64().is_some_and(|pods| pods > 0);
    let is_running = has_active_pods || (is_one_off && states(status).any(|state| state == "Running"));
    require(!is_running, || "it is still running".into())?;
    for flag in ["ready", "healthy", "readyToUse"] {
        require(status[flag] != false, || format!("status.{flag} is false"))?;
    }
    require(has_seen_workload(object), || "its controller has not seen its changed workload yet".into())?;
    require(status["NoMatchingInstances"] != true, || "its selector matches no instance".into())?;
    // A controller that says Ready has its own idea of how many replicas and which parts are enough.
    if object.has_condition("Ready", "True") {
        return Ok(());
    }
    let mut main_states = MAIN_STATE_NAMES.iter().filter_map(|name| status[name].as_str());
    if let Some(text) = main_states.find(|text| DOUBTFUL_STATES.contains(&plain_word(text).as_str())) {
        return Err(Health::Progressing(describe_state(text)));
    }
    if !has_state(object) {
        assess_messages(status, &ERROR_MESSAGES)?;
    }
    parts(status).flat_map(own_states).try_for_each(assess_state)?;
    assess_counts(object)
}

/// An Argo Rollout may take its pods from a Deployment, and notes that one's generation in an annotation.
fn has_seen_workload(object: Object<'_>) -> bool {
    let noted = &object.0["metadata"]["annotations"]["rollout.argoproj.io/workload-generation"];
    let observed = object.status("workloadObservedGeneration");
    !(noted.is_string() && observed.is_string()) || noted == observed
}

fn assess_messages(status: &Value, paths: &[&str]) -> Assessment {
    let message =
        paths.iter().filter_map(|path| status.pointer(path)?.as_str()).find(|text| !text.is_empty());
    message
        .map_or(Ok(()), |text| Err(Health::Failed(Detail::new("its status reports a failure").quoting(text))))
}

/// The objects in fields such as `jobResult` and `clusterStatuses`, which report on what the object runs.
fn parts(status: &Value) -> impl Iterator<Item = &Value> {
    let values = current_fields(status, &["status", "statuses", "result"]);
    values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
}

/// A client that writes the whole object leaves empty texts in the status, which are no report.
pub(super) fn has_any(object: Object<'_>) -> bool {
    entries(&object.0["status"]).any(|value| !value.is_null() && value != "")
}

/// The items of a list, or the values of a map.
pub(super) fn entries(value: &Value) -> impl Iterator<Item = &Value> {
    items(value).iter().chain(value.as_object().into_iter().flat_map(|map| map.values()))
}

pub(super) fn require_word(value: &Value, path: &str, word: &str) -> Assessment {
    let text = value.as_str().unwrap_or_default();
    if text == word {
        return Ok(());
    }
    assess_state(text)?;
    Err(Health::Progressing(Detail::new(format!("status.{path} is not {word}")).quoting(text)))
}

pub(super) fn has_state(object: Object<'_>) -> bool {
    states(&object.0["status"]).next().is_some()
}

/// The fields whose names end in one of these, in any case, without those about the past or the future.
pub(super) fn current_fields<'a>(
    fields: &'a Value,
    endings: &'static [&str],
) -> impl Iterator<Item = &'a Value> {
    let fits = move |name: &str| {
        let name = name.to_ascii_lowercase();
        endings.iter().any(|end| name.ends_with(end))
            && !NOT_CURRENT.iter().any(|start| name.starts_with(start))
    };
    fields.as_object().into_iter().flatten().filter(move |(name, _)| fits(name)).map(|(_, value)| value)
}

fn own_states(fields: &Value) -> impl Iterator<Item = &str> {
    current_fields(fields, &STATE_NAMES).filter_map(Value::as_str)
}

fn states(status: &Value) -> impl Iterator<Item = &str> {
    let nested = NESTED_STATES.into_iter().filter_map(|path| status.pointer(path));
    // Some kinds have one status for each controller that looks at them.
    let per_controller = status["statuses"].as_object().into_iter().flat_map(|map| map.values());
    let numbered = per_controller.clone().chain([status]).filter_map(numbered_state);
    let deeper = nested.chain(per_controller.map(|status| &status["state"])).filter_map(Value::as_str);
    own_states(status).chain(deeper).chain(numbered).filter(|text| !text.is_empty())
}

fn numbered_state(status: &Value) -> Option<&str> {
    let index = status["state"].as_u64().filter(|_| status["reportedBy"].is_string())?;
    NUMBERED_STATES.get(usize::try_from(index).ok()?).copied()
}

fn plain_word(text: &str) -> String {
    text.replace([' ', '_', '-'], "").to_lowercase()
}

fn describe_state(text: &str) -> Detail {
    Detail::new("it is not in a healthy state").quoting(text)
}

fn assess_state(text: &str) -> Assessment {
    let word = plain_word(text);
    if word == "red" || BAD_STATES.iter().any(|part| word.contains(part)) {
        return Err(Health::Failed(describe_state(text)));
    }
    // Some controllers write a sentence, such as "Tenant credentials are not set properly".
    let is_denial = text.split(' ').any(|word| word.eq_ignore_ascii_case("not"));
    if word == "warning" || is_denial || BUSY_STATES.iter().any(|part| word.contains(part)) {
        return Err(Health::Progressing(describe_state(text)));
    }
    Ok(())
}

/// Whether the counts in the status of a custom resource have reached what is wanted.
fn assess_counts(object: Object<'_>) -> Assessment {
    let count = |field| object.status(field).as_i64();
    let replicas = object.0["spec"]["replicas"].as_i64().or(count("replicas"));
    // A kind with a phase may be paused in the middle of a rollout, and its phase tells whether that is so.
    let counts_updates = count("updatedReplicas").filter(|_| !has_state(object));
    let comparisons = [
        (count("readyReplicas"), replicas, "replicas ready"),
        (counts_updates, wanted_updates(object), "replicas updated"),
        (count("availableNodes").or(Some(0)), wanted_nodes(object), "nodes available"),
        (count("numberReady"), count("desiredNumberScheduled"), "pods ready"),
        (count("currentHealthy"), count("expectedMachines"), "machines healthy"),
    ];
    let comparisons =
        comparisons.into_iter().filter_map(|(actual, wanted, what)| Some((actual?, wanted?, what)));
    // Counts for printer columns are often text, such as "1/3".
    let fractions = [object.status("scale"), &object.0["status"]]
        .into_iter()
        .flat_map(|fields| current_fields(fields, &["ready", "replicas"]))
        .filter_map(|value| {
            let (actual, wanted) = value.as_str()?.split_once('/')?;
            Some((actual.parse().ok()?, wanted.parse().ok()?, "ready"))
        });
    // Operators for Cassandra and Scylla count for each rack.
    let racks = entries(object.status("racks")).filter_map(|rack| {
        Some((rack["readyMembers"].as_i64()?, rack["members"].as_i64()?, "members of a rack ready"))
    });
    comparisons.chain(fractions).chain(racks).try_for_each(|(actual, wanted, what)| {
        require(actual >= wanted, || format!("{actual} of {wanted} {what}"))
    })
}

/// A partition keeps some replicas at the old revision on purpose.
fn wanted_updates(object: Object<'_>) -> Option<i64> {
    let partition = object.0["spec"]["updateStrategy"]["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
    let unpartitioned = || Some(object.status("replicas").as_i64()?.saturating_sub(partition));
    object.status("expectedUpdatedReplicas").as_i64().or_else(unpartitioned)
}

/// Elasticsearch has the number only in its spec.
fn wanted_nodes(object: Object<'_>) -> Option<i64> {
    let counts = items(&object.0["spec"]["nodeSets"]).iter().filter_map(|set| set["count"].as_i64());
    let in_spec = || object.status("availableNodes").as_i64().and(counts.reduce(i64::saturating_add));
    object.status("expectedNodes").as_i64().or_else(in_spec)
}
