//! The series that let an alert name a resource. One that is well has none, and their number is limited.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::api::{Key, Reason};

const MAX_SERIES: usize = 200;

/// Faults sort first, so they are the last to be left out.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Series {
    is_waiting: bool,
    kind: &'static str,
    key: Key,
    reason: String,
}

#[derive(Default)]
pub struct NotReady {
    all: Mutex<BTreeSet<Series>>,
    exported: Family<[(&'static str, String); 4], Gauge>,
}

impl NotReady {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register(
            "resource_state",
            "1 for each resource that is not ready or needs attention, with the reason",
            metrics.exported.clone(),
        );
        metrics
    }

    /// The calls for one kind must not overlap, which its store ensures.
    pub fn replace(&self, kind: &'static str, key: &Key, before: &[Reason], after: &[Reason]) {
        let series = |reason: &Reason| Series {
            is_waiting: !reason.is_fault(),
            kind,
            key: key.clone(),
            reason: reason.to_string(),
        };
        if before != after {
            let mut all = self.all.lock();
            before.iter().for_each(|reason| _ = all.remove(&series(reason)));
            all.extend(after.iter().map(series));
        }
    }

    /// Fills the family, and calls `encode` before anybody else can change it. Prometheus sets the label `namespace`
    /// to the pod's.
    pub fn export<'a, T>(&self, expiring: impl Iterator<Item = &'a Key>, encode: impl FnOnce() -> T) -> T {
        let all = self.all.lock();
        self.exported.clear();
        let reason = Reason::CredentialsExpiring.to_string();
        let expiring =
            expiring.collect::<BTreeSet<_>>().into_iter().map(|key| ("ClusterTarget", key, &reason));
        let not_ready = all.iter().map(|series| (series.kind, &series.key, &series.reason));
        for (kind, key, reason) in not_ready.take(MAX_SERIES).chain(expiring.take(MAX_SERIES)) {
            let labels = [
                ("kind", kind.to_owned()),
                ("resource_namespace", key.namespace.clone()),
                ("resource", key.name.clone()),
                ("reason", reason.clone()),
            ];
            self.exported.get_or_create(&labels).set(1);
        }
        encode()
    }
}
