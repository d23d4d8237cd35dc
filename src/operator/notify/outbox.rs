//! Decides which messages are due, from a situation and from what was told before.

use std::{collections::HashSet, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::situation::{Situation, State};
use crate::api::{Notification, NotificationStatus, NotificationType, counted};

/// What a receiver has not accepted by then is dropped, so that one that is gone does not fill the status.
const MAX_AGE: SignedDuration = SignedDuration::from_hours(24);
const MAX_PENDING: usize = 20;
/// A request that is withdrawn and comes back, as around a suspension, is not announced again.
const REMEMBERED: usize = 8;

/// Returns when to call it again if nothing changes.
pub fn advance(
    status: &mut NotificationStatus,
    situation: Situation,
    delay: Duration,
    now: Timestamp,
) -> Option<Timestamp> {
    let Situation { state, news, receivers, .. } = situation;
    if receivers.is_empty() {
        *status = NotificationStatus::default();
        return None;
    }
    let mut pending = std::mem::take(&mut status.pending);
    let mut tell = |kind, reason, message| {
        pending.push(Notification {
            receivers: receivers.clone(),
            kind,
            time: MicroTime(now),
            reason,
            message,
        });
    };
    let mut due = None;
    match state {
        State::Faulty { faults, recovered } => {
            let open = status.fault.get_or_insert_default();
            open.announced.retain(|target| !recovered.contains(target));
            let announced: HashSet<_> = open.announced.iter().collect();
            let new: Vec<_> = faults.into_iter().filter(|fault| !announced.contains(&fault.target)).collect();
            open.target = new.first().map(|fault| fault.target.clone());
            open.since = (!new.is_empty()).then(|| open.since.take().unwrap_or(MicroTime(now)));
            due = open
                .since
                .as_ref()
                .and_then(|since| since.0.checked_add(delay).ok())
                .filter(|due| now < *due);
            if let (Some(first), None) = (new.first(), due) {
                let more = (new.len() > 1)
                    .then(|| format!(" (and faults on {})", counted(new.len() - 1, "more target")));
                tell(
                    NotificationType::FaultStarted,
                    first.reason.clone(),
                    first.message.clone() + &more.unwrap_or_default(),
                );
                open.announced.extend(new.into_iter().map(|fault| fault.target));
                (open.since, open.target, open.was_announced) = (None, None, true);
            }
        }
        State::Well { reason, message } => {
            if status.fault.take().is_some_and(|fault| fault.was_announced) {
                tell(NotificationType::FaultEnded, reason, message);
            }
        }
        State::Unclear => {}
    }
    let mut surplus = status.announced.len().saturating_sub(REMEMBERED);
    status.announced.retain(|id| {
        let is_dropped = surplus > 0 && !news.iter().any(|news| news.id == *id);
        surplus -= usize::from(is_dropped);
        !is_dropped
    });
    for news in news {
        if !status.announced.contains(&news.id) {
            status.announced.push(news.id);
            tell(news.kind, news.reason, news.message);
        }
    }
    pending.iter_mut().for_each(|message| message.receivers.retain(|receiver| receivers.contains(receiver)));
    pending.retain(|message| !message.receivers.is_empty() && now.duration_since(message.time.0) < MAX_AGE);
    status.pending = pending.split_off(pending.len().saturating_sub(MAX_PENDING));
    due
}

/// The receiver has accepted this message.
pub fn remove(status: &mut NotificationStatus, receiver: &str, accepted: &Notification) {
    let is_it = |message: &&mut Notification| {
        (message.kind, &message.time, &message.message) == (accepted.kind, &accepted.time, &accepted.message)
    };
    for message in status.pending.iter_mut().filter(is_it) {
        message.receivers.retain(|other| other != receiver);
    }
}

#[cfg(test)]
mod tests {
    use super::{super::situation::Fault, *};

    /// Each step is a second and a state: F and G for faults on two targets, ? for unclear, W for well.
    fn told(steps: &[(i64, char)]) -> Vec<(i64, NotificationType)> {
        let mut status = NotificationStatus::default();
        for (second, state) in steps {
            let (reason, message) = (String::new(), String::new());
            let state = match state {
                'F' | 'G' => {
                    let faults = vec![Fault { target: state.to_string(), reason, message }];
                    State::Faulty { faults, recovered: HashSet::new() }
                }
                'W' => State::Well { reason, message },
                _ => State::Unclear,
            };
            let situation =
                Situation { state, news: Vec::new(), has_rollout: false, receivers: vec!["a".to_owned()] };
            advance(&mut status, situation, Duration::from_mins(1), Timestamp::from_second(*second).unwrap());
        }
        status.pending.iter().map(|message| (message.time.0.as_second(), message.kind)).collect()
    }

    #[test]
    fn a_fault_is_told_once_when_it_has_lasted_and_a_retry_does_not_end_it() {
        use NotificationType::{FaultEnded, FaultStarted};
        assert_eq!(told(&[(0, 'F'), (59, 'F'), (59, 'W'), (60, 'F'), (100, 'W')]), []);
        let steps = [(0, 'F'), (30, '?'), (60, 'F'), (70, '?'), (200, 'F'), (300, 'W'), (301, 'W')];
        assert_eq!(told(&steps), [(60, FaultStarted), (300, FaultEnded)]);
        let steps = [(0, 'F'), (60, 'F'), (70, 'G'), (129, 'G'), (130, 'G'), (900, 'F')];
        assert_eq!(told(&steps), [(60, FaultStarted), (130, FaultStarted)]);
        assert_eq!(told(&[(0, 'F'), (60, 'F'), (90_000, 'W')]), [(90_000, FaultEnded)]);
    }
}
