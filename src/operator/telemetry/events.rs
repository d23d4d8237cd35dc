//! Kubernetes events. Each is a log line too, and no reconcile waits for one.
//!
//! kube-runtime's `Recorder` is not used, because it merges events that differ only in their message. Here the
//! message names the target and the objects that were deleted.

use futures::StreamExt;
use k8s_openapi::{api::events::v1::Event, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use tokio::sync::mpsc;

use crate::{
    api::{Reason, printable},
    delivery::error::cause,
};

/// Past this, a management cluster that takes no events costs events rather than memory.
const QUEUE_LENGTH: usize = 2000;

#[derive(Clone)]
pub struct Events(mpsc::Sender<Box<Event>>);

impl Events {
    /// Also returns the work of sending, which ends once this is dropped and the queue is empty.
    pub fn new(client: Client) -> (Self, impl Future<Output = ()> + Send) {
        let (queue, mut queued) = mpsc::channel::<Box<Event>>(QUEUE_LENGTH);
        let sending = futures::stream::poll_fn(move |context| queued.poll_recv(context)).for_each_concurrent(
            2,
            move |event| {
                let api = Api::<Event>::namespaced(client.clone(), &event.namespace().unwrap_or_default());
                async move {
                    if let Err(error) = api.create(&PostParams::default(), &event).await {
                        tracing::debug!(error = cause(&error), "cannot record an event");
                    }
                }
            },
        );
        (Self(queue), sending)
    }

    pub fn publish(&self, about: &impl Resource<DynamicType = ()>, reason: Reason, message: &str) {
        let message = printable(message);
        if reason.is_fault() {
            tracing::warn!(%reason, "{message}");
        } else {
            tracing::info!(%reason, "{message}");
        }
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{}-", about.name_any())),
                namespace: about.namespace(),
                ..ObjectMeta::default()
            },
            regarding: Some(about.object_ref(&())),
            type_: Some(if reason.is_fault() { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(reason.to_string()),
            note: Some(message),
            action: Some("Reconcile".to_owned()),
            event_time: Some(MicroTime(Timestamp::now())),
            reporting_controller: Some("whenready.dev/operator".to_owned()),
            reporting_instance: Some("whenready".to_owned()),
            ..Event::default()
        };
        self.0.try_send(Box::new(event)).ok();
    }
}
