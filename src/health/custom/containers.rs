//! The states of containers, which many controllers copy from their pods into their own status.

use serde_json::Value;

use crate::{
    health::{
        status::{Detail, Health},
        subject::{Assessment, Evidence, Object, fields},
        words::{Words, is_among},
    },
    object::items,
};

/// The kubelet's reasons for a container that does not start.
const FAILURES: &str = "CrashLoopBackOff CreateContainerConfigError CreateContainerError ErrImageNeverPull \
    ErrImagePull ImageInspectError ImagePullBackOff InvalidImageName RunContainerError";
const STARTING: &str = "ContainerCreating PodInitializing";

pub(super) fn assess(object: Object<'_>, is_ready: bool) -> Result<Evidence, Health> {
    check_failures(object.1)?;
    match find(object.1, STARTING).filter(|_| !is_ready) {
        Some(reason) => Err(Health::Progressing(Detail::new(format!("a container is in {reason}")))),
        None => Ok(Evidence::None),
    }
}

pub(in crate::health) fn check_failures(status: &Value) -> Assessment {
    find(status, FAILURES)
        .map_or(Ok(()), |reason| Err(Health::Failed(Detail::new(format!("a container is in {reason}")))))
}

/// Conditions have their own rules, and a container for debugging is no part of the workload.
fn find<'a>(value: &'a Value, reasons: &str) -> Option<&'a str> {
    if let Some(text) = value.as_str() {
        // This is how kubectl prints the state of an init container.
        return Some(text.strip_prefix("Init:").unwrap_or(text)).filter(|text| is_among(text, reasons));
    }
    let is_current = |name: &str| {
        !matches!(name, "conditions" | "ephemeralContainerStatuses" | "events")
            && !Words::of(name).is_about_another_time()
    };
    let in_fields = |(name, value)| find(value, reasons).filter(|_| is_current(name));
    items(value).iter().find_map(|item| find(item, reasons)).or_else(|| fields(value).find_map(in_fields))
}
