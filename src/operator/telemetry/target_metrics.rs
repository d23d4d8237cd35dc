//! The metrics that name a target. They are optional, because their number grows with the fleet.

use k8s_openapi::jiff::Timestamp;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::{Registry, Unit},
};

use crate::api::Key;

#[derive(Default)]
pub struct TargetMetrics {
    resources: Family<[(&'static str, String); 4], Gauge>,
    expiries: Family<[(&'static str, String); 2], Gauge>,
}

impl TargetMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        let help = "Each target and its Deliveries, by the reason of their Ready condition";
        registry.register("target_resources", help, metrics.resources.clone());
        let help = "When the target's credential expires";
        registry.register_with_unit(
            "target_credentials_expiry_timestamp",
            help,
            Unit::Seconds,
            metrics.expiries.clone(),
        );
        metrics
    }

    /// A series ends when its count is zero. The calls for one kind must not overlap, which its store ensures.
    pub fn count_resource(&self, target: &Key, kind: &str, reason: &str, change: i64) {
        let [namespace, name] = labels(target);
        let labels = [namespace, name, ("kind", kind.to_owned()), ("reason", reason.to_owned())];
        let before = self.resources.get_or_create(&labels).inc_by(change);
        if before + change == 0 {
            self.resources.remove(&labels);
        }
    }

    pub fn note_expiry(&self, target: &Key, expiry: Option<Timestamp>) {
        match expiry {
            Some(expiry) => _ = self.expiries.get_or_create(&labels(target)).set(expiry.as_second()),
            None => _ = self.expiries.remove(&labels(target)),
        }
    }
}

/// Prometheus sets the label `namespace` to the pod's.
fn labels(target: &Key) -> [(&'static str, String); 2] {
    [("target_namespace", target.namespace.clone()), ("target", target.name.clone())]
}
