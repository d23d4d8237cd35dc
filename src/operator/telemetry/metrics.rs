//! Prometheus metrics. The number of series is limited, unless those for each target are turned on.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

use super::{not_ready::NotReady, target_metrics::TargetMetrics};
use crate::{
    api::{Key, Outcome, Reason, RolloutStatus},
    target::Validity,
};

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
    renders: Family<Label, Counter>,
    rollouts: Family<Label, Counter>,
    durations: Family<Label, Histogram>,
    errors: Family<Label, Counter>,
    leader: Gauge,
    namespaces: Family<[(&'static str, String); 1], Gauge>,
    /// When each target's credential is valid.
    expiries: Mutex<HashMap<Key, Validity>>,
    expiring: Gauge,
    next_expiry: Family<[(&'static str, &'static str); 0], Gauge>,
    pub not_ready: NotReady,
    targets: Option<TargetMetrics>,
}

impl Metrics {
    pub fn new(per_target: bool) -> Self {
        let mut registry = Registry::with_prefix("whenready");
        let mut metrics = Self {
            not_ready: NotReady::register(&mut registry),
            registry,
            resources: Family::default(),
            objects: Family::default(),
            renders: Family::default(),
            rollouts: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9))),
            errors: Family::default(),
            leader: Gauge::default(),
            namespaces: Family::default(),
            expiries: Mutex::default(),
            expiring: Gauge::default(),
            next_expiry: Family::default(),
            targets: None,
        };
        let registry = &mut metrics.registry;
        metrics.targets = per_target.then(|| TargetMetrics::register(registry));
        registry.register(
            "resources",
            "Resources, by kind and the reason of their Ready condition",
            metrics.resources.clone(),
        );
        registry.register("objects", "Objects on targets, by what happened to them", metrics.objects.clone());
        registry.register(
            "renders",
            "Charts that Helm was asked to render, by result",
            metrics.renders.clone(),
        );
        let help = "Rollouts that started, completed, halted or were rolled back";
        registry.register("rollouts", help, metrics.rollouts.clone());
        registry.register_with_unit(
            "reconcile_duration",
            "How long one reconcile took",
            Unit::Seconds,
            metrics.durations.clone(),
        );
        registry.register(
            "reconcile_errors",
            "Reconciles that failed on the management cluster",
            metrics.errors.clone(),
        );
        registry.register("leader", "1 while this process runs the controllers", metrics.leader.clone());
        let help = "1 while the operator can read all that it needs in a namespace of --namespaces";
        registry.register("namespace_served", help, metrics.namespaces.clone());
        let help = "The earliest expiry time among the credentials that have one";
        registry.register_with_unit(
            "credentials_expiry_timestamp",
            help,
            Unit::Seconds,
            metrics.next_expiry.clone(),
        );
        let help = "Targets whose credential expires soon, and has not been renewed";
        registry.register("credentials_expiring", help, metrics.expiring.clone());
        // An alert on `increase()` misses a counter that first appears above zero.
        Operation::ALL.into_iter().for_each(|operation| metrics.count_objects(operation, 0));
        for result in ["success", "failure"] {
            metrics.renders.get_or_create(&[("result", result)]).inc_by(0);
        }
        for event in ["started", "completed", "halted", "rolled_back"] {
            metrics.rollouts.get_or_create(&[("event", event)]).inc_by(0);
        }
        metrics
    }

    /// `target` is called only if there are metrics for each target.
    pub fn count_resource(
        &self,
        kind: &str,
        reason: Option<Reason>,
        target: impl FnOnce() -> Option<Key>,
        change: i64,
    ) {
        let reason = reason.map_or_else(|| "Unknown".to_owned(), |reason| reason.to_string());
        if let Some(targets) = &self.targets
            && let Some(target) = target()
        {
            targets.count_resource(&target, kind, &reason, change);
        }
        self.resources.get_or_create(&[("kind", kind.to_owned()), ("reason", reason)]).inc_by(change);
    }

    pub fn count_objects(&self, operation: Operation, count: usize) {
        self.objects.get_or_create(&operation.label()).inc_by(count as u64);
    }

    pub fn count_render(&self, has_succeeded: bool) {
        self.renders.get_or_create(&[("result", if has_succeeded { "success" } else { "failure" })]).inc();
    }

    /// Counts what has happened to a rollout between two of its statuses.
    pub fn count_rollout(&self, before: Option<&RolloutStatus>, after: &RolloutStatus) {
        let before =
            before.filter(|before| before.revision == after.revision).and_then(RolloutStatus::outcome);
        let Some(outcome) = after.outcome().filter(|outcome| Some(*outcome) != before) else { return };
        let ended = match outcome {
            Outcome::Completed => Some("completed"),
            Outcome::Halted => Some("halted"),
            Outcome::RolledBack => Some("rolled_back"),
            Outcome::RollingOut | Outcome::Superseded => None,
        };
        for event in before.is_none().then_some("started").into_iter().chain(ended) {
            self.rollouts.get_or_create(&[("event", event)]).inc();
        }
    }

    pub fn observe_reconcile(&self, kind: &'static str, took: Duration, failed: bool) {
        self.durations.get_or_create(&[("kind", kind)]).observe(took.as_secs_f64());
        self.errors.get_or_create(&[("kind", kind)]).inc_by(failed.into());
    }

    pub fn note_leading(&self, leads: bool) {
        self.leader.set(leads.into());
    }

    /// The label is not called `namespace`, because Prometheus sets that to the pod's.
    pub fn note_namespace(&self, namespace: &str, is_served: bool) {
        self.namespaces.get_or_create(&[("name", namespace.to_owned())]).set(is_served.into());
    }

    pub fn note_expiry(&self, target: &Key, validity: Option<Validity>) {
        if let Some(targets) = &self.targets {
            targets.note_expiry(target, validity.map(|validity| validity.until));
        }
        match validity {
            Some(validity) => self.expiries.lock().insert(target.clone(), validity),
            None => self.expiries.lock().remove(target),
        };
    }

    pub fn encode(&self) -> String {
        let (validities, now) = (self.expiries.lock().clone(), Timestamp::now());
        let expiring =
            validities.iter().filter(|(_, validity)| validity.warn_at() <= now).map(|(target, _)| target);
        self.expiring.set(expiring.clone().map(|_| 1).sum());
        match validities.values().map(|validity| validity.until).min() {
            Some(first) => _ = self.next_expiry.get_or_create(&[]).set(first.as_second()),
            None => self.next_expiry.clear(),
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        self.not_ready
            .export(expiring, || prometheus_client::encoding::text::encode(&mut text, &self.registry))
            .ok();
        text
    }
}
