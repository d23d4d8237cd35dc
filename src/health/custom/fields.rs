//! What the plain fields in the status of a custom resource say: phases, flags and counts.

use serde_json::Value;

use crate::health::{
    Detail, Health,
    builtin::{Assessment, Object, require},
};

/// A field of the status whose name ends in one of these, in any case, holds a word for the object's state.
const STATE_NAMES: [&str; 5] = ["phase", "state", "status", "health", "compliant"];
/// A field whose name starts with one of these says nothing about the present.
const NOT_CURRENT: [&str; 3] = ["last", "previous", "desired"];
/// Such words in deeper places.
const NESTED_STATES: [&str; 4] =
    ["/health/status", "/operationState/phase", "/applicationState/state", "/ceph/health"];
/// Parts of such a word, in lower case and without separators.
const BAD_STATES: [&str; 10] = [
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

/// For a kind whose name ends in one of these, `Running` means that it is not done yet.
const ONE_OFF_KINDS: [&str; 4] = ["Run", "Experiment", "Backup", "Snapshot"];

pub(super) fn assess(kind: &str, object: Object<'_>) -> Assessment {
    let status = &object.0["status"];
    for path in ["/failureMessage", "/error/message"] {
        if let Some(message) = status.pointer(path).and_then(Value::as_str).filter(|text| !text.is_empty()) {
            return Err(Health::Failed(Detail::new("its status reports a failure").quoting(message)));
        }
    }
    // An OLM Subscription says this while its operator runs and a newer version waits for approval.
    let awaits_approval = status["state"] == "UpgradePending" && status["installedCSV"].is_string();
    states(status).filter(|_| !awaits_approval).try_for_each(assess_state)?;
    require(status["health"]["status"] != "Missing", || "its resources are missing".into())?;
    let is_one_off = ONE_OFF_KINDS.iter().any(|end| kind.ends_with(end));
    require(!is_one_off || states(status).all(|state| state != "Running"), || "it is still running".into())?;
    for flag in ["ready", "healthy", "readyToUse"] {
        require(status[flag] != false, || format!("status.{flag} is false"))?;
    }
    // A controller that says Ready has its own idea of how many replicas and which parts are enough.
    if object.has_condition("Ready", "True") {
        return Ok(());
    }
    parts(status).flat_map(own_states).try_for_each(assess_state)?;
    assess_counts(object)
}

/// The objects in fields such as `jobResult` and `clusterStatuses`, which report on what the object runs.
fn parts(status: &Value) -> impl Iterator<Item = &Value> {
    let values = current_fields(status, &["status", "statuses", "result"]);
    values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
}

fn assess_counts(object: Object<'_>) -> Assessment {
    let count = |field| object.status(field).as_i64();
    let replicas = object.0["spec"]["replicas"].as_i64().or(count("replicas"));
    // A kind with a phase may be paused in the middle of a rollout, and its phase tells whether that is so.
    let counts_updates = count("updatedReplicas").filter(|_| !has_state(object));
    let comparisons = [
        (count("readyReplicas"), replicas, "replicas ready"),
        (counts_updates, count("replicas"), "replicas updated"),
        (count("availableNodes").or(Some(0)), count("expectedNodes"), "nodes available"),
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
    comparisons.chain(fractions).try_for_each(|(actual, wanted, what)| {
        require(actual >= wanted, || format!("{actual} of {wanted} {what}"))
    })
}

pub(super) fn has_state(object: Object<'_>) -> bool {
    states(&object.0["status"]).next().is_some()
}

/// The fields whose names end in one of these, in any case, without those about the past or the future.
fn current_fields<'a>(fields: &'a Value, endings: &'static [&str]) -> impl Iterator<Item = &'a Value> {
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
    let per_controller =
        status["statuses"].as_object().into_iter().flatten().map(|(_, status)| &status["state"]);
    let deeper = nested.chain(per_controller).filter_map(Value::as_str);
    own_states(status).chain(deeper).filter(|text| !text.is_empty())
}

fn assess_state(text: &str) -> Assessment {
    let word = text.replace([' ', '_', '-'], "").to_lowercase();
    let detail = || Detail::new("it is not in a healthy state").quoting(text);
    if word == "red" || BAD_STATES.iter().any(|part| word.contains(part)) {
        return Err(Health::Failed(detail()));
    }
    // Some controllers write a sentence, such as "Tenant credentials are not set properly".
    let is_denial = text.split(' ').any(|word| word.eq_ignore_ascii_case("not"));
    if word == "warning" || is_denial || BUSY_STATES.iter().any(|part| word.contains(part)) {
        return Err(Health::Progressing(detail()));
    }
    Ok(())
}
