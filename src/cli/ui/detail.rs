//! The details of a cell, a manifest or a cluster: the causes, what to do, and the commands for it.

use k8s_openapi::jiff::Timestamp;
use maud::{Markup, html};

use super::page::{View, badge, stages};
use crate::{
    api::{ClusterTarget, Key, ManagedManifest},
    cli::status::{
        matrix::Cell,
        node::Node,
        overview::{self, Fleet},
        scope::Scope,
    },
};

const LISTED_CAUSES: usize = 20;
const LISTED_OBJECTS: usize = 200;

pub fn render(view: &View<'_>) -> Markup {
    let query = view.query;
    let manifest = view.snapshot.manifests.iter().find(|it| query.manifest == Some(Key::of(*it)));
    let target = view.snapshot.targets.iter().find(|it| query.target == Some(Key::of(*it)));
    let body = match (manifest, target) {
        _ if query.manifest.is_none() && query.target.is_none() => return html! {},
        (Some(manifest), _) if target.is_some() || query.target.is_none() => {
            of_manifest(view, manifest, target)
        }
        (None, Some(target)) if query.manifest.is_none() => of_target(view, target),
        _ => html! { h2 { "Not found" } p { "It does not exist, or no longer does." } },
    };
    html! { a #close href=(query.link_to(None, None)) { "Close" } (body) }
}

fn of_manifest(view: &View<'_>, manifest: &ManagedManifest, target: Option<&ClusterTarget>) -> Markup {
    let key = Key::of(manifest);
    let scope = Scope::of(key.clone(), target.map(Key::of));
    let fleet = Fleet::new(view.snapshot, &scope);
    let (node, objects) = (fleet.explain(manifest), fleet.objects().unwrap_or_default());
    let on_target = target.map(|target| format!(" --target {}", Key::of(target).name)).unwrap_or_default();
    html! {
        h2 { (view.name(manifest)) @if let Some(target) = target { " on " (view.name(target)) } }
        @if let Some(chart) = &node.chart { p.muted { "Chart " (chart) } }
        (explanation(&node))
        (stages(manifest))
        h3 { "Commands" }
        @if let Some(approve) = view.approval(manifest) { (approve) }
        @if manifest.spec.suspended() { (view.command(&format!("resume {}", key.name), &key.namespace)) }
        (view.command(&format!("status {}{on_target}", key.name), &key.namespace))
        @if !objects.is_empty() {
            h3 { "Objects" }
            ul.objects {
                @for object in objects.iter().take(LISTED_OBJECTS) {
                    li { span { (object.kind) " " (object.name) } (badge(Cell::of_node(object), &object.reason)) }
                }
            }
            @if objects.len() > LISTED_OBJECTS { p.muted { "The last command lists all " (objects.len()) "." } }
        }
    }
}

fn of_target(view: &View<'_>, target: &ClusterTarget) -> Markup {
    let Key { namespace, name } = Key::of(target);
    let frozen_until = target.spec.frozen_until.as_ref().and_then(|time| time.parse::<Timestamp>().ok());
    let version = target.status.as_ref().and_then(|status| status.server_version.as_ref());
    html! {
        h2 { (view.name(target)) }
        @if let Some(version) = version { p.muted { "Kubernetes " (version) } }
        (explanation(&overview::target(target)))
        h3 { "Commands" }
        @if frozen_until.is_some_and(|end| end > Timestamp::now()) { (view.command(&format!("unfreeze {name}"), &namespace)) }
        @if target.spec.suspended() { (view.command(&format!("resume --target {name}"), &namespace)) }
        (view.command(&format!("status --target {name}"), &namespace))
    }
}

fn explanation(node: &Node) -> Markup {
    html! {
        p { (badge(Cell::of_node(node), &node.reason)) }
        // The first cause repeats the message.
        @if node.causes.is_empty() || node.advice.is_some() { p { (node.message) } }
        @for note in &node.notes { p { (note) } }
        @if let Some(advice) = node.advice { p.advice { strong { "What to do: " } (advice) } }
        @for cause in node.causes.iter().take(LISTED_CAUSES) {
            div.cause { h3 { (cause.kind) " " (cause.name) } (explanation(cause)) }
        }
        @if node.causes.len() > LISTED_CAUSES { p.muted { "There are " (node.causes.len() - LISTED_CAUSES) " more causes." } }
    }
}
