//! A manifest with its sources read, as its Deliveries see it.

use std::sync::Arc;

use kube::ResourceExt;

use super::bundle::Bundle;
use crate::{
    api::{
        Blocker, ClusterTarget, Delivery, Lifecycle, ManagedManifest, Readiness, Reason, RolloutSpec,
        SourceStatus, SourceType, SourceVersion,
    },
    manifest::Revision,
    object::Digest,
};

/// Deliveries follow this instead of the ManagedManifest, so that its status writes do not wake them.
pub struct ResolvedManifest {
    pub manifest: Arc<ManagedManifest>,
    pub sources: Vec<SourceVersion>,
    /// The newest revision, or why there is none.
    pub revision: Result<Arc<Bundle>, Blocker>,
    /// There is no revision only because a first download has just begun.
    pub is_downloading: bool,
    /// Its `dependsOn` leads back to it.
    pub in_cycle: bool,
    /// The manifest's generation and a digest of its sources' resource versions.
    pub input_versions: String,
    /// Set if this is the revision that a rollout has given to a target. `manifest` then has that revision's
    /// spec, and `revision` is that revision.
    pub assignment: Option<Assignment>,
}

pub struct Assignment {
    /// The revision's number and ID. `None` if the target has none yet, or one that is not in the history.
    pub record: Option<(u32, String)>,
    /// The manifest as it is now.
    pub newest: Arc<ResolvedManifest>,
    pub standing: Standing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Newest,
    /// The target waits for its turn.
    Behind,
    RolledBack,
}

impl ResolvedManifest {
    /// For a manifest whose sources are not followed.
    pub fn new(manifest: Arc<ManagedManifest>, revision: Result<Arc<Bundle>, Blocker>) -> Self {
        let (sources, input_versions) = Default::default();
        Self {
            manifest,
            sources,
            revision,
            is_downloading: false,
            in_cycle: false,
            input_versions,
            assignment: None,
        }
    }

    /// Deleting a manifest is not staged.
    pub fn rollout(&self) -> Option<&RolloutSpec> {
        self.manifest.spec.rollout.as_deref().filter(|_| !self.manifest.is_deleting())
    }

    /// The manifest as it is now, whichever revision this is.
    pub fn newest(&self) -> &Self {
        self.assignment.as_ref().map_or(self, |assignment| &assignment.newest)
    }

    pub fn standing(&self) -> Standing {
        self.assignment.as_ref().map_or(Standing::Newest, |assignment| assignment.standing)
    }

    /// The number and the ID of the revision that a rollout has given to the target.
    pub fn assigned_record(&self) -> Option<&(u32, String)> {
        self.assignment.as_ref()?.record.as_ref()
    }

    /// Whether the Delivery's status says that the content of this revision of a rollout is wanted on the target.
    pub fn is_taken_by(&self, delivery: &Delivery) -> bool {
        self.assigned_record().zip(delivery.taken_revision()).is_some_and(|((_, id), taken)| taken.id == *id)
            && delivery.status.as_ref().is_some_and(|status| status.revision.is_some())
    }

    /// What the target is going to get when its turn comes.
    pub fn upcoming(&self) -> Option<&Self> {
        (self.standing() == Standing::Behind).then(|| self.newest())
    }

    /// The namespace and the name of its Helm release.
    pub fn helm_release(&self) -> Option<(&str, &str)> {
        let name = self.manifest.spec.helm.as_ref()?.release_name.as_ref().or(self
            .manifest
            .metadata
            .name
            .as_ref())?;
        Some((self.manifest.spec.default_namespace(), name))
    }

    /// `target` is `None` if there is no ClusterTarget of that name. A target that waits for its turn keeps its
    /// objects if either revision selects it, so that selector and labels can change together.
    pub fn selects(&self, name: &str, target: Option<&ClusterTarget>) -> bool {
        self.is_selected_by_own_revision(name, target)
            || self.upcoming().is_some_and(|upcoming| upcoming.selects(name, target))
    }

    pub fn is_selected_by_own_revision(&self, name: &str, target: Option<&ClusterTarget>) -> bool {
        self.manifest.spec.selects(name, target.map(ResourceExt::labels))
    }

    /// Whether its objects should be on the target, rather than leave it.
    pub fn wants(&self, name: &str, target: Option<&ClusterTarget>) -> bool {
        self.selects(name, target) && !self.manifest.is_deleting()
    }

    pub fn source_statuses(&self) -> Vec<SourceStatus> {
        let status = |kind, name, version, sha256: Option<&String>| SourceStatus {
            kind,
            name,
            resource_version: None,
            version,
            digest: sha256.map(|sha256| format!("sha256:{sha256}")),
        };
        let mut statuses: Vec<_> = self.sources.iter().map(SourceStatus::from).collect();
        let Ok(revision) = &self.revision else { return statuses };
        if let Some(chart) = revision.chart.as_ref().map(|template| &template.chart) {
            let is_downloaded = revision.spec.helm.as_ref().is_some_and(|helm| helm.repo.is_some());
            let sha256 = is_downloaded.then_some(&chart.sha256);
            statuses.push(status(
                SourceType::HelmChart,
                chart.name.clone(),
                Some(chart.version.clone()),
                sha256,
            ));
        }
        for (remote, artifact) in &revision.artifacts {
            let kind = remote.address.source_type();
            statuses.extend(
                (kind != SourceType::HelmChart)
                    .then(|| status(kind, remote.address.name(), None, Some(&artifact.sha256))),
            );
        }
        statuses
    }

    pub fn is_same_for_all_targets(&self) -> bool {
        self.revision.as_ref().map_or(true, |revision| revision.template.fixed().is_some())
    }

    /// How a Delivery's status names the newest revision on this target.
    pub fn revision_name(&self, target: Option<&ClusterTarget>) -> String {
        let Ok(revision) = &self.revision else { return self.input_versions.clone() };
        revision.name_for(&target.map(|target| revision.template.target_values(target)).unwrap_or_default())
    }

    /// Whether a stored name, in any format version, stands for the newest revision on this target.
    pub fn has_revision_name(&self, name: &str, target: Option<&ClusterTarget>) -> bool {
        match Revision::id_in(name) {
            Some(_) => name == self.revision_name(target),
            None => name == self.format_1_name(target),
        }
    }

    fn format_1_name(&self, target: Option<&ClusterTarget>) -> String {
        let Some(target) = target.filter(|_| !self.is_same_for_all_targets()) else {
            return self.input_versions.clone();
        };
        let digests = [target.labels(), &target.spec.variables]
            .map(|map| Digest::of(map.iter().flat_map(<[_; 2]>::from)).to_string());
        format!("{}-{}", self.input_versions, Digest::of(digests))
    }

    /// What a Delivery reports, unless that is out of date.
    pub fn readiness_of(&self, delivery: &Delivery, target: Option<&ClusterTarget>) -> Option<Readiness> {
        let status = delivery.status.as_ref()?;
        let mut readiness = Readiness::read(&status.conditions)?;
        if status.awaits_rollout {
            readiness.ready = readiness.ready.map_err(Blocker::awaiting_rollout);
        }
        // Resuming makes no new revision.
        let was_resumed = !self.manifest.spec.suspended() && readiness.ready == Err(suspension());
        (self.has_revision_name(status.revision.as_ref()?, target) && !was_resumed).then_some(readiness)
    }
}

pub fn suspension() -> Blocker {
    Blocker::new(Reason::Suspended, "the ManagedManifest is suspended")
}
