//! The manifests of a run, and what they come to together with the records on the cluster.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{ByteString, apimachinery::pkg::apis::meta::v1::Time};
use kube::ResourceExt;
use parking_lot::Mutex;

use crate::{
    api::{
        Amount, Blocker, ClusterTarget, ClusterTargetStatus, DeletionPolicy, Delivery, DeliverySpec,
        DeliveryStatus, Key, ManagedManifest, ManagedManifestSpec, Reason, RemovalLimit, Selector,
    },
    delivery::{
        Bundle, Fleet, Opener, PeerIndexes, ResolvedManifest, Shared, State,
        apply_record::{ApplyRecord, Flags, StoredRecord},
    },
    helm::Renderer,
    manifest::{Archive, Choice},
    object::{DigestKey, Manager},
    target::Cluster,
    task::{Waker, clock},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Apply,
    Delete,
}

pub struct Plan {
    pub verb: Verb,
    /// In the order of their names, which is the order in which all runs take their locks.
    pub manifests: Vec<Manifest>,
    /// Its name, its labels and its variables.
    pub target: ClusterTarget,
    pub record_namespace: String,
    pub flags: Flags,
    pub approves_removal: bool,
    pub renderer: Renderer,
}

pub struct Manifest {
    /// Its `targetRef` names the plan's target, and its `dependsOn` only manifests of the plan.
    pub resource: ManagedManifest,
    /// `None` if its sources were not read, which a deletion does not need.
    pub archive: Option<Archive>,
    /// The manifests of other runs that it depends on.
    pub dependencies: Vec<String>,
    /// For a manifest that has no record yet.
    new_key: Vec<u8>,
    /// With the digest key that it was last made with.
    resolved: Mutex<Option<(Vec<u8>, Arc<ResolvedManifest>)>>,
}

/// One manifest, ready to be run.
pub struct Member<'a> {
    pub manifest: &'a Manifest,
    pub resolved: Arc<ResolvedManifest>,
    pub target: Arc<ClusterTarget>,
    pub fleet: Arc<Fleet>,
    pub delivery: Arc<Delivery>,
    pub state: State,
}

impl Manifest {
    /// `None` if the system has no random numbers.
    pub fn new(resource: ManagedManifest, dependencies: Vec<String>) -> Option<Self> {
        let mut new_key = vec![0; 32];
        aws_lc_rs::rand::fill(&mut new_key).ok()?;
        Some(Self { resource, archive: None, dependencies, new_key, resolved: Mutex::default() })
    }

    pub fn name(&self) -> String {
        self.resource.name_any()
    }

    pub fn new_record(&self, flags: &Flags) -> ApplyRecord {
        ApplyRecord {
            name: self.name(),
            namespace: self.resource.namespace(),
            flags: flags.clone(),
            digest_key: ByteString(self.new_key.clone()),
            deletion_policy: self.resource.spec.deletion_policy,
            status: DeliveryStatus::default(),
            is_ready: false,
            taken_over_by: None,
        }
    }
}

impl Plan {
    /// Fails if the manifest must not go by this record.
    pub fn check(&self, manifest: &Manifest, stored: &StoredRecord) -> Result<(), Blocker> {
        let (id, ManagedManifest { metadata, spec, .. }) = (&stored.id, &manifest.resource);
        let refuse = |message: String| {
            Err(Blocker { stalled: true, ..Blocker::new(Reason::Conflict, message) }.within(manifest.name()))
        };
        let Some(record) = &stored.record else {
            return refuse(format!(
                "its record, {id}, is damaged, so nothing was changed; to start a new one, delete that Secret and apply \
                 again, which keeps all objects, but cannot prune those that the files no longer have"
            ));
        };
        let is_deletion = self.verb == Verb::Delete;
        let needs_approval = spec.deletion_policy.or(record.deletion_policy) == Some(DeletionPolicy::Confirm);
        match (&record.taken_over_by, record.namespace.as_ref().zip(metadata.namespace.as_ref())) {
            (Some(successor), _) => refuse(format!(
                "an operator has taken it over as ManagedManifest {successor}, so change or delete it there; if that no \
                 longer delivers to this cluster, delete {id}"
            )),
            (_, Some((theirs, ours))) if theirs != ours => refuse(format!(
                "{id} is the record of a manifest of this name in the namespace {theirs}; rename one of them, or set \
                 --record-namespace"
            )),
            _ if is_deletion && needs_approval && !self.approves_removal => refuse(
                "its deletionPolicy is Confirm; to remove the objects, add --approve-removal".to_owned(),
            ),
            // Only the manifest says how the chart's delete hooks run.
            _ if is_deletion && record.status.helm.is_some() && spec.helm.is_none() => refuse(
                "it was applied with a chart, so name the file of that ManagedManifest with -f".to_owned(),
            ),
            _ => self.changed_flag(record).map_or(Ok(()), |used| {
                refuse(format!(
                    "it was applied {used}; run it that way, give this one another name, or add --approve-removal to \
                     {} what that run has delivered",
                    if is_deletion { "delete" } else { "replace" }
                ))
            }),
        }
    }

    /// How the last run was called, if this one is likely to mean something else by the manifest's name.
    fn changed_flag(&self, record: &ApplyRecord) -> Option<String> {
        let (last, is_apply) = (&record.flags, self.verb == Verb::Apply);
        if self.approves_removal || (record.status.inventory.is_empty() && record.status.helm.is_none()) {
            return None;
        }
        match (&last.plain_namespace, &self.flags.plain_namespace, &last.target) {
            (Some(then), Some(now), _) if then != now => Some(format!("with -n {then}")),
            (Some(_), None, _) if is_apply => Some("with --name, from plain objects".to_owned()),
            (None, Some(_), _) if is_apply => Some("from a ManagedManifest, without --name".to_owned()),
            (.., Some(target)) if is_apply && last.target != self.flags.target => {
                Some(format!("with --target {target}"))
            }
            _ => None,
        }
    }

    fn key(&self, name: &str) -> Key {
        Key { namespace: Manager::standalone_namespace(&self.record_namespace), name: name.to_owned() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.manifests.iter().any(|manifest| manifest.name() == name)
    }

    /// What the target gets of the manifest, as far as that is known without the cluster.
    pub fn bundle(&self, manifest: &Manifest) -> Result<Arc<Bundle>, Blocker> {
        self.resolve(manifest, &manifest.new_record(&self.flags)).on(Some(&self.target)).revision.clone()
    }

    fn resolve(&self, manifest: &Manifest, record: &ApplyRecord) -> Arc<ResolvedManifest> {
        let (digest_key, mut last) = (&record.digest_key.0, manifest.resolved.lock());
        if let Some((_, resolved)) = last.as_ref().filter(|(key, _)| key == digest_key) {
            return resolved.clone();
        }
        let (key, mut resource) = (self.key(&manifest.name()), manifest.resource.clone());
        resource.metadata.namespace = Some(key.namespace.clone());
        if self.verb == Verb::Delete {
            resource.metadata.deletion_timestamp = Some(Time(clock::now()));
            resource.spec.deletion_policy = resource.spec.deletion_policy.or(record.deletion_policy);
        }
        if self.approves_removal {
            resource.spec.removal_limit =
                Some(RemovalLimit { objects: Some(Amount::Percent(100)), targets: None });
        }
        let choices = Choice::all(&resource.spec, [&self.target], |_| true);
        let variants = manifest
            .archive
            .clone()
            .ok_or_else(unread)
            .and_then(|archive| Opener::for_edit(key, DigestKey::new(digest_key)).open(archive, choices));
        last.insert((digest_key.clone(), Arc::new(ResolvedManifest::new(Arc::new(resource), variants))))
            .1
            .clone()
    }

    /// The manifests that have one of these `records`. The other records tell what earlier runs have on the cluster.
    pub fn members(&self, cluster: &Cluster, records: &[ApplyRecord]) -> Vec<Member<'_>> {
        let (fleet, mut target) = (Arc::<Fleet>::default(), self.target.clone());
        let namespace = self.key("").namespace;
        fleet.served.set(&namespace, ());
        target.metadata.namespace = Some(namespace);
        let (cluster_id, server) = (cluster.id.clone(), Some(cluster.transport.server().to_owned()));
        target.status = Some(ClusterTargetStatus { server, cluster_id, ..ClusterTargetStatus::default() });
        let (target, peers) = (Arc::new(target), Arc::new(PeerIndexes::new(fleet.clone())));
        fleet.targets.insert(target.clone());

        let add = |record: &ApplyRecord| {
            let manifest = self.manifests.iter().find(|manifest| manifest.name() == record.name);
            let resolved = match manifest {
                Some(manifest) => self.resolve(manifest, record),
                None => self.bystander(&record.name),
            };
            let spec = DeliverySpec { manifest_name: record.name.clone(), target_name: target.name_any() };
            let mut delivery =
                Delivery { status: Some(record.status.clone()), ..Delivery::new(&record.name, spec) };
            delivery.metadata.namespace = target.namespace();
            let delivery = Arc::new(delivery);
            fleet.manifests.insert(resolved.manifest.clone());
            fleet.resolved.set(&self.key(&record.name), resolved.clone());
            fleet.deliveries.insert(delivery.clone());

            let (manifest, waker) = (manifest?, Waker::default());
            let shared = Arc::new(Shared {
                limits: self.renderer.limits,
                peers: peers.clone(),
                digest_key: DigestKey::new(&record.digest_key.0),
                resync_interval: Duration::from_hours(24),
                removal_limit: RemovalLimit::default(),
            });
            let state = State::new(&shared, &delivery, &record.status, &waker, &waker.child());
            let resolved = resolved.on(Some(&target));
            Some(Member { manifest, resolved, target: target.clone(), fleet: fleet.clone(), delivery, state })
        };
        records.iter().filter_map(add).collect()
    }

    /// It goes on wanting what its record lists.
    fn bystander(&self, name: &str) -> Arc<ResolvedManifest> {
        let spec = ManagedManifestSpec { target_selector: Some(Selector::default()), ..Default::default() };
        let mut manifest = ManagedManifest::new(name, spec);
        manifest.metadata.namespace = Some(self.key(name).namespace);
        Arc::new(ResolvedManifest::new(Arc::new(manifest), Err(unread())))
    }
}

fn unread() -> Blocker {
    Blocker::new(Reason::WaitingForSource, "its sources were not read")
}
