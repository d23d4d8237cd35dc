//! The health of a custom resource, by the conventions that most controllers follow.
//!
//! Each convention can only speak against an object. So one that follows none of them is healthy, unless
//! its kind is known to report a status.

mod conditions;
mod fields;
mod kinds;

use std::collections::HashSet;

use serde_json::Value;

use super::{
    status::Health,
    subject::{Assessment, Object},
};
use crate::object::items;

pub(super) fn assess(group: &str, kind: &str, object: Object<'_>) -> Assessment {
    // Flux has nothing to do for these, and never gives them a status.
    if (group, kind) == ("source.toolkit.fluxcd.io", "HelmRepository") && object.0["spec"]["type"] == "oci" {
        return Ok(());
    }
    conditions::assess(object)?;
    let parts = current_parts(object);
    parts.iter().copied().try_for_each(conditions::assess)?;
    fields::assess(kind, object)?;
    kinds::assess(group, kind, object, &parts)?;
    if !object.condition("Ready").is_null() {
        return Ok(());
    }
    let has_status = object.0["status"].as_object().is_some_and(|fields| !fields.is_empty());
    Err(Health::Unreported { has_status })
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
    let others =
        ["ancestors", "listeners", "ingress"].into_iter().flat_map(|field| items(object.status(field)));
    parents.chain(others).map(|part| object.with_status(part)).collect()
}
