//! The release that the operator would work towards: its stored render if that still stands, or a new one.

use std::sync::Arc;

use super::inputs::ProposedState;
use crate::{
    api::{Blocker, DeliveryStatus, HookEvent, Key},
    engine::{Inventory, Session},
    helm::{
        ChartInputs, Hook, Job, Outcome, Purpose, ReleaseContent,
        hooks::{steps, steps::Step},
        job::unreadable,
        record_keeper,
    },
    manifest::{Objects, Revision},
    object::Manager,
};

pub struct ProposedChart<'a> {
    pub manifest: &'a Key,
    pub manager: &'a Manager,
    pub revision: &'a Revision,
    pub inputs: &'a ChartInputs,
    pub others: &'a Objects,
    pub session: &'a Session,
    /// The Delivery's, if it is about this cluster.
    pub status: Option<&'a DeliveryStatus>,
    /// An install of the release has completed on this target, perhaps under another manifest's name.
    pub is_installed: bool,
}

pub struct ProposedRelease {
    pub release: ReleaseContent,
    /// Such as `pre-upgrade hook Job migrate`, in the order in which they would run.
    pub hooks: Vec<String>,
}

impl ProposedChart<'_> {
    pub async fn release(self, state: &ProposedState<'_>) -> Result<ProposedRelease, Blocker> {
        let Self { manifest, manager, revision, inputs, others, session, status, is_installed } = self;
        let mut discovery = session.cluster().discover_all().await.map_err(unreadable)?;
        let release = status.and_then(|status| status.helm.as_ref());
        let stored = match release.and_then(|release| release.render.parse().ok()) {
            Some(id) => state.stored_render(manifest, id).await.map(Arc::new),
            None => None,
        };
        let (capabilities, request) =
            (discovery.capabilities(&inputs.asked_apis()), revision.render_request.as_deref());
        let record = record_keeper::read(session, &inputs.release()).await.map_err(unreadable)?;
        let is_behind_record =
            record.zip(release).is_some_and(|(record, release)| record.is_newer_than(release));
        let stands = stored.clone().filter(|stored| {
            !is_behind_record && stored.basis.is_current(&inputs.digest, Some(&capabilities), request)
        });
        let (render, purpose) = if let Some(render) = stands {
            (render, Purpose::Refresh)
        } else {
            let last = stored.as_ref().map(|stored| &stored.basis.capabilities);
            session.cluster().complete(&mut discovery, last).await.map_err(unreadable)?;
            let delivered = status.and_then(|status| status.delivered.last());
            let job = Job {
                session,
                manager,
                inventory: &Inventory::parse(status.map_or(&[], |status| &status.inventory)),
                inputs,
                others,
                is_behind_record,
                discovery: &discovery,
                request,
                status: release,
                origin: stored.as_ref().map(|stored| stored.basis.origin()),
                stored,
                is_edited: delivered
                    .is_some_and(|content| Revision::id_in(&content.revision) != Some(revision.id)),
                is_installed_by_peer: is_installed,
                range: inputs.range.as_ref(),
            };
            let Outcome { render, purpose, .. } = job.run(&state.renderer()).await?;
            (render, purpose)
        };
        let events = match purpose {
            Purpose::Install => &[HookEvent::PreInstall, HookEvent::PostInstall][..],
            Purpose::Upgrade | Purpose::TakeOver => &[HookEvent::PreUpgrade, HookEvent::PostUpgrade],
            Purpose::Refresh => &[],
        };
        let release = ReleaseContent::new(&render, revision, others, inputs)?;
        let hooks = describe(&release.hooks, events.iter().copied());
        Ok(ProposedRelease { release, hooks })
    }
}

pub fn describe(all: &[Hook], events: impl IntoIterator<Item = HookEvent>) -> Vec<String> {
    let run = events.into_iter().flat_map(|event| {
        let steps = steps::steps(all, event).into_iter().filter(|step| matches!(step, Step::Run(_)));
        steps.map(move |step| (event, &step.hook().object.id))
    });
    run.map(|(event, id)| format!("{event} hook {} {}", id.kind, id.name)).collect()
}
