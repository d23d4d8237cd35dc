//! What a delivery remembers from one run to the next. All of it can be made again from its record.

use std::{collections::HashSet, sync::Arc, time::Duration};

use super::{
    bundle::{Bundle, TargetContent},
    content::TargetObjects,
    fleet::Substituted,
    hand_over::HandOver,
    outputs::OutputReader,
    peer_index::PeerIndexes,
    peers::ClusterPeers,
    progress::Progress,
    resolved::ResolvedManifest,
    wait_for::WaitFor,
};
use crate::{
    api::{Blocker, ClusterTarget, Delivery, DeliveryStatus, Key, Reason, ReleaseStatus, RemovalLimit},
    engine::{Applier, ChangeSet, Engine, Inventory, Session},
    helm::{CapabilityWatch, HookRunner, RecordKeeper},
    manifest::Objects,
    object::{Digest, DigestKey, Manager, ObjectId},
    task::{Alarm, Limits, Waker},
};

/// What all deliveries of one process share.
pub struct Shared {
    pub limits: &'static Limits,
    pub peers: Arc<PeerIndexes>,
    pub digest_key: DigestKey,
    pub resync_interval: Duration,
    /// For manifests that do not set these fields.
    pub removal_limit: RemovalLimit,
}

pub struct State {
    pub engine: Engine,
    pub progress: Progress,
    pub work: Work,
    /// The IDs of the newest revision and of the target's own, when the inventory last took in `Orphan` annotations.
    followed: Option<(Digest, Option<Digest>)>,
}

/// The watches and the results that work under way holds.
pub struct Work {
    pub(super) shared: Arc<Shared>,
    delivery: Key,
    pub(super) peers: Arc<ClusterPeers>,
    /// What has happened, until the caller takes it.
    pub changes: ChangeSet,
    pub notices: Vec<(Reason, String)>,
    /// The hooks that a dry run has come to, such as `pre-upgrade hook Job migrate`.
    pub planned_hooks: Vec<String>,
    /// In a dry run, what may be shown of the chart's old and new render. `None` unless one has seen a Secret.
    pub public_lines: Option<HashSet<Digest>>,
    pub(super) wait_for: Option<Box<WaitFor>>,
    newest_objects: TargetObjects,
    /// Used only while the newest revision is held back.
    pub(super) admitted_objects: TargetObjects,
    /// Keeps the admitted revision stored, if this delivery has made it.
    pub(super) admitted_lease: Option<Box<dyn std::any::Any + Send + Sync>>,
    pub(super) chart: Option<Box<ChartHandles>>,
    pub(super) outputs: Option<Box<OutputReader>>,
    pub(super) hand_over: HandOver,
}

/// What the work on a release holds open.
#[derive(Default)]
pub(super) struct ChartHandles {
    /// See [`StoredRender::lease`](super::StoredRender::lease).
    pub lease: Option<Box<dyn std::any::Any + Send + Sync>>,
    /// With the ID of the inputs that it is for.
    pub watch: Option<(Digest, CapabilityWatch)>,
    /// For the step of the hooks that is under way.
    pub runner: Option<Box<HookRunner>>,
    pub keeper: Option<RecordKeeper>,
}

impl State {
    /// `waker` fires when another run is due. `goal_changed` is a child of it, which also ends the run under way.
    pub fn new(
        shared: &Arc<Shared>,
        delivery: &Delivery,
        status: &DeliveryStatus,
        waker: &Waker,
        goal_changed: &Waker,
    ) -> Self {
        let peers = Arc::new(ClusterPeers::new(shared.peers.clone(), delivery));
        let applier = Applier {
            manager: Manager::of(delivery),
            peers: peers.clone(),
            waker: waker.clone(),
            goal_changed: goal_changed.clone(),
            resync_interval: shared.resync_interval,
        };
        let work = Work {
            shared: shared.clone(),
            delivery: Key::of(delivery),
            peers,
            changes: ChangeSet::new(),
            notices: Vec::new(),
            planned_hooks: Vec::new(),
            public_lines: None,
            wait_for: None,
            newest_objects: TargetObjects::new(shared.limits, waker, goal_changed),
            admitted_objects: TargetObjects::new(shared.limits, waker, goal_changed),
            admitted_lease: None,
            chart: None,
            outputs: None,
            hand_over: HandOver::default(),
        };
        let engine = Engine::new(Arc::new(applier), Inventory::parse(&status.inventory));
        Self { engine, progress: Progress::new(status), work, followed: None }
    }

    /// Starts over from a status that somebody else has written. The admitted revision's content is kept if it still
    /// applies.
    pub fn reopen(&mut self, status: &DeliveryStatus) {
        let known = std::mem::replace(&mut self.progress, Progress::new(status)).admitted;
        if let Some(known) = known.filter(|known| status.admitted_revision.as_ref() == Some(&known.name)) {
            self.progress.admitted = Some(known);
        }
        self.work.hand_over = HandOver::default();
        self.restart_engine(Inventory::parse(&status.inventory));
    }

    /// No failure waits for its retry after this.
    pub fn restart_engine(&mut self, inventory: Inventory) {
        (self.engine, self.followed) = (Engine::new(self.engine.applier().clone(), inventory), None);
        self.work.stop_hook();
    }

    /// Takes in the manifest as it is now. This comes before each run, and is also due while there can be none.
    pub fn follow(
        &mut self,
        resolved: &ResolvedManifest,
        target: Option<&ClusterTarget>,
        is_selected: bool,
        stored: &Delivery,
    ) {
        self.progress.follow(resolved, target, is_selected, stored);
        // A rollout may skip the revision that asks to keep an object on this target.
        if let Ok(newest) = &resolved.newest().revision {
            let ids = (newest.id, resolved.revision.as_ref().ok().map(|own| own.id));
            if self.followed.replace(ids) != Some(ids) {
                self.engine.note_orphan_annotations(&newest.template);
            }
        }
    }

    /// Cancels all applies, and lets go of the watches on the objects and the gates.
    pub fn stop(&mut self) {
        self.engine.stop();
        self.work.stop_waiting();
    }

    /// For while there can be no run. Other manifests on that cluster still need to know what this one wants.
    pub async fn stand_by(
        &mut self,
        resolved: &ResolvedManifest,
        target: &ClusterTarget,
        session: Option<&Session>,
        alarm: &Alarm,
    ) {
        self.stop();
        self.work.stop_hook();
        self.work.substitute(resolved, target, session, alarm).await.ok();
        self.work.publish_unrendered(resolved, target);
    }

    /// Whether an object may be on the target, or a delete hook has yet to finish.
    pub fn has_cleanup_left(&self) -> bool {
        self.engine.inventory().has_sent()
            || self.progress.release.status().is_some_and(ReleaseStatus::is_being_deleted)
    }

    /// Forgets everything without touching the target. Returns the objects that may be there, and the release.
    pub fn forget(&mut self) -> (Vec<ObjectId>, Option<ReleaseStatus>) {
        (self.work.chart, self.progress.delivered) = Default::default();
        (self.engine.forget_all(), std::mem::take(&mut self.progress.release).status().cloned())
    }
}

impl Work {
    /// The newest revision with its content for this target. Other manifests learn of it.
    pub async fn substitute(
        &mut self,
        resolved: &ResolvedManifest,
        target: &ClusterTarget,
        session: Option<&Session>,
        alarm: &Alarm,
    ) -> Result<(Arc<Bundle>, TargetContent), Blocker> {
        let bundle = resolved.revision.clone()?;
        let values = bundle.template.target_values(target);
        let content = self.newest_objects.get(&bundle, &Key::of(target).name, &values, session, alarm).await;
        match &content {
            _ if bundle.template.fixed().is_some() => self.withdraw(),
            // Its objects are known only once it is rendered.
            Ok(TargetContent { chart: Some(_), .. }) => {}
            _ => self.publish(
                bundle.name_for(&values),
                content.as_ref().ok().map(|content| content.objects.clone()),
            ),
        }
        Ok((bundle, content?))
    }

    /// Tells other manifests not to wait for a render that cannot start yet.
    pub(super) fn publish_unrendered(&self, resolved: &ResolvedManifest, target: &ClusterTarget) {
        if resolved.manifest.spec.helm.is_some() {
            self.publish(resolved.revision_name(Some(target)), None);
        }
    }

    pub(super) fn publish(&self, revision: String, objects: Option<Arc<Objects>>) {
        let (all, digest) = (&self.shared.peers.fleet.substituted, |objects: &Arc<Objects>| objects.digest());
        let is_same = |old: Substituted| {
            old.revision == revision && old.objects.as_ref().map(digest) == objects.as_ref().map(digest)
        };
        if !all.peek(&self.delivery).is_some_and(is_same) {
            all.set(&self.delivery, Substituted { revision, objects });
        }
    }

    pub(super) fn withdraw(&self) {
        let all = &self.shared.peers.fleet.substituted;
        if all.peek(&self.delivery).is_some() {
            all.remove(&self.delivery);
        }
    }

    /// Lets go of all watches but those on the objects.
    pub(super) fn stop_waiting(&mut self) {
        self.chart.iter_mut().for_each(|chart| chart.watch = None);
        self.admitted_objects.clear();
        (self.wait_for, self.outputs) = (None, None);
    }

    pub(super) fn stop_hook(&mut self) {
        self.chart.iter_mut().for_each(|chart| chart.runner = None);
    }

    pub(super) fn is_hook_running(&self) -> bool {
        self.chart.iter().flat_map(|chart| &chart.runner).any(|runner| runner.is_job_running())
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.withdraw();
    }
}
