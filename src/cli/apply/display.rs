//! Shows a run's progress as `wait` does, and at its end why it is not done.

use std::{collections::BTreeMap, pin::Pin, process::ExitCode};

use tokio::sync::mpsc::UnboundedReceiver;

use super::Stop;
use crate::{
    api::{Blocker, Key, NotReadyObject, Reason, TargetCounts, printable},
    cli::{
        error::Error,
        status::{node::Node, table::explanation},
        wait::{
            progress::Progress,
            states::{ManifestState, PENDING, States},
        },
    },
    standalone::{Event, Plan, Verb},
};

pub struct Display {
    events: UnboundedReceiver<Event>,
    progress: Progress,
    verb: Verb,
    states: States,
    not_ready: BTreeMap<String, Vec<NotReadyObject>>,
    /// What all manifests wait for.
    waiting: Option<Blocker>,
    /// The last line that was about all manifests.
    line: String,
}

impl Display {
    pub fn new(plan: &Plan, events: UnboundedReceiver<Event>) -> Self {
        let pending = |name: String| state(Node::new("ManagedManifest", &name, false, PENDING, ""));
        Self {
            events,
            progress: Progress::new(""),
            verb: plan.verb,
            states: plan.manifests.iter().map(|manifest| pending(manifest.name())).collect(),
            not_ready: BTreeMap::new(),
            waiting: None,
            line: String::new(),
        }
    }

    pub async fn follow(
        &mut self,
        work: impl Future<Output = Result<(), Blocker>>,
        stopped: &mut Pin<&mut impl Future<Output = Stop>>,
    ) -> Result<Result<(), Stop>, Error> {
        let mut work = Box::pin(work);
        let result = loop {
            tokio::select! {
                biased;
                Some(event) = self.events.recv() => self.show(event)?,
                stop = &mut *stopped => break Err(stop),
                result = &mut work => break result.map_err(Stop::Stalled),
            }
        };
        while let Ok(event) = self.events.try_recv() {
            self.show(event)?;
        }
        Ok(result)
    }

    fn show(&mut self, event: Event) -> Result<(), Error> {
        let line = match event {
            Event::Connected(server) => format!("connected to {server}"),
            Event::Waiting(blocker) => format!("waiting: {}", self.waiting.insert(blocker).message),
            Event::Notice(name, reason, message) => {
                return self.progress.print(&format!("{name}: {reason}: {}\n", printable(&message)));
            }
            Event::Status(name, report) => {
                let mut node = Node::with_state("ManagedManifest", &name, report.readiness.ready);
                if node.ready && self.verb == Verb::Delete {
                    "Deleted".clone_into(&mut node.reason);
                }
                self.waiting = None;
                self.not_ready.insert(name, report.not_ready);
                self.states.extend([state(node)]);
                return self.progress.show(&self.states);
            }
        };
        // A cluster that answers and then refuses the record would repeat two lines in turn.
        let is_reconnection = line.starts_with("connected")
            && self.waiting.as_ref().is_some_and(|it| !is_about_connection(it.reason));
        if is_reconnection || std::mem::replace(&mut self.line, line.clone()) == line {
            return Ok(());
        }
        self.progress.print(&format!("{}\n", printable(&line)))
    }

    pub fn explain(self, stop: &Stop) -> ExitCode {
        drop(self.progress);
        let (outcome, code) = match stop {
            Stop::Stalled(blocker) => {
                eprintln!("error: {}", printable(&blocker.message));
                return ExitCode::FAILURE;
            }
            Stop::TimedOut => ("timed out", 1),
            Stop::Signal(signal) => ("interrupted", 128 + signal.as_raw_value()),
        };
        if let Some(Blocker { reason, message, .. }) = &self.waiting {
            eprintln!("error: {outcome}: {reason}: {}", printable(message));
        } else {
            for ManifestState { node, .. } in self.states.into_values().filter(|state| !state.node.ready) {
                let objects =
                    self.not_ready.get(&node.name).filter(|objects| objects.len() > 1).into_iter().flatten();
                let cause = |object: &NotReadyObject| {
                    Node::new("", &object.object, false, &object.reason, &object.message)
                };
                let node =
                    without_operator(node.caused_by(objects.map(cause).map(without_operator).collect()));
                let message = if node.message.is_empty() { "it was not started" } else { &node.message };
                anstream::eprint!(
                    "error: {outcome}: {}: {}: {message}\n{}",
                    node.name,
                    node.reason,
                    explanation(&node, "  ")
                );
            }
        }
        ExitCode::from(u8::try_from(code).unwrap_or(1))
    }
}

fn is_about_connection(reason: Reason) -> bool {
    use Reason::{CredentialsIncomplete, CredentialsInvalid, TlsFailed, Unauthorized, Unreachable};
    matches!(reason, CredentialsIncomplete | CredentialsInvalid | TlsFailed | Unauthorized | Unreachable)
}

/// The other commands need a management cluster.
fn without_operator(node: Node) -> Node {
    Node { advice: node.advice.filter(|advice| !advice.contains("`whenready ")), ..node }
}

fn state(node: Node) -> (Key, ManifestState) {
    let key = Key { namespace: String::new(), name: node.name.clone() };
    (key, ManifestState { node, stalled: false, targets: TargetCounts::default() })
}
