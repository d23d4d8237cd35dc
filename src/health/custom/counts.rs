//! Whether the counts in the status of a custom resource have reached what is wanted.

use super::fields::{current_fields, entries, has_state};
use crate::{
    health::builtin::{Assessment, Object, require},
    object::live::items,
};

pub(super) fn assess(object: Object<'_>) -> Assessment {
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
