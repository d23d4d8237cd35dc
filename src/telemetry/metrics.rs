//! Prometheus metrics. Every label value comes from a fixed set, so none grows with the fleet.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

use crate::api::Reason;

/// What happened to an object on a target.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Applied,
    Repaired,
    Deleted,
    Kept,
    Abandoned,
}

impl Operation {
    const ALL: [Self; 5] = [Self::Applied, Self::Repaired, Self::Deleted, Self::Kept, Self::Abandoned];

    fn label(self) -> Label {
        let name = match self {
            Self::Applied => "applied",
            Self::Repaired => "repaired",
            Self::Deleted => "deleted",
            Self::Kept => "kept",
            Self::Abandoned => "abandoned",
        };
        [("operation", name)]
    }
}

type Label = [(&'static str, &'static str); 1];

pub struct Metrics {
    registry: Registry,
    resources: Family<[(&'static str, String); 2], Gauge>,
    objects: Family<Label, Counter>,
    passes: Family<Label, Histogram>,
    errors: Family<Label, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut own = Self {
            registry: Registry::with_prefix("whenready"),
            resources: Family::default(),
            objects: Family::default(),
            passes: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9))),
            errors: Family::default(),
        };
        let registry = &mut own.registry;
        registry.register(
            "resources",
            "Resources, by kind and the reason of their Ready condition",
            own.resources.clone(),
        );
        registry.register("objects", "Objects on targets, by what happened to them", own.objects.clone());
        registry.register_with_unit(
            "reconcile_duration",
            "How long one pass took",
            Unit::Seconds,
            own.passes.clone(),
        );
        registry.register(
            "reconcile_errors",
            "Passes that failed on the management cluster",
            own.errors.clone(),
        );
        // An alert on `increase()` misses a counter that first appears above zero.
        Operation::ALL.into_iter().for_each(|operation| own.count_objects(operation, 0));
        own
    }
}

impl Metrics {
    pub fn count_resource(&self, kind: &str, reason: Option<Reason>, change: i64) {
        let reason = reason.map_or_else(|| "Unknown".to_owned(), |reason| reason.to_string());
        self.resources.get_or_create(&[("kind", kind.to_owned()), ("reason", reason)]).inc_by(change);
    }

    pub fn count_objects(&self, operation: Operation, count: usize) {
        self.objects.get_or_create(&operation.label()).inc_by(count as u64);
    }

    pub fn observe_pass(&self, kind: &'static str, took: Duration, failed: bool) {
        self.passes.get_or_create(&[("kind", kind)]).observe(took.as_secs_f64());
        self.errors.get_or_create(&[("kind", kind)]).inc_by(failed.into());
    }

    pub fn encode(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        prometheus_client::encoding::text::encode(&mut text, &self.registry).ok();
        text
    }
}
