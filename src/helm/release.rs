//! One Helm release on one target: its status, its render and the progress of its hooks.
//!
//! Nothing here makes a request. The caller observes, asks for the [next step](Release::next_step), takes it, and
//! reports how it went.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    content::ReleaseContent,
    hooks::{annotations::Hook, steps},
    record::{Record, RenderOrigin},
    render::{Basis, Capabilities},
    values::ChartInputs,
};
use crate::{
    api::{Blocker, HookEvent, HookProgress, Nature, Reason, ReleaseStatus},
    object::Digest,
    task::{Backoff, RetryPolicy},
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
    standing: Standing,
}

/// How the status relates to the record on the target.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Standing {
    #[default]
    Current,
    /// The status was read from the Delivery, which may have been restored from a backup.
    Unverified,
    Behind,
}

/// The render that the status names.
pub struct CurrentRender {
    pub id: Digest,
    pub basis: Basis,
    /// The ID of the inputs that `content` was built for.
    pub built_for: Digest,
    /// `None` if it was rendered from other inputs than those.
    pub content: Option<Result<Arc<ReleaseContent>, Blocker>>,
}

struct RenderFailure {
    inputs: Digest,
    render_request: Option<String>,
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
    pub inputs: &'a ChartInputs,
    /// A digest of the annotation `whenready.dev/render`.
    pub render: Option<&'a str>,
    /// A digest of the `whenready.dev/reconcile` annotations. A new one only ends the wait after a failure.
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
        Self {
            standing: if status.is_some() { Standing::Unverified } else { Standing::Current },
            status,
            ..Self::default()
        }
    }

    pub fn status(&self) -> Option<&ReleaseStatus> {
        self.status.as_ref()
    }

    pub fn render_id(&self) -> Option<Digest> {
        self.status.as_ref()?.render.parse().ok()
    }

    pub fn origin(&self) -> Option<RenderOrigin> {
        self.render.as_ref().map(|render| render.basis.origin())
    }

    /// What the current render has seen of the cluster.
    pub fn capabilities(&self) -> Option<&Capabilities> {
        self.render.as_ref().map(|render| &render.basis.capabilities)
    }

    /// The current render, unless the request calls for an upgrade.
    pub fn render_to_refresh(&self, request: Request<'_>) -> Option<Digest> {
        let (render, origin) = self.render.as_ref().zip(self.origin())?;
        (request.inputs.are_those_of(&origin) && origin.has_carried_out(request.render)).then_some(render.id)
    }

    /// Whether the stored render has to be read and built for these inputs before the next step.
    pub fn needs_loading(&self, inputs: &ChartInputs) -> bool {
        match &self.render {
            Some(render) => Some(render.id) != self.render_id() || render.built_for != inputs.id,
            // After a failure, it is known to be missing.
            None => self.render_id().is_some() && self.render_failure.is_none(),
        }
    }

    /// `render` is `None` if it is no longer stored. An edit may have removed the cause of a hook's failure.
    pub fn loaded(&mut self, render: Option<CurrentRender>, now: Instant) {
        // Format version 2 did not count revisions.
        if let Some(status) = self.status.as_mut().filter(|status| status.revision == 0) {
            status.revision = 1 + u32::from(render.as_ref().is_some_and(|render| render.basis.is_upgrade));
        }
        self.render = render.map(Box::new);
        self.retry_hooks_at(now);
    }

    /// For when the current render is of these inputs. Another range may lead to the same chart, and to no new render.
    pub fn follow_range(&mut self, inputs: &ChartInputs) {
        if let Some(status) = &mut self.status {
            status.range.clone_from(&inputs.range);
        }
    }

    /// The release's name, if its status has yet to be compared with its record.
    pub fn unverified(&self) -> Option<&str> {
        Some(&self.status.as_ref().filter(|_| self.standing == Standing::Unverified)?.release)
    }

    pub fn verify(&mut self, record: Option<&Record>) {
        let is_behind =
            record.zip(self.status.as_ref()).is_some_and(|(record, status)| record.is_newer_than(status));
        self.standing = if is_behind { Standing::Behind } else { Standing::Current };
    }

    /// If so, its render has older generated values than the target, and must not be applied.
    pub fn is_behind_record(&self) -> bool {
        self.standing == Standing::Behind
    }

    /// Gives up an upgrade that only this request for a render has started, unless it is past its pre-hooks.
    pub fn cancel_upgrade(&mut self, request: &str, delivered_render: &str) -> bool {
        let is_for_request =
            self.origin().is_some_and(|origin| origin.render_request.as_deref() == Some(request));
        let status = self
            .status
            .as_mut()
            .filter(|status| is_for_request && status.event() == Some(HookEvent::PreUpgrade));
        let Some(status) = status.filter(|status| status.render != delivered_render) else { return false };
        (status.render, status.hooks, self.hook_failure) = (delivered_render.to_owned(), None, None);
        true
    }

    /// Forgets a failure to render something else than this. Returns whether there was one.
    pub fn drop_outdated_failure(&mut self, request: Request<'_>) -> bool {
        let is_outdated = |failure: &mut Box<RenderFailure>| {
            failure.inputs != request.inputs.id
                || failure.render_request.as_deref() != request.render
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
            (None, Some(render)) if !self.is_behind_record() => {
                // A new render would replace a hook that is running. Only the user may ask for that.
                let cluster = cluster.filter(|_| !is_hook_running);
                let stands = render.basis.is_current(&request.inputs.digest, cluster, request.render);
                if stands { Step::Apply } else { Step::Render }
            }
            (None, _) => Step::Render,
        }
    }

    pub fn rendered(&mut self, render: CurrentRender, status: ReleaseStatus) {
        *self = Self { render: Some(Box::new(render)), status: Some(status), ..Self::default() };
    }

    /// Takes in a render that the user did not ask for. Hooks that are under way go on, and no others start.
    pub fn refreshed(&mut self, render: CurrentRender, status: ReleaseStatus) {
        let steps = |render: &CurrentRender| {
            let content = render.content.as_ref()?.as_ref().ok()?;
            let steps = steps::steps(&content.hooks, status.event()?);
            Some(steps.into_iter().map(|step| step.hook().object.id.clone()).collect::<Vec<_>>())
        };
        let has_other_steps =
            self.render.as_deref().and_then(steps).is_some_and(|old| Some(old) != steps(&render));
        (self.status, self.render, self.render_failure) = (Some(status), Some(Box::new(render)), None);
        self.standing = Standing::Current;
        if has_other_steps {
            self.reach_hook_step(0);
        }
    }

    /// What the target should have on record. A release that is being deleted may not have loaded its render, and
    /// then takes its origin from the `stored` record.
    pub fn record(&self, stored: Option<&Record>) -> Option<Record> {
        let origin = self.origin().or_else(|| Some(stored?.origin.clone()))?;
        Some(Record::new(self.status.as_ref()?, origin))
    }

    /// Another manifest may have upgraded the release too, and a revision number is never used twice.
    pub fn count_after(&mut self, stored: &Record) {
        let is_same = self.origin().is_none_or(|origin| origin == stored.origin);
        if let Some(status) =
            self.status.as_mut().filter(|status| status.installed && status.revision < stored.revision)
        {
            status.revision = stored.revision + u32::from(!is_same);
        }
    }

    /// Returns when to try again.
    pub fn render_failed(
        &mut self,
        request: Request<'_>,
        capabilities: Option<Capabilities>,
        blocker: Blocker,
    ) -> Instant {
        let mut backoff = self.render_failure.take().map(|failure| failure.backoff).unwrap_or_default();
        let is_transient = blocker.nature == Nature::Transient;
        let retry_at = backoff.next_try(if is_transient {
            RetryPolicy::CostlyButTransient
        } else {
            RetryPolicy::Costly
        });
        self.render_failure = Some(Box::new(RenderFailure {
            inputs: request.inputs.id,
            render_request: request.render.map(str::to_owned),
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
        let content = self
            .render
            .as_ref()
            .filter(|_| !self.is_behind_record())
            .and_then(|render| render.content.clone());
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
        let restarted = ReleaseStatus::new(status.release.clone(), is_upgrade, new_run(), Some(status));
        let restarted = ReleaseStatus { render: status.render.clone(), ..restarted };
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

    /// Starts the post-upgrade hooks if a webhook was created anew. Returns whether post-hooks that are under way are
    /// for other webhooks.
    pub fn start_post_hooks(&mut self, webhook_uids: Option<&String>) -> bool {
        let Some(status) = &mut self.status else { return false };
        if status.hooks.is_none() && status.webhook_uids.is_some() {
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::helm::values::tests::inputs;

    fn cluster(kubernetes: &str) -> Capabilities {
        Capabilities { kubernetes: kubernetes.to_owned(), ..Capabilities::default() }
    }

    fn request(inputs: &Arc<ChartInputs>) -> Request<'_> {
        Request { inputs, render: None, reconcile: None }
    }

    fn rendered(inputs: &Arc<ChartInputs>) -> Release {
        let basis =
            Basis { inputs: inputs.digest.clone(), capabilities: cluster("1.34"), ..Basis::default() };
        let render = CurrentRender { id: Digest::of(["a"]), basis, built_for: inputs.id, content: None };
        let mut release = Release::default();
        release.rendered(render, ReleaseStatus::new(inputs.release(), false, new_run(), None));
        release
    }

    #[test]
    fn a_render_is_due_after_an_edit_a_request_or_a_change_of_the_cluster() {
        let (same, edited) = (inputs("a"), inputs("b"));
        for (request, kubernetes, is_hook_running, expected) in [
            (request(&same), "1.34", false, Step::Apply),
            (Request { reconcile: Some("1"), ..request(&same) }, "1.34", false, Step::Apply),
            (Request { render: Some("1"), ..request(&same) }, "1.34", true, Step::Render),
            (request(&edited), "1.34", true, Step::Render),
            (request(&same), "1.35", false, Step::Render),
            (request(&same), "1.35", true, Step::Apply),
        ] {
            let observation = Observation {
                request,
                cluster: Some(&cluster(kubernetes)),
                is_hook_running,
                now: Instant::now(),
            };
            assert_eq!(rendered(&same).next_step(observation), expected, "{kubernetes} {is_hook_running}");
        }
    }

    #[test]
    fn a_failed_render_is_retried_on_time_or_when_something_changes() {
        let (inputs, mut release) = (inputs("a"), Release::default());
        let retry_at = release.render_failed(request(&inputs), Some(cluster("1.34")), Blocker::invalid("no"));
        let early = retry_at - Duration::from_millis(1);
        for (kubernetes, now, expected) in [
            ("1.34", early, Step::RetryAt(retry_at)),
            ("1.34", retry_at, Step::Render),
            ("1.35", early, Step::Render),
        ] {
            let cluster = Some(&cluster(kubernetes));
            assert_eq!(
                release.next_step(Observation {
                    request: request(&inputs),
                    cluster,
                    is_hook_running: false,
                    now
                }),
                expected
            );
        }
        assert!(!release.drop_outdated_failure(request(&inputs)));
        assert!(release.drop_outdated_failure(Request { reconcile: Some("1"), ..request(&inputs) }));
    }

    #[test]
    fn revisions_count_on_from_the_record() {
        let mut release = rendered(&inputs("a"));
        release.finish_event();
        release.finish_event();
        let newer = Record { revision: 5, ..rendered(&inputs("b")).record(None).unwrap() };
        release.count_after(&newer);
        assert_eq!(release.status().unwrap().revision, 6);
    }
}
