//! From resources to a tree of causes.

use std::collections::{HashMap, HashSet};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    advice,
    node::{DELIVERY, Node},
    objects,
    scope::Scope,
    snapshot::Snapshot,
};
use crate::{
    api::{
        Blocker, ClusterTarget, Condition, Delivery, HasConditions, Key, Lifecycle, ManagedManifest,
        NotReadyObject, Readiness, Reason, SHARED, SourceType, TargetGenerator, printable,
    },
    operator::summarise,
};

/// At most this many objects are listed as causes for one target.
const MAX_OBJECTS: usize = 3;
pub const CLUSTER_TARGET: &str = "ClusterTarget";

#[derive(Serialize)]
pub struct Overview {
    /// Why no status can be trusted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub generators: Vec<Node>,
    pub targets: Vec<Node>,
    pub manifests: Vec<Node>,
    /// Only for one manifest on one target.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<Node>,
}

/// A snapshot, indexed for the questions that the views ask.
pub struct Fleet<'a> {
    snapshot: &'a Snapshot,
    scope: &'a Scope,
    targets: HashMap<Key, &'a ClusterTarget>,
    /// By manifest, and then by the target's name.
    deliveries: HashMap<Key, HashMap<&'a str, &'a Delivery>>,
}

/// The search for the causes of one manifest's state.
struct Search {
    root: Key,
    /// The manifests that are explained already, because dependencies may form a cycle.
    seen: HashSet<Key>,
}

impl<'a> Fleet<'a> {
    pub fn new(snapshot: &'a Snapshot, scope: &'a Scope) -> Self {
        let mut deliveries = HashMap::<_, HashMap<_, _>>::new();
        // A Delivery that is being replaced exists beside its successor, and the later entry wins.
        let (leaving, staying): (Vec<_>, Vec<_>) =
            snapshot.deliveries.iter().partition(|it| it.is_deleting());
        for delivery in leaving.into_iter().chain(staying) {
            deliveries
                .entry(delivery.manifest_key())
                .or_default()
                .insert(&*delivery.spec.target_name, delivery);
        }
        let targets = snapshot.targets.iter().map(|target| (Key::of(target), target)).collect();
        Self { snapshot, scope, targets, deliveries }
    }

    pub fn overview(&self) -> Overview {
        let generators = self.snapshot.generators.iter().filter(|_| self.scope.is_everything());
        Overview {
            warning: None,
            generators: generators.map(generator).collect(),
            targets: self.targets().map(target).collect(),
            manifests: self.manifests().map(|manifest| self.explain(manifest)).collect(),
            objects: self.objects().unwrap_or_default(),
        }
    }

    pub fn objects(&self) -> Option<Vec<Node>> {
        let (key, target) = self.scope.one_delivery()?;
        let manifest = self.manifests().find(|manifest| Key::of(*manifest) == *key)?;
        Some(objects::of(self.delivery(key, &target.name)?, manifest.spec.drift_policy.unwrap_or_default()))
    }

    pub fn targets(&self) -> impl Iterator<Item = &'a ClusterTarget> {
        self.snapshot.targets.iter().filter(|target| {
            let key = Key::of(*target);
            let is_chosen =
                |manifest| self.scope.includes(&Key::of(manifest), &key) && selects(manifest, target);
            self.scope.includes_target(&key) || self.snapshot.manifests.iter().any(is_chosen)
        })
    }

    pub fn manifests(&self) -> impl Iterator<Item = &'a ManagedManifest> {
        self.snapshot.manifests.iter().filter(|manifest| {
            let key = Key::of(*manifest);
            self.scope.includes_manifest(&key) || self.targets_of(manifest, &key).next().is_some()
        })
    }

    /// The state of a manifest on one target, or `None` if it does not select that target.
    pub fn state_on(&self, manifest: &ManagedManifest, target: &ClusterTarget) -> Option<Readiness> {
        let applying = || Blocker::new(Reason::Progressing, "applying").into();
        let status = self.delivery(&Key::of(manifest), &target.name_any()).and_then(|it| it.status.as_ref());
        if !selects(manifest, target) {
            return None;
        }
        let Some((status, readiness)) = status.and_then(|it| Some((it, Readiness::read(&it.conditions)?)))
        else {
            return Some(applying());
        };
        let current = manifest.status.as_ref().filter(|it| it.observed_generation == manifest.generation());
        let newest = current.and_then(|it| it.revision.as_deref());
        let is_newest = newest.is_some_and(|newest| status.refers_to(newest));
        Some(match manifest.rollout() {
            _ if is_newest || readiness.ready.is_err() => readiness,
            Some(rollout) => {
                let reason = if rollout.is_rolled_back() { Reason::RolledBack } else { Reason::RollingOut };
                let closed = target.spec.closed(Timestamp::now()).filter(|_| !rollout.is_rolled_back());
                closed
                    .map_or_else(
                        || Blocker::new(reason, "the target is on an earlier revision"),
                        |closed| closed.blocker(),
                    )
                    .into()
            }
            None => applying(),
        })
    }

    /// The manifest's state on the targets in scope, with its causes.
    pub fn explain(&self, manifest: &ManagedManifest) -> Node {
        let key = Key::of(manifest);
        let chart_versions = self
            .targets_of(manifest, &key)
            .filter_map(|target| {
                let version = self.delivery(&key, &target.name_any())?.status.as_ref()?.chart_version()?;
                Some((target.name_any(), printable(version)))
            })
            .collect();
        Node {
            chart_versions,
            ..self.explain_once(manifest, &mut Search { root: key, seen: HashSet::new() })
        }
    }

    fn delivery(&self, manifest: &Key, target: &str) -> Option<&'a Delivery> {
        self.deliveries.get(manifest)?.get(target).copied()
    }

    /// Those of the manifest's targets that are in scope for the manifest `root`.
    fn targets_of(&self, manifest: &ManagedManifest, root: &Key) -> impl Iterator<Item = &'a ClusterTarget> {
        let targets = self.snapshot.targets.iter();
        targets.filter(|target| selects(manifest, target) && self.scope.includes(root, &Key::of(*target)))
    }

    fn explain_once(&self, resource: &ManagedManifest, search: &mut Search) -> Node {
        let mut node = manifest(resource);
        if node.advice == Some(advice::NOT_RECONCILED) {
            return node;
        }
        if !self.scope.includes_manifest(&search.root) {
            node = self.on_targets_in_scope(resource, &search.root, node);
        }
        if node.ready || !search.seen.insert(Key::of(resource)) {
            return node;
        }
        // Targets that wait for their turn are only the effect of whatever holds up the rollout.
        let is_moving = node.reason == Reason::RollingOut.to_string();
        let blocked = self.blocked_deliveries(resource, &search.root).into_iter();
        let blocked = blocked.filter(|(_, blocker)| is_moving || blocker.reason != Reason::RollingOut);
        let causes =
            blocked.flat_map(|(delivery, blocker)| self.causes(resource, delivery, &blocker, search));
        node.caused_by(causes.collect())
    }

    fn on_targets_in_scope(&self, manifest: &ManagedManifest, root: &Key, whole: Node) -> Node {
        let states: Vec<_> = self
            .targets_of(manifest, root)
            .map(|target| (target.name_any(), self.state_on(manifest, target)))
            .collect();
        let summary = summarise(states.iter().map(|(name, state)| (name.as_str(), state.clone())), None);
        let node = Node::with_state(&whole.kind, &whole.name, summary.readiness.ready);
        Node { namespace: whole.namespace, chart: whole.chart, ..node }
    }

    /// The most important come first.
    fn blocked_deliveries(&self, manifest: &ManagedManifest, root: &Key) -> Vec<(&'a Delivery, Blocker)> {
        let counts = |delivery: &&Delivery| {
            let key = delivery.target_key();
            let labels = self.targets.get(&key).map(|target| target.labels());
            self.scope.includes(root, &key)
                && (manifest.is_deleting() || manifest.spec.selects(&key.name, labels))
        };
        let deliveries =
            self.deliveries.get(&Key::of(manifest)).into_iter().flat_map(HashMap::values).copied();
        let blocker =
            |delivery: &Delivery| Readiness::read(&delivery.status.as_ref()?.conditions)?.ready.err();
        let mut blocked: Vec<_> =
            deliveries.filter(counts).filter_map(|it| Some((it, blocker(it)?))).collect();
        blocked.sort_by_key(|(delivery, blocker)| (blocker.rank(), &delivery.spec.target_name));
        blocked
    }

    fn causes(
        &self,
        manifest: &ManagedManifest,
        delivery: &Delivery,
        blocker: &Blocker,
        search: &mut Search,
    ) -> Vec<Node> {
        let target_name = &delivery.spec.target_name;
        let on_target = |node| Node { target: Some(printable(target_name)), ..node };
        let causes: Vec<_> = match blocker.reason {
            Reason::WaitingForDependency | Reason::Halted => {
                return self.blocking_dependencies(manifest, search);
            }
            Reason::WaitingForTarget | Reason::Suspended => {
                let resource = self.targets.get(&delivery.target_key());
                resource.map(|it| target(it)).filter(|node| !node.ready).into_iter().collect()
            }
            _ => {
                let node = |object: &NotReadyObject| {
                    let (kind, name) = object.object.split_once(' ').unwrap_or_default();
                    let name = format!("{name} on {target_name}");
                    on_target(Node::new(kind, &name, false, &object.reason, &object.message))
                };
                delivery.status.iter().flat_map(|it| &it.not_ready).take(MAX_OBJECTS).map(node).collect()
            }
        };
        if causes.is_empty() {
            return vec![on_target(Node::with_state(DELIVERY, &delivery.name_any(), Err(blocker.clone())))];
        }
        causes
    }

    fn blocking_dependencies(&self, manifest: &ManagedManifest, search: &mut Search) -> Vec<Node> {
        let mut causes = Vec::new();
        for key in manifest.local_dependencies().map(|name| Key::of(manifest).sibling(name)) {
            if !search.seen.contains(&key)
                && let Some(dependency) = self.snapshot.manifests.iter().find(|other| Key::of(*other) == key)
            {
                causes.extend(Some(self.explain_once(dependency, search)).filter(|node| !node.ready));
                search.seen.insert(key);
            }
        }
        causes
    }
}

fn selects(manifest: &ManagedManifest, target: &ClusterTarget) -> bool {
    manifest.metadata.namespace == target.metadata.namespace
        && manifest.spec.selects(&target.name_any(), Some(target.labels()))
}

/// What the manifest's own status says, without causes.
pub fn manifest(manifest: &ManagedManifest) -> Node {
    let mut sources = manifest
        .status
        .iter()
        .flat_map(|status| &status.sources)
        .filter(|source| source.kind == SourceType::HelmChart);
    let chart =
        sources.find_map(|source| Some(printable(&format!("{} {}", source.name, source.version.as_ref()?))));
    Node { chart, ..Node::of("ManagedManifest", manifest) }
}

fn generator(generator: &TargetGenerator) -> Node {
    let node = Node::of("TargetGenerator", generator);
    Node { advice: Reason::parse(&node.reason).and_then(advice::on_generator).or(node.advice), ..node }
}

pub fn target(target: &ClusterTarget) -> Node {
    let closed = target.spec.closed(Timestamp::now()).map(|closed| closed.message);
    let shared = Condition::find(target.conditions(), SHARED)
        .map(|shared| format!("{}{}", if shared.holds() { "" } else { "not shared with " }, shared.message));
    Node {
        notes: closed.iter().chain(&shared).map(|note| printable(note)).collect(),
        ..Node::of(CLUSTER_TARGET, target)
    }
}

impl Overview {
    pub fn drop_ready(&mut self) {
        for nodes in [&mut self.generators, &mut self.targets, &mut self.manifests, &mut self.objects] {
            nodes.retain(|node| !node.ready);
        }
    }
}
