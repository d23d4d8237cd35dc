//! The page as a whole, with what waits for somebody and the rollouts. `html!` escapes all text.
//!
//! The script replaces each element that has `data-live` when its content has changed.

use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use maud::{DOCTYPE, Markup, html};

use super::{
    detail,
    live::State,
    matrix::Matrix,
    query::{Query, matches},
};
use crate::{
    api::{
        ClusterTarget, HasConditions, Key, ManagedManifest, Reason, counted,
        rollout::{Outcome, StageState, StageStatus},
    },
    cli::status::{matrix::Cell, overview::Fleet, scope::Scope, snapshot::Snapshot},
};

const LISTED_WINDOWS: usize = 5;

pub struct Site {
    /// `None` for all.
    pub namespace: Option<String>,
    /// What makes another command go to the same cluster.
    pub flags: String,
}

/// What the parts of one page share. Its lists are filtered and sorted.
pub struct View<'a> {
    pub site: &'a Site,
    pub query: &'a Query,
    pub snapshot: &'a Snapshot,
    pub targets: Vec<&'a ClusterTarget>,
    pub manifests: Vec<&'a ManagedManifest>,
}

impl View<'_> {
    pub fn name(&self, resource: &impl Resource) -> String {
        if self.site.namespace.is_some() { resource.name_any() } else { Key::of(resource).to_string() }
    }

    /// The arguments are names that an API server has checked, so a shell takes them as they are.
    pub fn command(&self, arguments: &str, namespace: &str) -> Markup {
        html! {
            div.command {
                code { "whenready " (arguments) " -n " (namespace) (self.site.flags) }
                button type="button" data-copy={ (namespace) " " (arguments) } { "Copy" }
            }
        }
    }

    /// The command that gives the approval which the manifest waits for.
    pub fn approval(&self, manifest: &ManagedManifest) -> Option<Markup> {
        let Key { namespace, name } = Key::of(manifest);
        let awaits = |stage: &StageStatus| stage.state == StageState::AwaitingApproval;
        let revision = manifest.rollout().filter(|rollout| rollout.stages.iter().any(awaits));
        let revision = revision.map(|rollout| format!(" --revision {}", rollout.revision));
        let is_held = manifest.ready()?.reason() == Some(Reason::RemovalHeld);
        let flag = if is_held { String::new() } else { revision? };
        Some(self.command(&format!("rollout approve {name}{flag}"), &namespace))
    }
}

/// Shape and word say the same as the colour does.
pub fn badge(cell: Cell, text: &str) -> Markup {
    html! { span class={ "badge " (cell.word()) } { span aria-hidden="true" { (cell.sign()) " " } (text) } }
}

fn chosen<'a, K: Resource>(all: &'a [K], filter: &str) -> Vec<&'a K> {
    let mut chosen: Vec<_> = all.iter().filter(|resource| matches(filter, *resource)).collect();
    chosen.sort_by_cached_key(|resource| Key::of(*resource));
    chosen
}

pub fn render(site: &Site, state: &State, query: &Query) -> Markup {
    let (snapshot, everything) = (&state.snapshot, Scope::default());
    let (targets, manifests) =
        (chosen(&snapshot.targets, &query.clusters), chosen(&snapshot.manifests, &query.manifests));
    let view = View { site, query, snapshot, targets, manifests };
    let matrix = Matrix::new(&view, &Fleet::new(snapshot, &everything));
    let place = site.namespace.as_deref().unwrap_or("all namespaces");
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (place) " · whenready" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="page.css";
                script type="module" src="page.js" {}
            }
            body {
                header {
                    h1 { "whenready " span { (place) } }
                    p #summary data-live { (matrix.summary()) }
                }
                p #offline .stale role="alert" hidden { "This data is stale, because `whenready ui` does not answer." }
                div #doubt data-live role="alert" {
                    @if let Some(doubt) = state.doubt() { p.stale { "This data may be stale, because " (doubt) "." } }
                }
                div.columns {
                    main {
                        (filters(query))
                        div #waiting data-live { (waiting(&view)) }
                        div #rollouts data-live { (rollouts(&view)) }
                        section #matrix data-live { (matrix.render(&view)) }
                    }
                    aside #detail data-live tabindex="-1" aria-label="Details" { (detail::render(&view)) }
                }
            }
        }
    }
}

fn filters(query: &Query) -> Markup {
    html! {
        form #filters role="search" {
            label { "Clusters" input type="search" name="clusters" value=(query.clusters) placeholder="name or key=value"; }
            label { "Manifests" input type="search" name="manifests" value=(query.manifests) placeholder="name or key=value"; }
            label { input type="checkbox" name="not-ready" checked[query.only_not_ready]; "Only what is not ready" }
        }
    }
}

fn waiting(view: &View<'_>) -> Markup {
    let approvals: Vec<_> = view.manifests.iter().filter_map(|it| Some((*it, view.approval(it)?))).collect();
    let now = Timestamp::now();
    let closed: Vec<_> = view.targets.iter().filter_map(|it| Some((*it, it.spec.closed(now)?))).collect();
    html! {
        @if !approvals.is_empty() || !closed.is_empty() {
            section {
                h2 { "Waiting for approval or a window" }
                ul.rows {
                    @for (manifest, command) in approvals {
                        li {
                            a id={ "approval " (Key::of(manifest)) } href=(view.query.link_to(Some(Key::of(manifest)), None)) { (view.name(manifest)) }
                            div { p { (manifest.ready().map_or("", |ready| &ready.message)) } (command) }
                        }
                    }
                    @for (target, closed) in closed.iter().take(LISTED_WINDOWS) {
                        li { a id={ "window " (Key::of(*target)) } href=(view.query.link_to(None, Some(Key::of(*target)))) { (view.name(*target)) } p { (closed.message) } }
                    }
                }
                @if closed.len() > LISTED_WINDOWS {
                    p.muted { "Changes are also held back on " (counted(closed.len() - LISTED_WINDOWS, "more cluster")) "." }
                }
            }
        }
    }
}

/// Those that have completed are in their manifest's details.
fn rollouts(view: &View<'_>) -> Markup {
    let is_open = |manifest: &&&ManagedManifest| {
        manifest.rollout().is_some_and(|it| it.outcome() != Some(Outcome::Completed))
    };
    let open: Vec<_> = view.manifests.iter().filter(is_open).collect();
    html! {
        @if !open.is_empty() {
            section {
                h2 { "Rollouts" }
                ul.rows {
                    @for manifest in open {
                        li { a id={ "rollout " (Key::of(*manifest)) } href=(view.query.link_to(Some(Key::of(*manifest)), None)) { (view.name(*manifest)) } (stages(manifest)) }
                    }
                }
            }
        }
    }
}

pub fn stages(manifest: &ManagedManifest) -> Markup {
    let cell = |stage: &StageStatus| match stage.state {
        StageState::Passed => Cell::Ready,
        StageState::Halted | StageState::RolledBack => Cell::Failed,
        StageState::AwaitingApproval | StageState::RollingOut | StageState::Soaking => Cell::Waiting,
        StageState::Pending | StageState::Skipped => Cell::NotSelected,
    };
    html! {
        @if let Some(rollout) = manifest.rollout() {
            ol.stages aria-label="Stages" {
                @for stage in &rollout.stages {
                    li title=(stage.message) {
                        strong { (stage.name) } " " (badge(cell(stage), &format!("{:?}", stage.state)))
                        progress value=(stage.updated) max=(stage.total.max(1)) aria-hidden="true" {}
                        span.muted { (stage.updated) " of " (stage.total) " on revision " (rollout.goal()) }
                    }
                }
            }
        }
    }
}
