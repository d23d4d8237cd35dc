//! The objects of one Delivery with their health, as far as its status tells.

use std::collections::BTreeMap;

use super::node::Node;
use crate::{
    api::{Delivery, DriftPolicy, Readiness, printable},
    engine::{Entry, Inventory, LISTED_OBJECTS},
    object::{Mode, ObjectId},
};

/// Those that are not ready come first.
pub fn of(delivery: &Delivery, drift: DriftPolicy) -> Vec<Node> {
    let Some(status) = &delivery.status else { return Vec::new() };
    let is_ready = Readiness::read(&status.conditions).is_some_and(|readiness| readiness.ready.is_ok());
    // An object is healthy if the status would have listed it otherwise.
    let unknown = match status.not_ready.len() {
        _ if is_ready => None,
        0 => Some("its health is not known while the manifest waits or fails as a whole".to_owned()),
        LISTED_OBJECTS.. => {
            Some(format!("the status lists only {LISTED_OBJECTS} objects that are not ready"))
        }
        _ => None,
    };
    let inventory = Inventory::parse(&status.inventory);
    let name = |id: &ObjectId| {
        // While its kind is unknown, so is its scope, and the status names it without a namespace.
        let unscoped = printable(&id.scoped(false).to_string());
        let is_listed = status.not_ready.iter().any(|object| object.object == unscoped);
        if is_listed { unscoped } else { printable(&id.to_string()) }
    };
    let state = |id: &ObjectId, entry| match state(entry, unknown.as_deref(), drift) {
        (true, "Healthy", _)
            if status.unknown_health.as_ref().is_some_and(|it| it.may_include(&id.group, &id.kind)) =>
        {
            (true, "Applied", "the health of some or all objects of this kind is unknown")
        }
        state => state,
    };
    let mut states: BTreeMap<_, _> =
        inventory.iter().map(|(id, entry)| (name(id), state(id, entry))).collect();
    for object in &status.not_ready {
        states.insert(object.object.clone(), (false, &object.reason, &object.message));
    }
    let node = |(object, (ready, reason, message)): (String, _)| {
        let (kind, name) = object.split_once(' ').unwrap_or_default();
        Node { advice: None, ..Node::new(kind, name, ready, reason, message) }
    };
    let mut nodes: Vec<_> = states.into_iter().map(node).collect();
    nodes.sort_by_key(|node| (node.ready, node.reason == "Unknown"));
    nodes
}

/// Whether it is ready, a reason and a message.
fn state<'a>(entry: &Entry, unknown: Option<&'a str>, drift: DriftPolicy) -> (bool, &'a str, &'a str) {
    match unknown {
        _ if entry.is_removed() => (false, "Pending", "it has left the manifest, and is still on the target"),
        _ if entry.digest.is_none() => (false, "Pending", "it is not applied yet"),
        Some(cause) => (false, "Unknown", cause),
        None if entry.mode == Mode::Absent => (true, "Absent", ""),
        None if drift == DriftPolicy::Ignore => {
            (true, "Applied", "driftPolicy is Ignore, so it may have been changed or deleted since")
        }
        None => (true, "Healthy", ""),
    }
}
