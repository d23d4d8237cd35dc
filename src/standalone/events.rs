//! What a run tells its caller.

use tokio::sync::mpsc;

use crate::{
    api::{Blocker, Reason},
    engine::Report,
};

pub enum Event {
    /// With the server's address.
    Connected(String),
    /// No manifest can go on.
    Waiting(Blocker),
    /// With the manifest's name, here and below.
    Status(String, Box<Report>),
    Notice(String, Reason, String),
}

#[derive(Clone)]
pub struct Events(mpsc::UnboundedSender<Event>);

impl Events {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<Event>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    pub fn send(&self, event: Event) {
        self.0.send(event).ok();
    }

    pub fn status(&self, manifest: &str, report: impl Into<Report>) {
        self.send(Event::Status(manifest.to_owned(), Box::new(report.into())));
    }
}
