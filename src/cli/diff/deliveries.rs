//! The Deliveries that the files would lead to, and the other Deliveries on the same clusters.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use kube::ResourceExt;

use super::{
    chart,
    chart::ProposedChart,
    inputs::ProposedState,
    print::Subject,
    sign_in,
    simulate::{DryRunDelivery, PeerTable, SimulatedPeer},
};
use crate::{
    api::{
        Blocker, ClusterTarget, Delivery, HookEvent, Key, Lifecycle, ManagedManifest, Reason,
        condition::some_of,
    },
    cli::Error,
    delivery::TargetObjects,
    engine::{DesiredState, Inventory, RemovalPolicy, Session, object::action::reconcile_request},
    manifest::{Outputs, Revision, TargetContent},
    object::Manager,
    operator::manifest::summary::no_targets,
    task::{Alarm, Limits, Waker},
};

pub struct Proposal {
    /// What to print, each under a subject such as `manifest base, target prod`.
    pub sections: Vec<(Subject, Section)>,
    pub dry_runs: Vec<DryRunDelivery>,
    pub peers: PeerTable,
}

pub enum Section {
    Suspended,
    Warning(String),
    Hooks(Vec<String>),
    /// A change on the management cluster.
    Change(String),
    Blocked(Blocker),
    /// An index into `dry_runs`.
    DryRun(usize),
}

/// A manifest's key and a target's name.
type ManifestAndTarget = (Key, String);

struct Builder<'a> {
    inputs: &'a ProposedState<'a>,
    stored: BTreeMap<ManifestAndTarget, &'a Delivery>,
    revisions: HashMap<Key, Result<Arc<Revision>, Blocker>>,
    sessions: HashMap<Key, Result<Session, Blocker>>,
    sections: Vec<(Subject, Section)>,
    dry_runs: Vec<DryRunDelivery>,
}

impl Proposal {
    pub async fn build(inputs: &ProposedState<'_>) -> Result<Self, Error> {
        // Of two Deliveries for one pair, the one that is being deleted has the inventory for sure.
        let mut deliveries: Vec<_> = inputs.deliveries.iter().collect();
        deliveries.sort_by_key(|delivery| delivery.is_deleting());
        let stored = deliveries
            .into_iter()
            .map(|delivery| ((delivery.manifest_key(), delivery.spec.target_name.clone()), delivery));
        let mut builder = Builder {
            inputs,
            stored: stored.collect(),
            revisions: HashMap::new(),
            sessions: HashMap::new(),
            sections: Vec::new(),
            dry_runs: Vec::new(),
        };
        let mut pairs: BTreeSet<ManifestAndTarget> = builder.stored.keys().cloned().collect();
        for key in &inputs.proposed {
            let manifest = &inputs.manifests[key];
            let selected = builder.selected_targets(manifest);
            builder.add_manifest(manifest, &selected).await?;
            pairs.extend(selected.into_iter().map(|name| (key.clone(), name)));
        }
        let mut peers = HashMap::new();
        for pair in pairs {
            peers.insert(Manager::new(&pair.0.namespace, &pair.0.name, &pair.1), builder.peer(pair).await);
        }
        let peers = PeerTable::new(peers, inputs.namespaces.clone());
        Ok(Self { sections: builder.sections, dry_runs: builder.dry_runs, peers })
    }
}

impl Builder<'_> {
    fn selected_targets(&self, manifest: &ManagedManifest) -> BTreeSet<String> {
        if let Some(reference) = &manifest.spec.target_ref {
            return [reference.name.clone()].into();
        }
        let is_selected = |target: &&ClusterTarget| {
            target.metadata.namespace == manifest.metadata.namespace
                && manifest.spec.selects(&target.name_any(), Some(target.labels()))
        };
        self.inputs.targets.values().filter(is_selected).map(ResourceExt::name_any).collect()
    }

    async fn add_manifest(
        &mut self,
        manifest: &ManagedManifest,
        selected: &BTreeSet<String>,
    ) -> Result<(), Error> {
        let key = Key::of(manifest);
        let subject = Subject::new("manifest", &key.name);
        let revision = self.inputs.revision(manifest).await?;
        self.revisions.insert(key.clone(), revision.clone());
        if manifest.spec.suspended() {
            self.sections.push((subject, Section::Suspended));
            return Ok(());
        }
        let revision = match revision {
            Ok(revision) => revision,
            Err(blocker) => {
                self.sections.push((subject, Section::Blocked(blocker)));
                return Ok(());
            }
        };
        let warnings = revision.template.warnings().map(|warning| Blocker::from(warning).message);
        self.sections.extend(warnings.map(|message| (subject.clone(), Section::Warning(message))));
        if selected.is_empty() {
            self.sections.push((subject.clone(), Section::Blocked(no_targets())));
        }
        let delivered = self
            .stored
            .range((key.clone(), String::new())..)
            .map(|(pair, _)| pair)
            .take_while(|(other, _)| *other == key);
        let deselected: Vec<_> =
            delivered.map(|(_, name)| name.clone()).filter(|name| !selected.contains(name)).collect();
        for name in selected.iter().chain(&deselected) {
            let is_selected = selected.contains(name);
            let outcome = match self.inputs.targets.get(&key.sibling(name)) {
                Some(target) if target.spec.suspended() => Section::Suspended,
                Some(target) => {
                    self.connect(target).await?;
                    match self.dry_run(manifest, &revision, target, is_selected).await {
                        Ok((dry_run, notes)) => {
                            self.sections.extend(notes.into_iter().map(|note| (subject.on(name), note)));
                            self.dry_runs.push(dry_run);
                            Section::DryRun(self.dry_runs.len() - 1)
                        }
                        Err(blocker) => Section::Blocked(blocker),
                    }
                }
                None if is_selected => {
                    Section::Blocked(Blocker::new(Reason::WaitingForTarget, "ClusterTarget not found"))
                }
                None => continue,
            };
            self.sections.push((subject.on(name), outcome));
        }
        Ok(())
    }

    /// Targets that lead to the same cluster share one dry run.
    async fn connect(&mut self, target: &ClusterTarget) -> Result<(), Error> {
        let key = Key::of(target);
        if !self.sessions.contains_key(&key) {
            let session = sign_in::connect(self.inputs, target).await?.map(|cluster| {
                match self.session_on(&cluster.identifiers()) {
                    Some(other) => Session::dry_run_beside(Arc::new(cluster), other),
                    None => Session::dry_run(Arc::new(cluster)),
                }
            });
            self.sessions.insert(key, session);
        }
        Ok(())
    }

    fn session_on(&self, cluster_identifiers: &[String]) -> Option<&Session> {
        self.sessions.values().flatten().find(|session| {
            session.cluster().identifiers().iter().any(|name| cluster_identifiers.contains(name))
        })
    }

    /// Also returns what there is to say about a chart.
    async fn dry_run(
        &self,
        manifest: &ManagedManifest,
        revision: &Arc<Revision>,
        target: &ClusterTarget,
        is_selected: bool,
    ) -> Result<(DryRunDelivery, Vec<Section>), Blocker> {
        let key = Key::of(manifest);
        let session = self.sessions[&Key::of(target)].clone()?;
        let stored =
            self.stored.get(&(key.clone(), target.name_any())).and_then(|delivery| delivery.status.as_ref());
        let request = reconcile_request(manifest, target);
        let policy = if is_selected { RemovalPolicy::for_prune } else { RemovalPolicy::for_leaving };
        let policy = policy(&manifest.spec, std::time::Duration::ZERO);
        // A release on a cluster that has since been replaced is forgotten.
        let status = stored.filter(|status| status.cluster_id == session.cluster().id);
        let manager = Manager::new(&key.namespace, &key.name, &target.name_any());
        let mut notes = Vec::new();
        let mut objects = None;
        if is_selected {
            let TargetContent { objects: others, chart } =
                substitute(revision, target, Some(&session)).await?;
            if let Some(inputs) = &chart {
                let cluster = session.cluster();
                let on_target =
                    self.stored.values().filter(|delivery| delivery.target_key() == Key::of(target));
                let is_installed = on_target
                    .filter_map(|delivery| {
                        delivery
                            .status
                            .as_ref()
                            .filter(|status| status.cluster_id == cluster.id)?
                            .helm
                            .as_ref()
                    })
                    .any(|status| status.has_installed(&inputs.release()));
                let chart = ProposedChart {
                    manifest: &key,
                    manager: &manager,
                    revision,
                    inputs,
                    others: &others,
                    session: &session,
                    status,
                    is_installed,
                };
                let proposed = chart.release(self.inputs).await?;
                notes.push(Section::Hooks(proposed.hooks));
                objects = Some(proposed.release.objects);
            }
            objects.get_or_insert(others);
            let outputs =
                revision.outputs_for(&target.name_any(), &revision.template.target_values(target))?;
            let old = stored.and_then(|status| status.output.as_ref());
            if old != outputs.as_ref().map(|outputs| &outputs.destination) {
                notes.extend(old.map(|old| Section::Change(format!("delete the output {old}"))));
                notes.extend(outputs.map(|Outputs { destination, values }| {
                    Section::Change(format!(
                        "write the outputs {} to {destination}",
                        some_of(values.iter().map(|value| &value.name))
                    ))
                }));
            }
        } else if let Some(status) = status
            .and_then(|status| status.helm.as_ref())
            .filter(|status| status.applied && policy.keep_all.is_none())
        {
            let hooks = self.inputs.delete_hooks(manifest, status).await.unwrap_or_default();
            notes
                .push(Section::Hooks(chart::describe(&hooks, [HookEvent::PreDelete, HookEvent::PostDelete])));
        }
        let dry_run = DryRunDelivery {
            manager,
            manifest: key,
            target: target.name_any(),
            objects,
            revision: revision.clone(),
            policy,
            reapplies: request.is_some()
                && request.as_ref() != stored.and_then(|status| status.last_reconcile_request.as_ref()),
            session,
        };
        Ok((dry_run, notes))
    }

    async fn peer(&mut self, pair: ManifestAndTarget) -> SimulatedPeer {
        let target = self.inputs.targets.get(&pair.0.sibling(&pair.1));
        let session = self.sessions.get(&pair.0.sibling(&pair.1)).and_then(|session| session.as_ref().ok());
        let cluster_identifiers = match session {
            Some(session) => session.cluster().identifiers(),
            None => target.map(ClusterTarget::cluster_identifiers).unwrap_or_default(),
        };
        let is_connected = session.is_some();
        // What was sent to a cluster that has since been replaced is forgotten.
        let stored = self.stored.get(&pair).and_then(|delivery| delivery.status.as_ref()).filter(|status| {
            let current = session.and_then(|session| session.cluster().id.as_ref());
            status.cluster_id.as_ref().zip(current).is_none_or(|(old, new)| old == new)
        });
        let inventory = Inventory::parse(stored.map_or(&[], |status| &status.inventory));
        let session = self.session_on(&cluster_identifiers).cloned();
        let has_signed_in = is_connected
            || target
                .zip(session.as_ref())
                .is_some_and(|(target, session)| target.has_signed_in(&session.cluster().identifiers()));
        // A manifest on another cluster plays no part, so its sources are not read.
        let desired = match target {
            Some(_) if session.is_none() => DesiredState::Unreadable,
            _ => self.desired_state(&pair, target, session.as_ref()).await,
        };
        SimulatedPeer { manifest: pair.0, cluster_identifiers, has_signed_in, desired, inventory }
    }

    async fn desired_state(
        &mut self,
        (key, target_name): &ManifestAndTarget,
        target: Option<&ClusterTarget>,
        session: Option<&Session>,
    ) -> DesiredState {
        let Some(manifest) = self.inputs.manifests.get(key) else { return DesiredState::Unreadable };
        if manifest.is_deleting() || !manifest.spec.selects(target_name, target.map(ResourceExt::labels)) {
            return DesiredState::Nothing;
        }
        if !self.revisions.contains_key(key) {
            // The user may not be allowed to read the sources of another manifest.
            let revision = self.inputs.revision(manifest).await;
            self.revisions.insert(
                key.clone(),
                revision.unwrap_or_else(|error| Err(Blocker::invalid(error.to_string()))),
            );
        }
        let Ok(revision) = &self.revisions[key] else { return DesiredState::Unreadable };
        let manager = Manager::new(&key.namespace, &key.name, target_name);
        let objects = match target {
            // Only the charts among the files are rendered.
            Some(_) if revision.template.chart.is_some() => {
                self.dry_runs.iter().find(|run| run.manager == manager).and_then(|run| run.objects.clone())
            }
            Some(target) => substitute(revision, target, session).await.ok().map(|content| content.objects),
            None => revision.template.fixed().cloned(),
        };
        objects.map_or_else(|| DesiredState::Unsubstituted(revision.clone()), DesiredState::Objects)
    }
}

async fn substitute(
    revision: &Arc<Revision>,
    target: &ClusterTarget,
    session: Option<&Session>,
) -> Result<TargetContent, Blocker> {
    let values = revision.template.target_values(target);
    TargetObjects::new(Limits::without_grace(), &Waker::default(), &Waker::default())
        .get(revision, &target.name_any(), &values, session, &Alarm::default())
        .await
}
