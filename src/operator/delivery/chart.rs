//! Keeps the render of a Delivery's chart current, as its [`Release`] decides.
//!
//! The stored render is used for as long as it stands. So a restart or a repair runs no Helm, and generated
//! passwords stay as they are.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Inputs, Reconciler,
    delivered::Delivered,
    render_queue,
    render_queue::{ManifestQueue, RenderQueue, StoredRender},
};
use crate::{
    api::{Blocker, Key, Reason, ReleaseStatus},
    engine::object::action::reconcile_request,
    helm::{
        CapabilityWatch, ChartInputs, CurrentRender, Discovery, HookRunner, Job, Observation, Outcome,
        Purpose, RecordKeeper, Release, ReleaseContent, Render, RenderSource,
        job::unreadable,
        record_keeper,
        release::{Request, Step},
    },
    manifest::{Objects, Revision, revision::render_request},
    object::Manager,
    operator::{
        error::Error,
        runtime::{blobs::Lease, store::IndexKey},
    },
    target::Cluster,
    task::Waker,
};

/// After the record of a release could not be read.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// What the work on a release holds open.
#[derive(Default)]
pub struct ChartHandles {
    queue: Option<Arc<RenderQueue>>,
    /// Keeps the current render stored, also before the status names it.
    lease: Option<Lease<Render>>,
    /// With the inputs that it is for.
    pub watch: Option<(Weak<ChartInputs>, CapabilityWatch)>,
    /// For the step of the hooks that is under way.
    pub runner: Option<Box<HookRunner>>,
    keeper: Option<RecordKeeper>,
}

/// A revision's chart, with the manifest's other objects, for one target.
#[derive(Clone)]
pub(super) struct ChartContent {
    pub revision: Arc<Revision>,
    pub inputs: Arc<ChartInputs>,
    pub others: Arc<Objects>,
}

impl ChartContent {
    fn build(&self, render: &Render) -> Result<Arc<ReleaseContent>, Blocker> {
        ReleaseContent::new(render, &self.revision, &self.others, &self.inputs).map(Arc::new)
    }
}

impl Reconciler {
    pub(super) fn handles(&mut self) -> &mut ChartHandles {
        self.chart.get_or_insert_default()
    }

    pub(super) fn is_hook_running(&self) -> bool {
        self.chart.iter().flat_map(|chart| &chart.runner).any(|runner| runner.is_job_running())
    }

    /// Drops the release without touching the target. Returns its last status.
    pub(super) fn forget_release(&mut self) -> Option<ReleaseStatus> {
        self.chart = None;
        std::mem::take(&mut self.record.release).status().cloned()
    }

    /// Another release name or namespace, or no chart, ends the current release. That may be a slip, and be undone.
    pub(super) fn switch_release(&mut self, chart: Option<&ChartInputs>) {
        let name = chart.map(ChartInputs::release);
        let has_ended =
            self.record.release.status().is_some_and(|status| Some(&status.release) != name.as_ref());
        if (has_ended || name.is_none())
            && let Some(ended) = self.forget_release()
        {
            self.record.delivered.set_aside(ended);
        }
        if let Some(status) = name.and_then(|name| self.record.delivered.take_back(&name)) {
            self.record.release = Release::new(Some(status));
        }
    }

    /// The content to work towards.
    pub(super) async fn release_content(
        &mut self,
        inputs: Inputs<'_>,
        chart: &ChartContent,
    ) -> Result<Result<Arc<ReleaseContent>, Blocker>, Error> {
        if self.record.release.needs_loading(&chart.inputs) {
            self.load_current(inputs, chart).await?;
        }
        if let Err(blocker) = self.verify_release(inputs).await {
            return Ok(Err(blocker));
        }
        let reconcile = reconcile_request(&inputs.resolved.manifest, inputs.target);
        // Going back to an older revision must not carry out that revision's request a second time.
        let newest = render_request(&inputs.resolved.newest().manifest);
        let render = newest.as_deref().filter(|_| newest == chart.revision.render_request);
        let delivered = self.record.delivered.names().next_back().and_then(|last| last.render.as_deref());
        if let (None, Some(withdrawn), Some(delivered)) = (render, &newest, delivered)
            && self.record.release.cancel_upgrade(withdrawn, delivered)
        {
            self.handles().runner = None;
            self.load_current(inputs, chart).await?;
        }
        let request = Request { inputs: &chart.inputs, render, reconcile: reconcile.as_deref() };
        let is_hook_running = self.is_hook_running();

        let (release, handles) = (&mut self.record.release, self.chart.get_or_insert_default());
        let had_failed = release.drop_outdated_failure(request);
        handles.watch.take_if(|(watched, watch)| {
            had_failed || watched.as_ptr() != Arc::as_ptr(&chart.inputs) || !watch.is_for(inputs.session)
        });
        let (_, watch) =
            handles.watch.get_or_insert_with(|| start_watch(release, &chart.inputs, inputs, &self.waker));
        let discovery = watch.refresh(inputs.alarm).await;

        let cluster = watch.current.as_ref();
        match release.next_step(Observation { request, cluster, is_hook_running, now: Instant::now() }) {
            Step::Apply => {}
            Step::RetryAt(time) => inputs.alarm.set(time),
            Step::Render => Box::pin(self.render(inputs, chart, request, discovery)).await,
        }
        if self.record.release.come_back() {
            self.handles().runner = None;
        }
        let content = self.record.release.content();
        if content.is_ok() {
            self.record.release.follow_range(&chart.inputs);
        }
        Ok(content)
    }

    /// Compares a status that was read from the Delivery with the record on the target, once.
    async fn verify_release(&mut self, inputs: Inputs<'_>) -> Result<(), Blocker> {
        let Some(name) = self.record.release.unverified() else { return Ok(()) };
        let found = record_keeper::read(inputs.session, name)
            .await
            .inspect_err(|_| inputs.alarm.set(Instant::now() + RETRY_INTERVAL));
        self.record.release.verify(
            found.map_err(|error| Blocker { reason: Reason::Progressing, ..unreadable(error) })?.as_ref(),
        );
        if self.record.release.is_behind_record() {
            self.record.delivered = Delivered::default();
        }
        Ok(())
    }

    async fn load_current(&mut self, inputs: Inputs<'_>, chart: &ChartContent) -> Result<(), Error> {
        let _turn = self.context.limits.loading.acquire(self.record.delivery().manifest_key(), 1).await;
        let stored = self
            .load_render(inputs, "the chart is rendered again with the generated values that the target has")
            .await?;
        let mut current = None;
        if let Some(stored) = stored {
            let (render, owned) = (stored.render.clone(), chart.clone());
            let content = self
                .context
                .limits
                .run_blocking(move || {
                    (render.basis.inputs == owned.inputs.digest).then(|| owned.build(&render))
                })
                .await;
            current = Some(self.keep(stored, chart, content));
        }
        self.record.release.loaded(current, Instant::now());
        Ok(())
    }

    fn keep(
        &mut self,
        stored: StoredRender,
        chart: &ChartContent,
        content: Option<Result<Arc<ReleaseContent>, Blocker>>,
    ) -> CurrentRender {
        let StoredRender { id, lease, render } = stored;
        self.handles().lease = Some(lease);
        CurrentRender { id, basis: render.basis.clone(), built_for: Arc::downgrade(&chart.inputs), content }
    }

    /// The render that the status names. If that is gone, a warning tells the `consequence`.
    pub(super) async fn load_render(
        &self,
        inputs: Inputs<'_>,
        consequence: &str,
    ) -> Result<Option<StoredRender>, Error> {
        let Some(id) = self.record.release.render_id() else { return Ok(None) };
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

    /// Brings the release's record on the target up to date.
    pub(super) async fn sync_release_record(&mut self, inputs: Inputs<'_>) {
        let Some(name) = self.record.release.status().map(|status| status.release.clone()) else { return };
        let keeper = &mut self.chart.get_or_insert_default().keeper;
        keeper.take_if(|keeper| !keeper.is_for(inputs.session, &name));
        let keeper = keeper.get_or_insert_with(|| RecordKeeper::new(inputs.session.clone(), name));
        if let Some(cause) = Box::pin(keeper.sync(&mut self.record.release, inputs.alarm)).await {
            let message = format!(
                "target {}: the release works without its record, but {cause}",
                Key::of(inputs.target).name
            );
            self.context.events.publish(&*inputs.resolved.manifest, Reason::ReleaseNotRecorded, &message);
        }
    }

    /// Whether another manifest has completed an install of the release on this target.
    fn is_installed_by_peer(&self, release: &str, cluster: &Cluster) -> bool {
        let delivery = self.record.delivery();
        let all = self.context.deliveries.find(&IndexKey::ToTarget(delivery.target_key()), &Waker::default());
        let others = all.iter().filter(|other| other.spec.manifest_name != delivery.spec.manifest_name);
        let statuses =
            others.filter_map(|other| other.status.as_ref()).filter(|status| status.cluster_id == cluster.id);
        statuses.filter_map(|status| status.helm.as_ref()).any(|status| status.has_installed(release))
    }

    async fn render(
        &mut self,
        inputs: Inputs<'_>,
        chart: &ChartContent,
        request: Request<'_>,
        mut discovery: Option<Discovery>,
    ) {
        let had_failed = self.record.release.render_failure().is_some();
        if !had_failed {
            self.publisher.withdraw();
        }
        let result = self.try_render(inputs, chart, request, &mut discovery).await;
        // The APIs to watch are others after a failure.
        if had_failed == result.is_ok() {
            self.handles().watch = None;
            self.waker.wake();
        } else if let (Some((_, watch)), Some(discovery)) = (&mut self.handles().watch, &discovery) {
            watch.observe(discovery);
        }
        match result {
            Ok((current, status, Purpose::Refresh)) => self.record.release.refreshed(current, status),
            Ok((current, status, _)) => {
                self.record.release.rendered(current, status);
                self.handles().runner = None;
            }
            Err(blocker) => {
                let capabilities =
                    discovery.map(|discovery| discovery.capabilities(&chart.inputs.mentioned_apis()));
                inputs.alarm.set(self.record.release.render_failed(request, capabilities, blocker));
            }
        }
    }

    async fn try_render(
        &mut self,
        inputs: Inputs<'_>,
        chart: &ChartContent,
        request: Request<'_>,
        discovery: &mut Option<Discovery>,
    ) -> Result<(CurrentRender, ReleaseStatus, Purpose), Blocker> {
        let cluster = inputs.session.cluster();
        let discovery = match discovery {
            Some(discovery) => discovery,
            None => discovery.insert(cluster.discover_all().await.map_err(unreadable)?),
        };
        cluster.complete(discovery, self.record.release.capabilities()).await.map_err(unreadable)?;
        let (context, manifest) = (self.context.clone(), self.record.delivery().manifest_key());
        let queue = self.handles().queue.get_or_insert_with(|| context.render_queues.of(&manifest)).clone();
        let queue = ManifestQueue { queue: &queue, context: &context, manifest: &manifest };

        let release = &self.record.release;
        // An upgrade needs only the origin, and a whole fleet must not hold its old renders while it waits for Helm.
        let stored = match release.render_to_refresh(request) {
            Some(id) => render_queue::load(&context, &manifest, id)
                .await
                .map_err(|error| render_queue::failed(&error))?,
            None => None,
        };
        let newest = &inputs.resolved.newest().revision;
        let goes_back = newest.as_ref().is_ok_and(|newest| newest.id != chart.revision.id);
        let job = Job {
            session: inputs.session,
            manager: &Manager::of(self.record.delivery()),
            inventory: self.engine.inventory(),
            inputs: &chart.inputs,
            others: &chart.others,
            is_behind_record: release.is_behind_record(),
            discovery,
            request: request.render,
            status: release.status(),
            origin: release.origin(),
            stored: stored.map(|stored| stored.render),
            is_edited: self.record.is_edited(),
            range: chart.inputs.range.as_ref().filter(|_| !goes_back),
            is_installed_by_peer: self.is_installed_by_peer(&chart.inputs.release(), cluster),
        };
        let Outcome { render, purpose, status } = job.run(&queue).await?;
        let (owned, built) = (chart.clone(), render.clone());
        let content = queue.in_turn(move || owned.build(&built)).await?;
        let stored = queue.store(render).await?;
        let status = ReleaseStatus { render: stored.id.to_string(), ..status };
        Ok((self.keep(stored, chart, Some(Ok(content))), status, purpose))
    }
}

fn start_watch(
    release: &Release,
    chart: &Arc<ChartInputs>,
    inputs: Inputs<'_>,
    waker: &Waker,
) -> (Weak<ChartInputs>, CapabilityWatch) {
    let apis = if release.render_failure().is_some() { chart.mentioned_apis() } else { chart.asked_apis() };
    (Arc::downgrade(chart), CapabilityWatch::new(inputs.session.clone(), apis, waker))
}
