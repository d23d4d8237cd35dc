//! Keeps the record of finished Jobs and hooks in an annotation of the Delivery, as well as in its status.
//!
//! Backup tools such as Velero restore resources without their status. Every other object can then be found
//! again on the target, but a Job that its TTL has removed would run a second time, and a chart would
//! lose its stored render.

use std::borrow::Cow;

use kube::ResourceExt;

use crate::{
    api::{Delivery, DeliveryStatus},
    engine::Inventory,
};

pub const ANNOTATION: &str = "whenready.dev/finished-jobs";
/// All annotations of a resource together may take 256 KiB.
const MAX_JOBS: usize = 500;

/// The annotation's value: a status with only the finished Jobs and a completed release. `None` without either.
pub fn annotation(status: &DeliveryStatus, inventory: &Inventory) -> Option<String> {
    let kept = DeliveryStatus {
        cluster_id: status.cluster_id.clone(),
        last_reconcile_request: status.last_reconcile_request.clone(),
        helm: status.helm.clone().filter(|release| release.hooks.is_none()),
        inventory: inventory.finished_job_lines().take(MAX_JOBS).collect(),
        ..DeliveryStatus::default()
    };
    serde_json::to_string(&kept).ok().filter(|_| !kept.inventory.is_empty() || kept.helm.is_some())
}

/// The status to start from: the stored one, or what the annotation has kept of a lost one.
pub fn initial_status(delivery: &Delivery) -> Cow<'_, DeliveryStatus> {
    if let Some(status) = delivery
        .status
        .as_ref()
        .filter(|status| !status.conditions.is_empty() || !status.inventory.is_empty())
    {
        return Cow::Borrowed(status);
    }
    let kept = delivery.annotations().get(ANNOTATION).and_then(|json| serde_json::from_str(json).ok());
    Cow::Owned(kept.unwrap_or_default())
}
