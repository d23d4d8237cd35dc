//! What there is to tell about a manifest or a target, and to whom.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use super::DEFAULT_PREFIX;
use crate::{
    api::{
        ClusterTarget, ClusterTargetStatus, Condition, DEGRADED, Delivery, HasConditions, Key,
        ManagedManifest, ManagedManifestStatus, NotificationStatus, NotificationType, Reason, Receiver,
        printable,
        rollout::{Outcome, StageState},
    },
    delivery::IndexKey,
    operator::{
        context::Context,
        manifest::summary::on_target,
        runtime::store::{Store, StoredKind},
    },
    task::Waker,
};

/// A rollout may begin before the end of the last one has been looked at.
const RECENT_ROLLOUTS: usize = 3;

pub struct Situation {
    pub state: State,
    pub news: Vec<News>,
    pub has_rollout: bool,
    pub receivers: Vec<String>,
}

pub enum State {
    /// `recovered` has the targets that were at fault before, and are ready now.
    Faulty {
        faults: Vec<Fault>,
        recovered: HashSet<String>,
    },
    /// It is neither known to be at fault nor to have recovered, as between two tries.
    Unclear,
    Well {
        reason: String,
        message: String,
    },
}

pub struct Fault {
    /// It is empty if the resource as a whole is at fault.
    pub target: String,
    pub reason: String,
    pub message: String,
}

pub struct News {
    pub id: String,
    pub kind: NotificationType,
    pub reason: String,
    pub message: String,
}

impl News {
    pub fn is_request(&self) -> bool {
        self.kind == NotificationType::ApprovalNeeded
    }
}

pub trait Subject: StoredKind {
    fn store(context: &Context) -> &Store<Self>;
    fn notifications(&self) -> Option<&NotificationStatus>;
    fn status_with(&self, notifications: Option<NotificationStatus>) -> Self::Status;
    fn situation(&self, context: &Context, waker: &Waker) -> Situation;

    fn ended_rollouts(&self) -> Vec<News> {
        Vec::new()
    }
}

impl State {
    fn faulty(condition: &Condition) -> Self {
        let fault = Fault {
            target: String::new(),
            reason: condition.reason.clone(),
            message: condition.message.clone(),
        };
        Self::Faulty { faults: vec![fault], recovered: HashSet::new() }
    }

    fn well(condition: &Condition) -> Self {
        Self::Well { reason: condition.reason.clone(), message: condition.message.clone() }
    }
}

fn receivers(own: Option<&Vec<Receiver>>, defaults: &[String]) -> Vec<String> {
    match own {
        Some(own) => own.iter().map(|receiver| receiver.secret_ref.name.clone()).collect(),
        None => defaults.iter().map(|name| format!("{DEFAULT_PREFIX}{name}")).collect(),
    }
}

fn distinct(receivers: impl IntoIterator<Item = String>) -> Vec<String> {
    receivers.into_iter().collect::<BTreeSet<_>>().into_iter().collect()
}

impl Subject for ClusterTarget {
    fn store(context: &Context) -> &Store<Self> {
        &context.targets
    }

    fn notifications(&self) -> Option<&NotificationStatus> {
        self.status.as_ref()?.notifications.as_ref()
    }

    fn status_with(&self, notifications: Option<NotificationStatus>) -> ClusterTargetStatus {
        ClusterTargetStatus { notifications, ..self.status.clone().unwrap_or_default() }
    }

    fn situation(&self, context: &Context, waker: &Waker) -> Situation {
        // A cluster that is yet to be created is waited for. One that has answered before is missed.
        let has_answered =
            self.status.as_ref().is_some_and(|it| it.server_version.is_some() || it.cluster_id.is_some());
        let state = match self.ready().and_then(|ready| Some((ready, ready.reason()?))) {
            Some((ready, Reason::Connected)) => State::well(ready),
            None | Some((_, Reason::Suspended)) => State::Unclear,
            Some((ready, reason)) if reason.is_fault() || has_answered => State::faulty(ready),
            Some(_) => State::Unclear,
        };
        // The operator's own receivers hear of a shared cluster from its owner.
        let defaults = if self.spec.shared_from.is_some() { &[] } else { &context.settings.notify[..] };
        let mut all = receivers(self.spec.notify.as_ref(), defaults);
        // Manifests do not tell of a dead cluster, so its one message goes to their receivers too.
        if matches!(state, State::Faulty { .. }) || self.notifications().is_some() {
            let deliveries = context.deliveries.find(&IndexKey::ToTarget(Key::of(self)), waker);
            let manifests =
                deliveries.iter().filter_map(|delivery| context.manifests.peek(&delivery.manifest_key()));
            all.extend(manifests.flat_map(|manifest| receivers(manifest.spec.notify.as_ref(), defaults)));
        }
        Situation { state, news: Vec::new(), has_rollout: false, receivers: distinct(all) }
    }
}

impl Subject for ManagedManifest {
    fn store(context: &Context) -> &Store<Self> {
        &context.manifests
    }

    fn notifications(&self) -> Option<&NotificationStatus> {
        self.status.as_ref()?.notifications.as_ref()
    }

    fn status_with(&self, notifications: Option<NotificationStatus>) -> ManagedManifestStatus {
        ManagedManifestStatus { notifications, ..self.status.clone().unwrap_or_default() }
    }

    fn situation(&self, context: &Context, waker: &Waker) -> Situation {
        let mut news = self.ended_rollouts();
        news.extend(requests(self));
        let receivers = distinct(receivers(self.spec.notify.as_ref(), &context.settings.notify));
        // Finding the state of a degraded manifest reads all its Deliveries, at every change of any of them.
        let is_needed = !receivers.is_empty() || self.notifications().is_some();
        Situation {
            state: if is_needed { state(self, context, waker) } else { State::Unclear },
            news,
            has_rollout: self.rollout().is_some(),
            receivers,
        }
    }

    fn ended_rollouts(&self) -> Vec<News> {
        let history = self.rollout().map_or(&[][..], |rollout| &rollout.history);
        let recent = &history[history.len().saturating_sub(RECENT_ROLLOUTS)..];
        let ended = recent.iter().filter_map(|record| {
            let (reason, what) = match record.outcome {
                Outcome::Completed => ("Completed", "is rolled out"),
                Outcome::Halted => ("Halted", "has halted"),
                Outcome::RolledBack => ("RolledBack", "was rolled back"),
                Outcome::RollingOut | Outcome::Superseded => return None,
            };
            let is_latest = history.last().is_some_and(|last| last.revision == record.revision);
            let cause = self.ready().filter(|ready| is_latest && ready.reason == reason);
            let message = cause.map_or_else(
                || format!("revision {} {what}", record.revision),
                |ready| ready.message.clone(),
            );
            let id = format!("{}/{reason}", record.revision);
            Some(News { id, kind: NotificationType::RolloutEnded, reason: reason.to_owned(), message })
        });
        ended.collect()
    }
}

fn state(manifest: &ManagedManifest, context: &Context, waker: &Waker) -> State {
    let Some((ready, reason)) = manifest.ready().and_then(|ready| Some((ready, ready.reason()?))) else {
        return State::Unclear;
    };
    let key = Key::of(manifest);
    let open = manifest.notifications().and_then(|status| status.fault.as_ref());
    let suspects = open
        .into_iter()
        .flat_map(|open| open.announced.iter().chain(&open.target))
        .filter(|name| !name.is_empty());
    // A target that was at fault may only have gone silent.
    let is_ready_on = |name: &String| {
        context
            .fleet
            .deliveries_of(&key, name, waker)
            .iter()
            .all(|it| it.ready().is_some_and(Condition::holds))
    };
    let (recovered, doubtful): (HashSet<_>, HashSet<_>) = suspects.cloned().partition(is_ready_on);
    if Condition::find(manifest.conditions(), DEGRADED).is_some() {
        let fault = |delivery: &Arc<Delivery>| {
            let (target, fault) = (delivery.spec.target_name.clone(), delivery.fault()?);
            let message = printable(&on_target(fault.clone(), &target).message);
            Some(Fault { target, reason: fault.reason.to_string(), message })
        };
        let faults: Vec<_> =
            context.deliveries.find(&IndexKey::OfManifest(key), waker).iter().filter_map(fault).collect();
        return if faults.is_empty() { State::Unclear } else { State::Faulty { faults, recovered } };
    }
    match reason {
        Reason::Ready => State::well(ready),
        _ if reason.is_fault() && !reason.awaits_decision() => State::faulty(ready),
        Reason::Suspended | Reason::Deleting => State::Unclear,
        _ if !doubtful.is_empty() => State::Unclear,
        Reason::AwaitingApproval | Reason::WaitingForWindow | Reason::WaitingForTarget => State::well(ready),
        _ if recovered.is_empty() || reason == Reason::Progressing => State::Unclear,
        _ => State::well(ready),
    }
}

fn requests(manifest: &ManagedManifest) -> Vec<News> {
    let Key { namespace, name } = Key::of(manifest);
    let request = |id, reason: Reason, message| News {
        id,
        kind: NotificationType::ApprovalNeeded,
        reason: reason.to_string(),
        message,
    };
    let mut all = Vec::new();
    if let Some(rollout) = manifest.rollout() {
        for stage in rollout.stages.iter().filter(|stage| stage.state == StageState::AwaitingApproval) {
            let (revision, stage) = (rollout.revision, &stage.name);
            let message = format!(
                "revision {revision} waits for approval of stage {stage}; run `whenready rollout approve {name} --revision {revision} -n {namespace}`"
            );
            all.push(request(format!("{revision}/stage/{stage}"), Reason::AwaitingApproval, message));
        }
    }
    if let Some((ready, status)) = manifest.ready().zip(manifest.status.as_ref())
        && ready.reason() == Some(Reason::RemovalHeld)
    {
        let held = manifest.departures().and_then(|departures| departures.held.as_ref()).map(|held| &held.id);
        let cause = if manifest.metadata.deletion_timestamp.is_some() {
            None
        } else {
            held.or(status.revision.as_ref())
        };
        let id = format!("removal/{}", cause.map_or("deletion", String::as_str));
        all.push(request(id, Reason::RemovalHeld, ready.message.clone()));
    }
    all
}
