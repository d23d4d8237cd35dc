//! From resources to a tree of causes, and from that to text.

use std::collections::HashSet;

use kube::ResourceExt;
use serde::Serialize;

use super::{advice, snapshot::Snapshot};
use crate::{
    api::{
        ClusterTarget, Key, Lifecycle, ManagedManifest, Reason, TargetGenerator,
        condition::{Condition, READY, printable},
        delivery::NotReadyObject,
        manifest::TargetState,
    },
    cli::output::Colour,
};

/// At most this many targets are listed for a manifest, and this many objects for a target.
const MAX_CAUSES: usize = 3;

#[derive(Serialize)]
pub struct Overview {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    generators: Vec<Node>,
    targets: Vec<Node>,
    manifests: Vec<Node>,
}

#[derive(Clone, Default, Serialize)]
pub struct Node {
    kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    name: String,
    pub ready: bool,
    pub reason: String,
    pub message: String,
    /// The name and the version of a manifest's chart.
    #[serde(skip_serializing_if = "Option::is_none")]
    chart: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    causes: Vec<Self>,
    /// Only a root cause has advice, so this is `None` if there are `causes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    advice: Option<&'static str>,
}

pub fn of(snapshot: &Snapshot) -> Overview {
    Overview {
        generators: snapshot.generators.iter().map(generator).collect(),
        targets: snapshot.targets.iter().map(target).collect(),
        manifests: snapshot.manifests.iter().map(|resource| manifest(snapshot, resource)).collect(),
    }
}

pub fn manifest(snapshot: &Snapshot, manifest: &ManagedManifest) -> Node {
    CauseFinder { snapshot, seen: HashSet::new() }.manifest(manifest)
}

fn generator(generator: &TargetGenerator) -> Node {
    let conditions = generator.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let node = Node::of("TargetGenerator", generator, conditions);
    Node { advice: Reason::parse(&node.reason).and_then(advice::on_generator).or(node.advice), ..node }
}

fn target(target: &ClusterTarget) -> Node {
    Node::of("ClusterTarget", target, target.status.as_ref().map_or(&[], |status| &status.conditions))
}

struct CauseFinder<'a> {
    snapshot: &'a Snapshot,
    /// Each manifest is explained once.
    seen: HashSet<Key>,
}

impl CauseFinder<'_> {
    fn manifest(&mut self, manifest: &ManagedManifest) -> Node {
        let node = Node::of(
            "ManagedManifest",
            manifest,
            manifest.status.as_ref().map_or(&[], |status| &status.conditions),
        );
        let mut sources = manifest.status.iter().flat_map(|status| &status.sources);
        let chart = sources
            .find_map(|source| Some(printable(&format!("{} {}", source.name, source.version.as_ref()?))));
        let node = Node { chart, ..node };
        if node.ready || node.advice == Some(advice::NOT_RECONCILED) || !self.seen.insert(Key::of(manifest)) {
            return node;
        }
        let states = manifest.status.iter().flat_map(|status| &status.not_ready).take(MAX_CAUSES);
        let causes = states.flat_map(|state| self.causes_on(manifest, state)).collect();
        node.caused_by(causes)
    }

    fn causes_on(&mut self, manifest: &ManagedManifest, state: &TargetState) -> Vec<Node> {
        let snapshot = self.snapshot;
        let key = Key::of(manifest);
        match Reason::parse(&state.reason) {
            Some(Reason::WaitingForTarget | Reason::Suspended) => {
                let targets =
                    snapshot.targets.iter().filter(|target| Key::of(*target) == key.sibling(&state.name));
                targets.map(target).filter(|node| !node.ready).collect()
            }
            Some(Reason::WaitingForDependency) => {
                let is_awaited = |dependency: &&ManagedManifest| {
                    manifest
                        .spec
                        .depends_on
                        .iter()
                        .any(|next| key.sibling(&next.name) == Key::of(*dependency))
                };
                let unseen: Vec<_> = snapshot
                    .manifests
                    .iter()
                    .filter(is_awaited)
                    .filter(|dependency| !self.seen.contains(&Key::of(*dependency)))
                    .collect();
                unseen
                    .into_iter()
                    .map(|dependency| self.manifest(dependency))
                    .filter(|node| !node.ready)
                    .collect()
            }
            _ => {
                let deliveries = snapshot.deliveries.iter().filter(|delivery| {
                    delivery.manifest_key() == key && delivery.spec.target_name == state.name
                });
                let objects = deliveries
                    .filter_map(|delivery| delivery.status.as_ref())
                    .flat_map(|status| &status.not_ready);
                let node = |object: &NotReadyObject| {
                    let (kind, name) = object.object.split_once(' ').unwrap_or_default();
                    Node::new(
                        kind,
                        &format!("{name} on {}", state.name),
                        false,
                        &object.reason,
                        &object.message,
                    )
                };
                objects.take(MAX_CAUSES).map(node).collect()
            }
        }
    }
}

impl Node {
    pub fn new(kind: &str, name: &str, ready: bool, reason: &str, message: &str) -> Self {
        let [kind, name, reason, message] = [kind, name, reason, message].map(printable);
        Self {
            advice: Reason::parse(&reason).and_then(advice::on),
            kind,
            name,
            ready,
            reason,
            message,
            ..Self::default()
        }
    }

    fn of(kind: &str, resource: &impl Lifecycle, conditions: &[Condition]) -> Self {
        let name = resource.name_any();
        let node = match Condition::find(conditions, READY)
            .filter(|ready| ready.observed_generation == resource.generation())
        {
            Some(ready) => Self::new(kind, &name, ready.holds(), &ready.reason, &ready.message),
            None => Self {
                advice: Some(advice::NOT_RECONCILED),
                ..Self::new(kind, &name, false, "Pending", "no status for this generation yet")
            },
        };
        Self { namespace: resource.namespace().unwrap_or_default(), ..node }
    }

    fn caused_by(self, causes: Vec<Self>) -> Self {
        Self { advice: self.advice.filter(|_| causes.is_empty()), causes, ..self }
    }

    /// The lines that follow this node's line: its causes, or its advice.
    pub fn explanation(&self, indent: &str) -> String {
        let cause = |cause: &Self| {
            let line = format!(
                "{indent}└ {} {}: {}: {}\n",
                cause.kind,
                cause.name,
                cause.painted(&cause.reason),
                cause.message
            );
            line + &cause.explanation(&format!("{indent}  "))
        };
        let advice =
            self.advice.map(|advice| format!("{indent}{}\n", Colour::Cyan.paint(&format!("→ {advice}"))));
        self.causes.iter().map(cause).chain(advice).collect()
    }

    pub fn advice(&self) -> Option<&'static str> {
        self.advice
    }

    pub fn painted(&self, text: &str) -> String {
        let colour = if self.ready {
            Colour::Green
        } else if Reason::parse(&self.reason).is_some_and(Reason::is_fault) {
            Colour::Red
        } else {
            Colour::Yellow
        };
        colour.paint(text)
    }
}

impl Overview {
    /// `namespace` is `None` for all.
    pub fn render(&self, namespace: Option<&str>) -> String {
        let name = |node: &Node| {
            namespace.map_or_else(|| format!("{}/{}", node.namespace, node.name), |_| node.name.clone())
        };
        let all = || self.generators.iter().chain(&self.targets).chain(&self.manifests);
        let name_width = all()
            .map(|node| name(node).len())
            .max()
            .unwrap_or(0)
            .max(if self.generators.is_empty() { "MANIFEST" } else { "GENERATOR" }.len());
        let reason_width = all().map(|node| node.reason.len()).max().unwrap_or(0).max("REASON".len());
        let row = |node: &Node| {
            let state = node.painted(&format!(
                "{:5}  {:reason_width$}",
                if node.ready { "True" } else { "False" },
                node.reason
            ));
            let chart = node.chart.as_ref().map(|chart| format!(" (chart {chart})")).unwrap_or_default();
            format!(
                "{:name_width$}  {state}  {}{chart}\n{}",
                name(node),
                node.message,
                node.explanation("  ")
            )
        };
        let table = |(title, nodes): (&str, &Vec<Node>)| {
            let head = Colour::Bold
                .paint(&format!("{title:name_width$}  READY  {:reason_width$}  MESSAGE", "REASON"));
            (!nodes.is_empty()).then(|| format!("{head}\n{}", nodes.iter().map(row).collect::<String>()))
        };
        let tables: Vec<_> =
            [("GENERATOR", &self.generators), ("TARGET", &self.targets), ("MANIFEST", &self.manifests)]
                .into_iter()
                .filter_map(table)
                .collect();
        if !tables.is_empty() {
            return tables.join("\n");
        }
        match namespace {
            Some(namespace) => format!("No targets or manifests in the namespace {namespace}. Try -A.\n"),
            None => "No targets or manifests.\n".to_owned(),
        }
    }
}
