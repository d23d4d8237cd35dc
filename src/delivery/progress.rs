//! How far a manifest has got on a target: all that a Delivery's status holds beside its inventory and its conditions.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;

use super::{bundle::Bundle, delivered::Delivered, resolved::ResolvedManifest};
use crate::{
    api::{
        ClusterTarget, DeliveredContent, Delivery, DeliveryStatus, HasConditions, Lifecycle, ManagedManifest,
        Nature, OutputRef, Reason, TargetVariables, condition::shorten,
    },
    engine::{Report, stored_bytes},
    helm::Release,
    manifest::TargetValues,
    object::Digest,
};

/// Twice this fits into a status beside the largest inventory.
const MAX_VALUES_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Progress {
    /// The name of the newest revision, which the conditions refer to.
    pub revision: Option<String>,
    variant_of: Option<Digest>,
    has_gates: bool,
    /// The newest revision differs from the admitted one only in the target's own values or in immediate sources.
    pub(super) has_passed_gates: bool,
    /// Whether the target has windows or a freeze.
    pub(super) has_schedule: bool,
    pub(super) admitted: Option<Admitted>,
    pub(super) first_number: Option<u32>,
    pub cluster_id: Option<String>,
    reconcile_request: Option<String>,
    pub release: Release,
    pub(super) delivered: Delivered,
    pub output: Option<OutputRef>,
}

/// The revision that was last let through to this cluster.
#[derive(Clone)]
pub(super) struct Admitted {
    pub name: String,
    pub values: TargetValues,
    /// `None` while they are not known.
    pub variables: Option<TargetVariables>,
    /// In the manifest's rollout.
    pub number: Option<u32>,
    /// `None` until it is needed, if it is no longer the newest when the operator starts.
    pub bundle: Option<Arc<Bundle>>,
}

impl Progress {
    pub fn new(status: &DeliveryStatus) -> Self {
        let status = status.without_inventory();
        let variables = Some(status.admitted_variables).filter(|variables| !variables.is_empty());
        let admitted = |name: String| {
            let delivered =
                status.delivered.last().filter(|last| last.revision == name && !last.values.is_empty());
            let values = delivered.map_or(&status.admitted_values, |last| &last.values).clone();
            Admitted {
                name,
                values,
                variables: variables.clone(),
                number: status.admitted_number,
                bundle: None,
            }
        };
        let mut progress = Self {
            revision: None,
            variant_of: None,
            has_gates: !status.admitted_values.is_empty(),
            has_passed_gates: false,
            has_schedule: variables.is_some(),
            admitted: status.admitted_revision.map(admitted),
            first_number: status.first_number,
            cluster_id: status.cluster_id,
            reconcile_request: status.last_reconcile_request,
            release: Release::new(status.helm),
            delivered: Delivered::new(status.delivered),
            output: status.output,
        };
        // Format version 2 recorded only the admitted revision.
        if progress.delivered.last().is_none() {
            progress.delivered = Delivered::new(Vec::from_iter(progress.admitted_content()));
        }
        progress
    }

    /// The status that follows that of `delivery`, without an inventory and without a place in a rollout.
    pub fn status(&self, delivery: &Delivery, report: Report, now: Timestamp) -> DeliveryStatus {
        let fits = |values: &&TargetValues| size_of_values(values) <= MAX_VALUES_BYTES;
        let values = self.admitted.as_ref().filter(|_| self.has_gates).map(|admitted| &admitted.values);
        let room = MAX_VALUES_BYTES.saturating_sub(values.map_or(0, size_of_values));
        let variables = self
            .pinned_variables()
            .filter(|variables| serde_json::to_vec(variables).is_ok_and(|json| json.len() <= room));
        DeliveryStatus {
            conditions: report.readiness.conditions(delivery.conditions(), delivery.generation(), now),
            observed_generation: delivery.generation(),
            revision: self.revision.clone(),
            variant_of: self.variant_of.map(|id| id.to_string()),
            awaits_rollout: report
                .readiness
                .ready
                .is_err_and(|blocker| blocker.nature == Nature::AwaitsRollout),
            admitted_revision: self.admitted.as_ref().map(|admitted| admitted.name.clone()),
            admitted_values: values.filter(fits).cloned().unwrap_or_default(),
            admitted_variables: variables.cloned().unwrap_or_default(),
            admitted_number: self.admitted.as_ref().and_then(|admitted| admitted.number),
            first_number: self.first_number,
            delivered: within_budget(&self.delivered),
            not_ready: report.not_ready,
            unknown_health: report.unknown_health,
            held_removal: report.held_removal,
            cluster_id: self.cluster_id.clone(),
            last_reconcile_request: self.reconcile_request.clone(),
            helm: self.release.status().cloned(),
            output: self.output.clone(),
            ..DeliveryStatus::default()
        }
    }

    /// Makes the conditions refer to the manifest's newest revision. If the target is not selected they refer to
    /// none, so the Delivery can never count as ready.
    pub fn follow(
        &mut self,
        resolved: &ResolvedManifest,
        target: Option<&ClusterTarget>,
        is_selected: bool,
        stored: &Delivery,
    ) {
        self.revision = is_selected.then(|| resolved.revision_name(target));
        self.variant_of = resolved.variant_of().filter(|_| is_selected);
        let had_passed_gates = std::mem::take(&mut self.has_passed_gates);
        let Ok(bundle) = &resolved.revision else { return };
        self.has_gates = bundle.has_gates();
        let Some(target) = target else { return };
        // Within one revision of a rollout, the target's own values and immediate sources apply at once.
        let was_admitted = |status: &DeliveryStatus| {
            status.revision == status.admitted_revision && status.cluster_id == self.cluster_id
        };
        self.has_passed_gates = is_selected
            && (had_passed_gates || stored.status.as_ref().is_some_and(was_admitted))
            && resolved.is_taken_by(stored);
        // This also renames a revision that format version 1 admitted.
        let is_it = |admitted: &Admitted| {
            admitted.bundle.is_none() && resolved.has_revision_name(&admitted.name, Some(target))
        };
        if let Some(Admitted { variables, .. }) = self.admitted.take_if(|admitted| is_it(admitted)) {
            self.admit(resolved, bundle, target, variables);
        }
    }

    /// What the admitted revision uses in place of the target's ConfigMaps while a change is held back.
    pub(super) fn pinned_variables(&self) -> Option<&TargetVariables> {
        self.admitted.as_ref().filter(|_| self.has_schedule)?.variables.as_ref()
    }

    pub(super) fn is_admitted(&self) -> bool {
        self.admitted.as_ref().map(|admitted| &admitted.name) == self.revision.as_ref()
    }

    pub(super) fn admit(
        &mut self,
        resolved: &ResolvedManifest,
        bundle: &Arc<Bundle>,
        target: &ClusterTarget,
        variables: Option<TargetVariables>,
    ) {
        let number = resolved.assigned_record().map(|(number, _)| *number);
        self.first_number = number.map(|number| self.first_number.map_or(number, |first| first.min(number)));
        let values = bundle.template.target_values(target);
        self.admitted = Some(Admitted {
            name: bundle.name_for(&values),
            values,
            variables,
            number,
            bundle: Some(bundle.clone()),
        });
    }

    /// Whether the admitted revision is another than the one that was last delivered.
    pub(super) fn is_edited(&self) -> bool {
        self.delivered
            .last()
            .zip(self.admitted.as_ref())
            .is_some_and(|(last, admitted)| last.revision != admitted.name)
    }

    /// Names the admitted revision, with the current render of its chart.
    pub(super) fn admitted_content(&self) -> Option<DeliveredContent> {
        let Admitted { name, values, bundle, .. } = self.admitted.clone()?;
        let chart_version =
            bundle.and_then(|bundle| Some(shorten(&bundle.chart.as_ref()?.chart.version, 128)));
        let (release, render) =
            self.release.status().map(|status| (status.release.clone(), status.render.clone())).unzip();
        Some(DeliveredContent { revision: name, values, release, chart_version, render, ended_release: None })
    }

    /// Ties this to the cluster with that ID. If it was about another, it is forgotten, and that ID is returned.
    pub(super) fn bind_to(&mut self, id: &str) -> Option<String> {
        let old = self.cluster_id.replace(id.to_owned()).filter(|old| old != id)?;
        (self.admitted, self.first_number, self.has_passed_gates, self.release, self.delivered) =
            Default::default();
        Some(old)
    }

    /// Whether `whenready.dev/reconcile` has changed since the last call. Removing it asks for nothing.
    pub(super) fn take_reconcile_request(&mut self, request: Option<String>) -> bool {
        let last = std::mem::replace(&mut self.reconcile_request, request);
        self.reconcile_request.is_some() && self.reconcile_request != last
    }

    /// The reason of the `Ready` condition that `stored` has for the newest revision.
    pub(super) fn reason_in(&self, stored: &Delivery) -> Option<Reason> {
        stored.status.as_ref().filter(|status| status.revision == self.revision)?;
        stored.ready()?.reason()
    }

    /// What the Delivery that replaces this one starts from.
    pub fn inheritance(&self) -> Self {
        Self {
            has_gates: self.has_gates,
            has_schedule: self.has_schedule,
            first_number: self.first_number,
            admitted: self.admitted.clone(),
            cluster_id: self.cluster_id.clone(),
            reconcile_request: self.reconcile_request.clone(),
            release: Release::new(self.release.status().cloned()),
            delivered: self.delivered.clone(),
            ..Self::default()
        }
    }
}

fn size_of_values(values: &TargetValues) -> usize {
    values.iter().map(|(name, value)| name.len() + stored_bytes(value)).sum()
}

/// Values that do not fit are left out. They are then found only if the target still has them.
fn within_budget(delivered: &Delivered) -> Vec<DeliveredContent> {
    let mut all: Vec<_> = delivered.names().cloned().collect();
    let mut bytes = 0;
    for content in all.iter_mut().rev() {
        bytes += size_of_values(&content.values);
        if bytes > MAX_VALUES_BYTES {
            content.values.clear();
        }
    }
    all
}

/// A digest of the `whenready.dev/reconcile` annotations. Each new one makes every object due for an apply.
pub fn reconcile_request(manifest: &ManagedManifest, target: &ClusterTarget) -> Option<String> {
    let requests = [manifest.reconcile_request(), target.reconcile_request()];
    (requests != ["", ""]).then(|| Digest::of(requests).to_string())
}
