//! What a wanted object needs next: an apply, a repair, a health check, or nothing.

use crate::{
    api::{Blocker, DriftPolicy, Reason},
    engine::inventory::entry::Entry,
    object::{Desired, Manager, ObjectId},
    target::{JobOutcome, Observed},
};

/// What became of the object that an inventory entry records.
#[derive(Clone, Copy, Debug)]
pub enum Presence<'a> {
    Present(&'a Observed),
    /// A watch saw it being deleted.
    Deleted,
    /// It was never applied, or it went away while nobody watched. Another object may have its name.
    Missing,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// The manifest has content that the target does not.
    Apply,
    /// Somebody else changed or deleted the object.
    Repair,
    /// Somebody else may have changed it. Read it, and report what differs.
    ReportDrift,
    /// It is as we left it, so its health decides its status.
    CheckHealth,
    /// It is not there, and is not to be created again. This is its status.
    LeaveAbsent(Result<(), Blocker>),
    /// Its name is taken until a deletion finishes.
    AwaitDeletion,
}

pub fn decide(
    object: &Desired,
    entry: &Entry,
    presence: Presence<'_>,
    manager: &Manager,
    policy: DriftPolicy,
) -> Action {
    let is_applied = entry.digest == Some(object.digest);
    if let Presence::Present(live) = presence
        && live.deleting
    {
        let has_finished = is_applied && entry.outcome.is_some();
        return if has_finished {
            Action::LeaveAbsent(expired(entry.outcome))
        } else {
            Action::AwaitDeletion
        };
    }
    if !is_applied {
        return Action::Apply;
    }
    match presence {
        Presence::Present(live) if live.fingerprint(manager) == entry.fingerprint => Action::CheckHealth,
        Presence::Present(_) => match policy {
            DriftPolicy::Repair => Action::Repair,
            DriftPolicy::Report => Action::ReportDrift,
            DriftPolicy::Ignore => Action::CheckHealth,
        },
        Presence::Missing if object.expires => Action::LeaveAbsent(expired(entry.outcome)),
        Presence::Deleted if object.expires && entry.outcome.is_some() => {
            Action::LeaveAbsent(expired(entry.outcome))
        }
        Presence::Deleted | Presence::Missing => match policy {
            DriftPolicy::Repair => Action::Repair,
            DriftPolicy::Report => Action::LeaveAbsent(Err(Blocker::new(Reason::Drifted, "was deleted"))),
            DriftPolicy::Ignore => Action::LeaveAbsent(Ok(())),
        },
    }
}

/// The status of a Job that its TTL removed. It is ready only if it was seen to complete.
fn expired(outcome: Option<JobOutcome>) -> Result<(), Blocker> {
    let state = match outcome {
        Some(JobOutcome::Complete) => return Ok(()),
        Some(JobOutcome::Failed) => "failed, and its TTL removed it",
        None => "was deleted before whenready saw whether it succeeded",
    };
    Err(Blocker::new(
        Reason::Unhealthy,
        format!("{state}; change the annotation whenready.dev/reconcile to run it again"),
    ))
}

/// The workload that a webhook configuration or an APIService waits for. Without it, nothing could
/// answer the requests that it intercepts, ours included.
pub fn missing_backend<'a>(
    interceptor: &Desired,
    entries: impl IntoIterator<Item = (&'a ObjectId, &'a Entry)>,
) -> Option<&'a ObjectId> {
    if interceptor.backends.is_empty() {
        return None;
    }
    let pending = entries.into_iter().filter(|(_, entry)| entry.digest.is_none() && !entry.is_removed());
    pending
        .map(|(id, _)| id)
        .find(|id| id.is_workload() && interceptor.backends.iter().any(|namespace| id.namespace == namespace))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{manifest::tests::objects, object::Live};

    /// The words say how the case differs from an applied Job without a TTL that is as we left it.
    fn action(words: &str, policy: DriftPolicy) -> Action {
        let has = |word| words.split(' ').any(|given| given == word);
        let spec = json!({"ttlSecondsAfterFinished": has("ttl").then_some(0)});
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "a"}, "spec": spec});
        let objects = objects(json!({"manifests": [job]}));
        let job = objects.iter().next().unwrap();
        let manager = Manager::new("a", "b", "c");
        let observe = |field: &str| {
            let owner = json!({"manager": manager.as_str(), "operation": "Apply", "fieldsV1": {field: {}}});
            let deleted_at = has("terminating").then_some("now");
            let metadata = json!({"managedFields": [owner], "deletionTimestamp": deleted_at});
            Observed::of("batch", "Job", &Live::of(json!({"metadata": metadata})))
        };
        let entry = Entry {
            digest: (!has("edited")).then_some(job.digest),
            fingerprint: observe("f:spec").fingerprint(&manager),
            outcome: has("complete")
                .then_some(JobOutcome::Complete)
                .or(has("failed").then_some(JobOutcome::Failed)),
            ..Entry::default()
        };
        let live = observe(if has("drifted") { "f:other" } else { "f:spec" });
        let absence =
            has("deleted").then_some(Presence::Deleted).or(has("missing").then_some(Presence::Missing));
        decide(job, &entry, absence.unwrap_or(Presence::Present(&live)), &manager, policy)
    }

    #[test]
    fn each_state_gets_its_action_under_each_drift_policy() {
        use Action::*;
        let fine = || LeaveAbsent(Ok(()));
        let drifted = || LeaveAbsent(Err(Blocker::new(Reason::Drifted, "was deleted")));
        let ended = |outcome| [(); 3].map(|()| LeaveAbsent(Err(expired(outcome).unwrap_err())));
        for (words, expected) in [
            ("", [CheckHealth, CheckHealth, CheckHealth]),
            ("edited", [Apply, Apply, Apply]),
            ("edited missing ttl", [Apply, Apply, Apply]),
            ("drifted", [Repair, ReportDrift, CheckHealth]),
            ("deleted", [Repair, drifted(), fine()]),
            ("missing", [Repair, drifted(), fine()]),
            ("terminating", [AwaitDeletion, AwaitDeletion, AwaitDeletion]),
            ("terminating edited", [AwaitDeletion, AwaitDeletion, AwaitDeletion]),
            // A Job with a TTL runs again only if it is known not to have finished.
            ("ttl deleted", [Repair, drifted(), fine()]),
            ("ttl deleted complete", [fine(), fine(), fine()]),
            ("ttl terminating complete", [fine(), fine(), fine()]),
            ("ttl deleted failed", ended(Some(JobOutcome::Failed))),
            ("ttl missing", ended(None)),
        ] {
            let policies = [DriftPolicy::Repair, DriftPolicy::Report, DriftPolicy::Ignore];
            assert_eq!(policies.map(|policy| action(words, policy)), expected, "{words}");
        }
    }
}
