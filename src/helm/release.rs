//! One Helm release on one target: its status, its render and the progress of its hooks.
//!
//! Nothing here makes a request. The caller observes, asks for the [next step](Release::next_step), takes it, and
//! reports how it went.

use std::sync::{Arc, Weak};

use tokio::time::Instant;

use crate::{
    api::{
        Blocker, Reason,
        helm::{HookEvent, HookProgress, ReleaseStatus},
    },
    chart::{
        hook::Hook,
        output::{Basis, Capabilities},
    },
    object::Digest,
    plan::retry::RetryPolicy,
    render::{ReleaseContent, chart::ChartInputs},
    task::Backoff,
};

/// It is empty for a manifest without a chart.
#[derive(Default)]
pub struct Release {
    /// `None` until there is a render. A change has to be stored before any write that follows from it.
    status: Option<ReleaseStatus>,
    render: Option<Box<CurrentRender>>,
    render_failure: Option<Box<RenderFailure>>,
    hook_failure: Option<Box<HookFailure>>,
    leaving: Option<Leaving>,
}

/// The render that the status names.
pub struct CurrentRender {
    pub id: Digest,
    pub basis: Basis,
    pub built_for: Weak<ChartInputs>,
    /// `None` if it was rendered from other inputs than those.
    pub content: Option<Result<Arc<ReleaseContent>, Blocker>>,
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

/// The last failure of the current event.
struct HookFailure {
    blocker: Blocker,
    backoff: Backoff,
    retry_at: Instant,
}

/// The manifest is leaving the target.
#[derive(Clone)]
pub struct Leaving {
    pub since: Instant,
    /// The delete hooks, as this generation of the manifest has them.
    pub hooks: Arc<[Hook]>,
    pub generation: Option<i64>,
}

/// What the manifest asks of the release.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub inputs: &'a Arc<ChartInputs>,
    /// A digest of the `whenready.dev/reconcile` annotations.
    pub reconcile: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub struct Observation<'a> {
    pub request: Request<'a>,
    /// `None` if the cluster could not be asked.
    pub cluster: Option<&'a Capabilities>,
    pub is_hook_running: bool,
    pub now: Instant,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Go on with the current render.
    Apply,
    Render,
    /// The render that is due has failed. Try again at this time, and go on with the current one if that still fits.
    RetryAt(Instant),
}

impl Release {
    pub fn new(status: Option<ReleaseStatus>) -> Self {
        Self { status, ..Self::default() }
    }

    pub fn status(&self) -> Option<&ReleaseStatus> {
        self.status.as_ref()
    }

    pub fn render_id(&self) -> Option<Digest> {
        self.status.as_ref()?.render.parse().ok()
    }

    /// Whether the stored render has to be read and built for these inputs before the next step.
    pub fn needs_loading(&self, inputs: &Arc<ChartInputs>) -> bool {
        match &self.render {
            Some(render) => Some(render.id) != self.render_id() || !is_same(&render.built_for, inputs),
            // After a failure, it is known to be missing.
            None => self.render_id().is_some() && self.render_failure.is_none(),
        }
    }

    /// `render` is `None` if it is no longer stored. An edit may have removed the cause of a hook's failure.
    pub fn loaded(&mut self, render: Option<CurrentRender>, now: Instant) {
        self.render = render.map(Box::new);
        self.retry_hooks_at(now);
    }

    /// Forgets a failure to render something else than this. Returns whether there was one.
    pub fn drop_outdated_failure(&mut self, request: Request<'_>) -> bool {
        let is_outdated = |failure: &mut Box<RenderFailure>| {
            !is_same(&failure.inputs, request.inputs)
                || failure.reconcile_request.as_deref() != request.reconcile
        };
        self.render_failure.take_if(is_outdated).is_some()
    }

    pub fn next_step(&self, observation: Observation<'_>) -> Step {
        let Observation { request, cluster, is_hook_running, now } = observation;
        match (&self.render_failure, &self.render) {
            (Some(failure), _) => {
                let has_changed =
                    cluster.zip(failure.capabilities.as_ref()).is_some_and(|(now, then)| now != then);
                if has_changed || now >= failure.retry_at {
                    Step::Render
                } else {
                    Step::RetryAt(failure.retry_at)
                }
            }
            (None, Some(render)) => {
                // A new render would replace a hook that is running. Only the user may ask for that.
                let cluster = cluster.filter(|_| !is_hook_running);
                let stands = render.basis.is_current(&request.inputs.digest, cluster, request.reconcile);
                if stands { Step::Apply } else { Step::Render }
            }
            (None, None) => Step::Render,
        }
    }

    pub fn rendered(&mut self, render: CurrentRender, status: ReleaseStatus) {
        *self = Self { render: Some(Box::new(render)), ..Self::new(Some(status)) };
    }

    /// Returns when to try again.
    pub fn render_failed(
        &mut self,
        request: Request<'_>,
        capabilities: Option<Capabilities>,
        blocker: Blocker,
    ) -> Instant {
        let mut backoff = self.render_failure.take().map(|failure| failure.backoff).unwrap_or_default();
        let retry_at = backoff.next_try(RetryPolicy::Costly);
        self.render_failure = Some(Box::new(RenderFailure {
            inputs: Arc::downgrade(request.inputs),
            reconcile_request: request.reconcile.map(str::to_owned),
            capabilities,
            blocker,
            backoff,
            retry_at,
        }));
        retry_at
    }

    /// Why a render that is due has not been made.
    pub fn render_failure(&self) -> Option<&Blocker> {
        self.render_failure.as_ref().map(|failure| &failure.blocker)
    }

    /// What to work towards. If only the cluster has changed and the new render fails, it is the old content.
    pub fn content(&self) -> Result<Arc<ReleaseContent>, Blocker> {
        let content = self.render.as_ref().and_then(|render| render.content.clone());
        content.unwrap_or_else(|| {
            Err(self
                .render_failure()
                .cloned()
                .unwrap_or_else(|| Blocker::new(Reason::Progressing, "rendering")))
        })
    }

    /// Starts over with the current render if the manifest had begun to leave the target. Returns whether it had.
    pub fn come_back(&mut self) -> bool {
        self.leaving = None;
        let status = self.status.as_ref().filter(|status| status.is_being_deleted());
        let Some((status, render)) =
            status.zip(self.render.as_ref().filter(|render| render.content.is_some()))
        else {
            return false;
        };
        let is_upgrade = render.basis.is_upgrade || status.has_installed(&status.release);
        let restarted = ReleaseStatus::new(
            status.release.clone(),
            status.render.clone(),
            is_upgrade,
            new_run(),
            Some(status),
        );
        (self.status, self.hook_failure) = (Some(restarted), None);
        true
    }

    pub fn hook_event(&self) -> Option<HookEvent> {
        self.status.as_ref()?.event()
    }

    pub fn hook_progress(&self) -> Option<&HookProgress> {
        self.status.as_ref()?.hooks.as_ref()
    }

    pub fn start_event(&mut self, event: HookEvent) {
        self.status.iter_mut().for_each(|status| status.start(event, new_run()));
        self.hook_failure = None;
    }

    /// Whether nothing is left to do for a release whose webhooks and APIServices have these UIDs.
    pub fn is_complete(&self, webhook_uids: Option<&String>) -> bool {
        self.status
            .as_ref()
            .is_none_or(|status| status.hooks.is_none() && status.webhook_uids.as_ref() == webhook_uids)
    }

    /// Starts the post-upgrade hooks, unless post-hooks are under way. Returns whether those are for other webhooks.
    pub fn start_post_hooks(&mut self, webhook_uids: Option<&String>) -> bool {
        let Some(status) = &mut self.status else { return false };
        if status.hooks.is_none() {
            status.start(HookEvent::PostUpgrade, new_run());
            status.webhook_uids = None;
        }
        if status.webhook_uids.is_none() {
            status.webhook_uids = webhook_uids.cloned();
        }
        status.webhook_uids.as_ref() != webhook_uids
    }

    /// The steps of the current event before this one are done.
    pub fn reach_hook_step(&mut self, step: u32) {
        self.status
            .iter_mut()
            .filter_map(|status| status.hooks.as_mut())
            .for_each(|progress| progress.step = step);
    }

    pub fn finish_event(&mut self) {
        self.status.iter_mut().for_each(|status| status.finish_event(new_run()));
        self.hook_failure = None;
    }

    /// Returns when the event runs again. The failed hook may need earlier ones that are about to be deleted, so
    /// that run starts with the first.
    pub fn hook_failed(&mut self, event: HookEvent, blocker: Blocker) -> Instant {
        let mut backoff = self.hook_failure.as_ref().map(|failure| failure.backoff).unwrap_or_default();
        let retry_at = backoff.next_try(RetryPolicy::Costly);
        self.start_event(event);
        self.hook_failure = Some(Box::new(HookFailure { blocker, backoff, retry_at }));
        retry_at
    }

    /// The last failure of the current event, with when its hooks run again.
    pub fn hook_failure(&self) -> Option<(Blocker, Instant)> {
        self.hook_failure.as_ref().map(|failure| (failure.blocker.clone(), failure.retry_at))
    }

    pub fn leaving(&self) -> Option<&Leaving> {
        self.leaving.as_ref()
    }

    pub fn leave(&mut self, leaving: Leaving, now: Instant) {
        self.leaving = Some(leaving);
        self.retry_hooks_at(now);
    }

    fn retry_hooks_at(&mut self, time: Instant) {
        self.hook_failure.iter_mut().for_each(|failure| failure.retry_at = time);
    }
}

/// The ID of a run of hooks.
pub fn new_run() -> String {
    format!("{:016x}", fastrand::u64(..))
}

fn is_same(known: &Weak<ChartInputs>, inputs: &Arc<ChartInputs>) -> bool {
    known.as_ptr() == Arc::as_ptr(inputs)
}
