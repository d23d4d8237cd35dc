//! The release that the operator would work towards: its stored render if that still stands, or a new one.

use super::inputs::ProposedState;
use crate::{
    api::{
        Blocker, Key, Reason,
        helm::{HookEvent, ReleaseStatus},
    },
    chart::hook::Hook,
    cluster::{self, Cluster},
    helm::Destination,
    plan::hooks::{self, Step},
    render::{Objects, ReleaseContent, Revision, chart::ChartInputs},
};

pub struct ProposedChart<'a> {
    pub manifest: &'a Key,
    pub revision: &'a Revision,
    pub inputs: &'a ChartInputs,
    pub others: &'a Objects,
    pub cluster: &'a Cluster,
    pub status: Option<&'a ReleaseStatus>,
    /// An install of the release has completed on this target, perhaps under another manifest's name.
    pub is_installed: bool,
    pub reconcile_request: Option<String>,
}

pub struct ProposedRelease {
    pub release: ReleaseContent,
    /// Such as `pre-upgrade hook Job migrate`, in the order in which they would run.
    pub hooks: Vec<String>,
    /// The operator has a render that the user may not read, so what is generated differs in any case.
    pub is_guess: bool,
}

impl ProposedChart<'_> {
    pub async fn release(self, state: &ProposedState<'_>) -> Result<ProposedRelease, Blocker> {
        let Self { manifest, revision, inputs, others, cluster, status, is_installed, reconcile_request } =
            self;
        let unreachable = |error: cluster::Error| {
            Blocker::new(Reason::RenderFailed, format!("cannot read the target's APIs and releases: {error}"))
        };
        let discovery = &cluster.discover_all().await.map_err(unreachable)?;
        let stored = match status.and_then(|status| status.render.parse().ok()) {
            Some(id) => state.stored_render(manifest, id).await,
            None => None,
        };
        let is_guess = status.is_some() && stored.is_none();
        let capabilities = discovery.capabilities(&inputs.asked_apis());
        let stands = stored.filter(|stored| {
            stored.basis.is_current(&inputs.digest, Some(&capabilities), reconcile_request.as_deref())
        });
        let (render, events) = if let Some(render) = stands {
            (render, None)
        } else {
            let is_upgrade = is_installed
                || cluster
                    .has_helm_release(&inputs.namespace, &inputs.release_name)
                    .await
                    .map_err(unreachable)?;
            let destination = Destination { cluster, discovery, is_upgrade, reconcile_request };
            let events = if is_upgrade {
                [HookEvent::PreUpgrade, HookEvent::PostUpgrade]
            } else {
                [HookEvent::PreInstall, HookEvent::PostInstall]
            };
            (state.renderer().render(inputs, Some(destination)).await?.render, Some(events))
        };
        let release = ReleaseContent::new(&render, revision, others, inputs)?;
        let hooks = describe(&release.hooks, events.into_iter().flatten());
        Ok(ProposedRelease { release, hooks, is_guess })
    }
}

pub fn describe(all: &[Hook], events: impl IntoIterator<Item = HookEvent>) -> Vec<String> {
    let run = events.into_iter().flat_map(|event| {
        let steps = hooks::steps(all, event).into_iter().filter(|step| matches!(step, Step::Run(_)));
        steps.map(move |step| (event, &step.hook().object.id))
    });
    run.map(|(event, id)| format!("{event} hook {} {}", id.kind, id.name)).collect()
}
