//! The Deliveries that the files would lead to, and the other Deliveries on the same clusters.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use kube::ResourceExt;

use super::{
    inputs::ProposedState,
    print::{Section, Subject},
    sign_in,
    simulate::{DryRun, Memory, Renders},
};
use crate::{
    api::{
        Blocker, ClusterTarget, DeletionPolicy, Delivery, Key, Lifecycle, ManagedManifest,
        ManagedManifestSpec, Reason, RemovalLimit, Selector,
    },
    cli::error::Error,
    delivery::{ALL_NAMESPACES, Fleet, IndexKey, PeerIndexes, ResolvedManifest, Shared, State, Variants},
    engine::Session,
    operator::{self, no_targets},
    task::{Alarm, Waker},
};

pub struct Proposal<'a> {
    inputs: &'a ProposedState<'a>,
    fleet: Arc<Fleet>,
    shared: Arc<Shared>,
    sessions: HashMap<Key, Result<Session, Blocker>>,
    /// What to print, each under a subject such as `manifest base, target prod`.
    pub sections: Vec<(Subject, Section)>,
    pub dry_runs: Vec<DryRun<'a>>,
    /// Those of the other Deliveries. While they live, the dry runs see what these want.
    bystanders: Vec<State>,
}

impl<'a> Proposal<'a> {
    pub async fn build(inputs: &'a ProposedState<'a>) -> Result<Self, Error> {
        let fleet = Arc::<Fleet>::default();
        let served = inputs.namespaces.clone().unwrap_or_else(|| [ALL_NAMESPACES.to_owned()].into());
        served.iter().for_each(|namespace| fleet.served.set(namespace, ()));
        inputs.targets.values().for_each(|target| fleet.targets.insert(Arc::new(target.clone())));
        inputs.deliveries.iter().for_each(|delivery| fleet.deliveries.insert(delivery.clone()));
        let shared = Arc::new(Shared {
            limits: inputs.renderer.limits,
            peers: Arc::new(PeerIndexes::new(fleet.clone())),
            digest_key: inputs.digest_key.clone(),
            resync_interval: Duration::from_hours(24),
            removal_limit: RemovalLimit::default(),
        });
        let (sessions, sections, dry_runs, bystanders) = Default::default();
        let mut proposal = Self { inputs, fleet, shared, sessions, sections, dry_runs, bystanders };
        for key in &inputs.proposed {
            proposal.add_manifest(&inputs.manifests[key]).await?;
        }
        for key in &inputs.pruned {
            proposal.add_deletion(&inputs.manifests[key]).await?;
        }
        let running: BTreeSet<_> = proposal.dry_runs.iter().map(|run| Key::of(&*run.before)).collect();
        for delivery in proposal
            .fleet
            .deliveries
            .all()
            .iter()
            .filter(|delivery| !running.contains(&Key::of(&***delivery)))
        {
            proposal.add_bystander(delivery).await;
        }
        Ok(proposal)
    }

    async fn add_manifest(&mut self, manifest: &ManagedManifest) -> Result<(), Error> {
        let (key, spec) = (Key::of(manifest), &manifest.spec);
        let subject = Subject::new("manifest", &key.name);
        let resolved = self.resolve(manifest.clone(), self.inputs.revision(manifest).await?);
        let targets =
            self.fleet.targets.find(&IndexKey::InNamespace(key.namespace.clone()), &Waker::default());
        let selected =
            targets.iter().filter(|target| spec.selects(&target.name_any(), Some(target.labels())));
        let selected: BTreeSet<_> = selected
            .map(|target| target.name_any())
            .chain(spec.target_ref.clone().map(|it| it.name))
            .collect();
        for name in
            selected.iter().filter(|name| self.fleet.deliveries_of(&key, name, &Waker::default()).is_empty())
        {
            self.fleet.deliveries.insert(Arc::new(operator::new_delivery(manifest, name, "")));
        }
        let variants = match &resolved.variants {
            Ok(variants) if !spec.suspended() => variants,
            stopped => {
                let blocker = stopped.clone().err().filter(|_| !spec.suspended());
                self.sections.push((subject, blocker.map_or(Section::Suspended, Section::Blocked)));
                return Ok(());
            }
        };
        let warnings = variants.warnings().into_iter().map(|warning| Section::Warning(warning.message));
        self.sections.extend(warnings.map(|warning| (subject.clone(), warning)));
        if selected.is_empty() {
            self.sections.push((subject.clone(), Section::Blocked(no_targets())));
        }
        // Of two Deliveries to one target, the one that is being deleted has the inventory for sure.
        let mut stored = self.fleet.deliveries.find(&IndexKey::OfManifest(key.clone()), &Waker::default());
        stored.sort_by_key(|delivery| delivery.is_deleting());
        let stored: BTreeMap<_, _> =
            stored.iter().map(|delivery| (&delivery.spec.target_name, delivery)).collect();
        let (staying, leaving): (Vec<_>, Vec<_>) =
            stored.into_iter().partition(|(name, _)| selected.contains(*name));
        for (name, delivery) in staying.into_iter().chain(leaving) {
            let section = match self.fleet.targets.peek(&key.sibling(name)) {
                Some(target) => self.add_target(&resolved, target, delivery.clone()).await?,
                None if selected.contains(name) => {
                    Section::Blocked(Blocker::new(Reason::WaitingForTarget, "ClusterTarget not found"))
                }
                None => continue,
            };
            self.sections.push((subject.on(name), section));
        }
        Ok(())
    }

    async fn add_deletion(&mut self, manifest: &ManagedManifest) -> Result<(), Error> {
        let (key, subject) = (Key::of(manifest), Subject::new("manifest", &manifest.name_any()));
        let headline = match manifest.spec.deletion_policy {
            _ if manifest.spec.suspended() => {
                "delete the manifest, and leave its objects, because it is suspended"
            }
            Some(DeletionPolicy::Confirm) => {
                "delete the manifest, and remove its objects once that is approved"
            }
            _ => "delete the manifest",
        };
        self.sections.push((subject.clone(), Section::Change(headline.to_owned())));
        if manifest.spec.suspended() {
            return Ok(());
        }
        let resolved = self.resolve(manifest.clone(), self.inputs.revision(manifest).await?);
        for delivery in self.fleet.deliveries.find(&IndexKey::OfManifest(key), &Waker::default()) {
            let Some(target) = self.fleet.targets.peek(&delivery.target_key()) else { continue };
            let subject = subject.on(&delivery.spec.target_name);
            let section = self.add_target(&resolved, target, delivery).await?;
            self.sections.push((subject, section));
        }
        Ok(())
    }

    async fn add_target(
        &mut self,
        resolved: &Arc<ResolvedManifest>,
        target: Arc<ClusterTarget>,
        before: Arc<Delivery>,
    ) -> Result<Section, Error> {
        if target.spec.suspended() {
            return Ok(Section::Suspended);
        }
        Ok(match self.connect(&target).await? {
            Ok(session) => self.add_dry_run(resolved.on(Some(&target)), target, session, before).await,
            Err(blocker) => Section::Blocked(blocker),
        })
    }

    /// Every target is shown with the newest revision, whichever stage it is in.
    fn resolve(
        &self,
        mut manifest: ManagedManifest,
        variants: Result<Arc<Variants>, Blocker>,
    ) -> Arc<ResolvedManifest> {
        manifest.spec.rollout = None;
        let resolved = Arc::new(ResolvedManifest::new(Arc::new(manifest), variants));
        self.fleet.resolved.set(&Key::of(&*resolved.manifest), resolved.clone());
        resolved
    }

    /// Targets that lead to the same cluster share one dry run.
    async fn connect(&mut self, target: &ClusterTarget) -> Result<Result<Session, Blocker>, Error> {
        let key = Key::of(target);
        if !self.sessions.contains_key(&key) {
            let session = sign_in::connect(self.inputs, target).await?.map(|cluster| {
                let mut connected = target.clone();
                let status = connected.status.get_or_insert_default();
                (status.cluster_id, status.server) =
                    (cluster.id.clone(), Some(cluster.transport.server().to_owned()));
                self.fleet.targets.insert(Arc::new(connected));
                let beside = self.session_on(&cluster.identifiers());
                Session::dry_run(Arc::new(cluster), beside)
            });
            self.sessions.insert(key.clone(), session);
        }
        Ok(self.sessions[&key].clone())
    }

    fn session_on(&self, cluster_identifiers: &[String]) -> Option<&Session> {
        let is_on = |session: &&Session| {
            session.cluster().identifiers().iter().any(|name| cluster_identifiers.contains(name))
        };
        self.sessions.values().flatten().find(is_on)
    }

    async fn add_dry_run(
        &mut self,
        resolved: Arc<ResolvedManifest>,
        target: Arc<ClusterTarget>,
        session: Session,
        before: Arc<Delivery>,
    ) -> Section {
        let state = self.state_of(&before);
        let record = Memory {
            renderer: &self.inputs.renderer,
            renders: Renders::OfOperator(&self.inputs.stored),
            fleet: self.fleet.clone(),
            delivery: before,
        };
        self.dry_runs.push(DryRun::new(resolved, target, session, record, state).await);
        Section::DryRun(self.dry_runs.len() - 1)
    }

    /// A manifest on another cluster plays no part, so its sources are not read. Its chart is not rendered either way.
    async fn add_bystander(&mut self, delivery: &Delivery) {
        let (key, target) = (delivery.manifest_key(), self.fleet.targets.peek(&delivery.target_key()));
        let session =
            target.as_ref().and_then(|target| self.session_on(&target.cluster_identifiers())).cloned();
        if target.is_some() && session.is_none() {
            return;
        }
        // The user may not be allowed to read another manifest, or its sources.
        let resolved = match (self.fleet.resolved.peek(&key), self.inputs.manifests.get(&key)) {
            (Some(resolved), _) => resolved,
            (None, Some(manifest)) => {
                let variants = self.inputs.revision(manifest).await;
                self.resolve(
                    manifest.clone(),
                    variants.unwrap_or_else(|error| Err(Blocker::invalid(error.to_string()))),
                )
            }
            (None, None) => {
                let spec =
                    ManagedManifestSpec { target_selector: Some(Selector::default()), ..Default::default() };
                let mut manifest = ManagedManifest::new(&key.name, spec);
                manifest.metadata.namespace = Some(key.namespace);
                self.resolve(manifest, Err(Blocker::invalid("the manifest cannot be read")))
            }
        };
        if let Some(target) = target {
            let mut state = self.state_of(delivery);
            state.stand_by(&resolved.on(Some(&target)), &target, session.as_ref(), &Alarm::default()).await;
            self.bystanders.push(state);
        }
    }

    fn state_of(&self, delivery: &Delivery) -> State {
        State::new(
            &self.shared,
            delivery,
            &operator::initial_status(delivery),
            &Waker::default(),
            &Waker::default(),
        )
    }
}
