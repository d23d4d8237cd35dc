//! Keeps the render of a Delivery's chart current.
//!
//! The stored render is used for as long as [`Basis::is_current`] holds. So a restart or a repair runs no Helm,
//! and generated passwords stay as they are.

use std::sync::{Arc, LazyLock, Weak};

use tokio::time::Instant;

use super::{
    Inputs, Reconciler,
    hooks::{HookState, new_run},
    render_queue::{self, RenderQueue, StoredRender},
};
use crate::{
    api::{Blocker, Key, Reason, helm::ReleaseStatus},
    chart::{
        discovery::Discovery,
        output::{Basis, Capabilities, Render},
    },
    cluster::{self, Cluster},
    controller::{
        Error,
        runtime::{blobs::Lease, store::IndexKey},
    },
    engine::CapabilityWatch,
    helm::Destination,
    object::Digest,
    plan::{action::reconcile_request, retry::RetryPolicy},
    render::{Objects, Release, Revision, chart::ChartInputs},
    task::{Backoff, Quota, Waker, run_blocking},
};

/// After a restart, a whole fleet must not hold its renders in memory at once.
pub(super) static LOADING: LazyLock<Quota<Key>> = LazyLock::new(|| Quota::new(2));

/// What a Delivery remembers about its chart.
#[derive(Default)]
pub struct ChartState {
    queue: Option<Arc<RenderQueue>>,
    current: Option<CurrentRender>,
    failure: Option<RenderFailure>,
    /// With the inputs that it is for.
    watch: Option<(Weak<ChartInputs>, CapabilityWatch)>,
    pub hooks: HookState,
}

/// The render that the Delivery's status names.
struct CurrentRender {
    id: Digest,
    _lease: Lease<Render>,
    basis: Basis,
    built_for: Weak<ChartInputs>,
    /// `None` if it was rendered from other inputs than those.
    release: Option<Result<Arc<Release>, Blocker>>,
}

struct RenderFailure {
    inputs: Weak<ChartInputs>,
    reconcile_request: Option<String>,
    /// With all APIs that the chart mentions. `None` if the cluster could not be asked.
    capabilities: Option<Capabilities>,
    blocker: Blocker,
    backoff: Backoff,
    retry_at: Instant,
}

/// A revision's chart, with the manifest's other objects, for one target.
#[derive(Clone)]
pub(super) struct ChartContent {
    pub revision: Arc<Revision>,
    pub inputs: Arc<ChartInputs>,
    pub others: Arc<Objects>,
}

impl ChartContent {
    fn build(&self, render: &Render) -> Result<Arc<Release>, Blocker> {
        Release::new(render, &self.revision, &self.others, &self.inputs).map(Arc::new)
    }

    fn has(&self, inputs: &Weak<ChartInputs>) -> bool {
        inputs.as_ptr() == Arc::as_ptr(&self.inputs)
    }
}

impl ChartState {
    /// Lets go of the watch on the cluster's APIs.
    pub fn stop_watching(&mut self) {
        self.watch = None;
    }

    /// Why a render that is due has not been made.
    pub fn failure(&self) -> Option<Blocker> {
        self.failure.as_ref().map(|failure| failure.blocker.clone())
    }
}

impl Reconciler {
    pub(super) fn chart_state(&mut self) -> &mut ChartState {
        self.chart.get_or_insert_default()
    }

    /// The release to work towards. If only the cluster has changed and the new render fails, it is the old one.
    pub(super) async fn release(
        &mut self,
        inputs: Inputs<'_>,
        content: &ChartContent,
    ) -> Result<Result<Arc<Release>, Blocker>, Error> {
        self.load_current(inputs, content).await?;
        let request = reconcile_request(&inputs.resolved.manifest, inputs.target);
        let state = self.chart.get_or_insert_default();
        let is_outdated = |failure: &mut RenderFailure| {
            !content.has(&failure.inputs) || failure.reconcile_request != request
        };
        if state.failure.take_if(is_outdated).is_some() {
            state.watch = None;
        }
        state.watch.take_if(|(watched, watch)| !content.has(watched) || !watch.is_for(inputs.session));
        let (_, watch) = state.watch.get_or_insert_with(|| {
            let chart = &content.inputs;
            let apis = if state.failure.is_some() { chart.mentioned_apis() } else { chart.asked_apis() };
            (Arc::downgrade(chart), CapabilityWatch::new(inputs.session.clone(), apis, &self.waker))
        });
        let discovery = watch.refresh(inputs.alarm).await;
        let cluster = watch.current.as_ref();
        let is_due = match (&state.failure, &state.current) {
            (Some(failure), _) => {
                let has_changed = cluster.is_some()
                    && failure.capabilities.is_some()
                    && cluster != failure.capabilities.as_ref();
                has_changed || inputs.alarm.is_due_or_set(failure.retry_at)
            }
            (None, Some(current)) => {
                // A new render would replace a hook that is running. Only the user may ask for that.
                let cluster = cluster.filter(|_| !state.hooks.is_job_running());
                !current.basis.is_current(&content.inputs.digest, cluster, request.as_deref())
            }
            (None, None) => true,
        };
        if is_due {
            Box::pin(self.render(inputs, content, discovery, request)).await;
        }
        let state = self.chart.get_or_insert_default();
        let Some(CurrentRender { id, basis, release: Some(release), .. }) = &state.current else {
            return Ok(Err(state
                .failure()
                .unwrap_or_else(|| Blocker::new(Reason::Progressing, "rendering"))));
        };
        // The manifest had begun to leave this target, and is back.
        if let Some(status) = self.record.release.as_mut().filter(|status| status.is_being_deleted()) {
            let name = content.inputs.release();
            let is_upgrade = basis.is_upgrade || status.has_installed(&name);
            *status = ReleaseStatus::new(name, id.to_string(), is_upgrade, new_run(), Some(status));
            state.hooks = HookState::default();
        }
        Ok(release.clone())
    }

    async fn load_current(&mut self, inputs: Inputs<'_>, content: &ChartContent) -> Result<(), Error> {
        let id = self.record.release.as_ref().and_then(|release| release.render.parse().ok());
        let state = self.chart.get_or_insert_default();
        let is_loaded = match &state.current {
            Some(current) => Some(current.id) == id && content.has(&current.built_for),
            // It was found missing before the render that failed.
            None => id.is_none() || state.failure.is_some(),
        };
        if is_loaded {
            return Ok(());
        }
        state.hooks.retry_now();
        let _turn = LOADING.acquire(self.record.delivery().manifest_key(), 1).await;
        let stored =
            self.load_render(inputs, "the chart is rendered again, and generated values may change").await?;
        self.chart_state().current = match stored {
            Some(stored) => {
                let (render, owned) = (stored.render.clone(), content.clone());
                let build =
                    move || (render.basis.inputs == owned.inputs.digest).then(|| owned.build(&render));
                Some(CurrentRender::new(stored, content, run_blocking(build).await))
            }
            None => None,
        };
        Ok(())
    }

    /// The render that the status names. If that is gone, a warning tells the `consequence`.
    pub(super) async fn load_render(
        &self,
        inputs: Inputs<'_>,
        consequence: &str,
    ) -> Result<Option<StoredRender>, Error> {
        let Some(id) = self.record.release.as_ref().and_then(|release| release.render.parse().ok()) else {
            return Ok(None);
        };
        let manifest = &*inputs.resolved.manifest;
        let stored = render_queue::load(&self.context, &Key::of(manifest), id).await?;
        if stored.is_none() {
            let message = format!(
                "target {}: the stored copy of the rendered chart is missing, so {consequence}",
                Key::of(inputs.target).name
            );
            self.context.events.publish(manifest, Reason::RenderMissing, &message);
        }
        Ok(stored)
    }

    /// Whether an install of the release has completed on this target, perhaps under another manifest's name.
    fn is_installed(&self, release: &str, cluster: &Cluster) -> bool {
        let delivery = self.record.delivery();
        let all = self.context.deliveries.find(&IndexKey::ToTarget(delivery.target_key()), &Waker::default());
        let others = all.iter().filter(|other| other.spec.manifest_name != delivery.spec.manifest_name);
        let statuses =
            others.filter_map(|other| other.status.as_ref()).filter(|status| status.cluster_id == cluster.id);
        statuses
            .filter_map(|status| status.helm.as_ref())
            .chain(&self.record.release)
            .any(|status| status.has_installed(release))
    }

    async fn render(
        &mut self,
        inputs: Inputs<'_>,
        content: &ChartContent,
        mut discovery: Option<Discovery>,
        reconcile_request: Option<String>,
    ) {
        if self.chart_state().failure.is_none() {
            self.publisher.withdraw();
        }
        let result = self.try_render(inputs, content, &mut discovery, reconcile_request.clone()).await;
        let state = self.chart.get_or_insert_default();
        let failure = state.failure.take();
        // The APIs to watch are others after a failure.
        if failure.is_some() == result.is_ok() {
            state.watch = None;
            self.waker.wake();
        } else if let (Some((_, watch)), Some(discovery)) = (&mut state.watch, &discovery) {
            watch.observe(discovery);
        }
        match result {
            Ok((stored, release)) => {
                let (name, is_upgrade) = (content.inputs.release(), stored.render.basis.is_upgrade);
                self.record.release = Some(ReleaseStatus::new(
                    name,
                    stored.id.to_string(),
                    is_upgrade,
                    new_run(),
                    self.record.release.as_ref(),
                ));
                state.current = Some(CurrentRender::new(stored, content, Some(Ok(release))));
                state.hooks = HookState::default();
            }
            Err(blocker) => {
                let mut backoff = failure.map(|failure| failure.backoff).unwrap_or_default();
                let retry_at = backoff.next_try(RetryPolicy::Costly);
                inputs.alarm.set(retry_at);
                let capabilities =
                    discovery.map(|discovery| discovery.capabilities(&content.inputs.mentioned_apis()));
                let inputs = Arc::downgrade(&content.inputs);
                state.failure = Some(RenderFailure {
                    inputs,
                    reconcile_request,
                    capabilities,
                    blocker,
                    backoff,
                    retry_at,
                });
            }
        }
    }

    async fn try_render(
        &mut self,
        inputs: Inputs<'_>,
        content: &ChartContent,
        discovery: &mut Option<Discovery>,
        reconcile_request: Option<String>,
    ) -> Result<(StoredRender, Arc<Release>), Blocker> {
        let (cluster, chart) = (inputs.session.cluster(), &content.inputs);
        let unreachable = |error: cluster::Error| {
            Blocker::new(Reason::RenderFailed, format!("cannot read the target's APIs and releases: {error}"))
        };
        let discovery = match discovery {
            Some(discovery) => discovery,
            None => discovery.insert(cluster.discover_all().await.map_err(unreachable)?),
        };
        let is_upgrade = self.is_installed(&chart.release(), cluster)
            || cluster.has_helm_release(&chart.namespace, &chart.release_name).await.map_err(unreachable)?;
        let destination = Destination { cluster, discovery, is_upgrade, reconcile_request };
        let manifest = self.record.delivery().manifest_key();
        let queue = self
            .chart
            .get_or_insert_default()
            .queue
            .get_or_insert_with(|| self.context.render_queues.of(&manifest));
        let owned = content.clone();
        queue.render(&self.context, &manifest, chart, destination, move |render| owned.build(render)).await
    }
}

impl CurrentRender {
    fn new(
        stored: StoredRender,
        content: &ChartContent,
        release: Option<Result<Arc<Release>, Blocker>>,
    ) -> Self {
        let StoredRender { id, lease, render } = stored;
        Self {
            id,
            _lease: lease,
            basis: render.basis.clone(),
            built_for: Arc::downgrade(&content.inputs),
            release,
        }
    }
}
