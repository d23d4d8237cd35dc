//! Tells receivers of faults, recoveries, requests for approval and the ends of rollouts.
//!
//! Each manifest and target has a task for this beside its reconciler, so a slow receiver delays nothing. A message is
//! written to the status before it is sent, and removed when it is accepted, so a restart loses none.
//!
//! ```text
//! resource ─▶ situation.rs ─▶ outbox.rs ─▶ status.notifications ─▶ request.rs ─▶ receiver
//! ```

mod outbox;
mod request;
mod situation;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use kube::ResourceExt;
use tokio::{task::JoinSet, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use self::{
    request::{About, Failure},
    situation::Subject,
};
use super::{
    context::Context,
    runtime::{sources::read_source, store::StoredKind},
};
use crate::{
    api::{Key, Notification, NotificationStatus, Reason, manifest::source::SourceKind},
    task::{Alarm, Backoff, RetryPolicy, Waker, clock},
};

/// No Secret's name has a slash.
const DEFAULT_PREFIX: &str = "default/";

/// Follows the resource until the handle is dropped.
pub(super) fn start<K: Subject>(context: &Arc<Context>, resource: &K) -> AbortOnDropHandle<()> {
    let notifier = Notifier {
        context: context.clone(),
        key: Key::of(resource),
        old_news: resource.ended_rollouts().into_iter().map(|news| news.id).collect(),
        sending: HashSet::new(),
        accepted: Vec::new(),
        retries: HashMap::new(),
    };
    AbortOnDropHandle::new(tokio::spawn(context.flows.scope(resource, notifier.run::<K>()).in_current_span()))
}

struct Notifier {
    context: Arc<Context>,
    key: Key,
    /// The rollouts that had ended before there was anybody to tell.
    old_news: Vec<String>,
    /// Each receiver has one request at a time, which keeps its messages in order.
    sending: HashSet<String>,
    /// These are still in the status.
    accepted: Vec<(String, Notification)>,
    retries: HashMap<String, (Backoff, Instant)>,
}

/// They are tasks, because one that was not polled while the status is written could hold the slot which that write
/// waits for.
type Attempts = JoinSet<(String, Notification, Result<(), Failure>)>;

impl Notifier {
    async fn run<K: Subject>(mut self) {
        let (waker, mut attempts, mut backoff) = (Waker::default(), Attempts::new(), Backoff::default());
        loop {
            waker.reset();
            let alarm = Alarm::default();
            let Some(resource) = K::store(&self.context).get(&self.key, &waker) else { return };
            let next = self.decide(&*resource, &waker, &alarm);
            let is_stored = next.as_ref() == resource.notifications()
                || Box::pin(self.store(&resource, next.clone())).await;
            if is_stored {
                backoff = Backoff::default();
                self.accepted.clear();
                self.start_attempts(&mut attempts, &*resource, &next.unwrap_or_default(), &alarm);
            } else {
                alarm.set(backoff.next_try(RetryPolicy::Fast));
            }
            tokio::select! {
                () = waker.woken() => {}
                () = alarm.expired() => {}
                Some(Ok((receiver, message, result))) = attempts.join_next() => self.finish(&*resource, receiver, message, result),
            }
        }
    }

    fn decide<K: Subject>(
        &mut self,
        resource: &K,
        waker: &Waker,
        alarm: &Alarm,
    ) -> Option<NotificationStatus> {
        let stored = resource.notifications();
        let situation = resource.situation(&self.context, waker);
        if stored.is_none() && situation.receivers.is_empty() {
            self.old_news =
                situation.news.into_iter().filter(|news| !news.is_request()).map(|news| news.id).collect();
            return None;
        }
        let first =
            || NotificationStatus { announced: self.old_news.clone(), ..NotificationStatus::default() };
        let mut next = stored.cloned().unwrap_or_else(first);
        self.accepted.iter().for_each(|(receiver, message)| outbox::remove(&mut next, receiver, message));
        let is_kept = situation.has_rollout && !situation.receivers.is_empty();
        let due = outbox::advance(&mut next, situation, self.context.settings.fault_delay, clock::now());
        due.into_iter().for_each(|time| alarm.set_for(time));
        (is_kept || next != NotificationStatus::default()).then_some(next)
    }

    async fn store<K: Subject>(&self, resource: &Arc<K>, next: Option<NotificationStatus>) -> bool {
        let written =
            K::store(&self.context).write_status(resource.clone(), resource.status_with(next)).await;
        if let Some(error) = written.as_ref().err().filter(|error| !error.is_outdated()) {
            tracing::warn!(%error, "cannot store a notification; will try again");
        }
        written.is_ok()
    }

    fn start_attempts<K: StoredKind>(
        &mut self,
        attempts: &mut Attempts,
        resource: &K,
        status: &NotificationStatus,
        alarm: &Alarm,
    ) {
        let mut seen = HashSet::new();
        let pairs =
            status.pending.iter().flat_map(|message| message.receivers.iter().map(move |to| (to, message)));
        for (receiver, message) in pairs.filter(|(receiver, _)| seen.insert(*receiver)) {
            let is_due = self.retries.get(receiver).is_none_or(|(_, at)| alarm.is_due_or_set(*at));
            if is_due && self.sending.insert(receiver.clone()) {
                let about =
                    About { kind: K::NAME, key: self.key.clone(), uid: resource.uid().unwrap_or_default() };
                let (context, receiver, message) = (self.context.clone(), receiver.clone(), message.clone());
                let attempt = async move {
                    let result = send(&context, &about, &receiver, &message).await;
                    (receiver, message, result)
                };
                attempts.spawn(self.context.flows.scope(resource, attempt));
            }
        }
    }

    fn finish(
        &mut self,
        resource: &impl StoredKind,
        receiver: String,
        message: Notification,
        result: Result<(), Failure>,
    ) {
        self.sending.remove(&receiver);
        let Err(Failure { cause, pause }) = result else {
            self.retries.remove(&receiver);
            return self.accepted.push((receiver, message));
        };
        let mut backoff = self.retries.get(&receiver).map(|(backoff, _)| *backoff).unwrap_or_default();
        if !backoff.has_failed() {
            let text =
                format!("cannot notify the receiver in the Secret {receiver}, and will try again: {cause}");
            self.context.events.publish(resource, Reason::NotifyFailed, &text);
        }
        let at = backoff.next_try(RetryPolicy::CostlyButTransient).max(Instant::now() + pause);
        self.retries.insert(receiver, (backoff, at));
    }
}

async fn send(
    context: &Context,
    about: &About,
    receiver: &str,
    message: &Notification,
) -> Result<(), Failure> {
    let secret = match receiver.strip_prefix(DEFAULT_PREFIX) {
        None => about.key.sibling(receiver),
        Some(name) if context.settings.notify.iter().any(|default| default == name) => {
            Key { namespace: context.client.default_namespace().to_owned(), name: name.to_owned() }
        }
        Some(_) => return Err("it is no longer one of the operator's defaults".into()),
    };
    let data = read_source(&context.client, SourceKind::Secret, &secret).await;
    let data = data.map_err(|error| Failure::from(error.to_string()))?.ok_or("it does not exist")?;
    request::Request::new(&data, about, message, clock::now())?.send(&context.settings.fetcher).await
}
