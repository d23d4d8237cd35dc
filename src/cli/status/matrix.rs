//! A row for each target, and a column for each manifest.

use kube::{Resource, ResourceExt};

use super::{
    node::Node,
    overview::{self, Fleet},
};
use crate::{
    api::{Key, Readiness, Reason},
    cli::output::{GREEN, RED, YELLOW, paint},
};

/// The most urgent is the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
    NotSelected,
    Ready,
    Waiting,
    Failed,
}

impl Cell {
    pub fn of(state: Option<Readiness>) -> Self {
        match state.map(|state| state.ready) {
            None => Self::NotSelected,
            Some(Ok(_)) => Self::Ready,
            Some(Err(blocker)) if blocker.reason.is_fault() => Self::Failed,
            Some(Err(_)) => Self::Waiting,
        }
    }

    pub fn of_node(node: &Node) -> Self {
        match Reason::parse(&node.reason) {
            _ if node.ready => Self::Ready,
            Some(reason) if reason.is_fault() => Self::Failed,
            _ => Self::Waiting,
        }
    }

    pub fn needs_attention(self) -> bool {
        matches!(self, Self::Waiting | Self::Failed)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::NotSelected => "none",
            Self::Ready => "ready",
            Self::Waiting => "waiting",
            Self::Failed => "failed",
        }
    }

    pub fn sign(self) -> &'static str {
        match self {
            Self::NotSelected => "·",
            Self::Ready => "✓",
            Self::Waiting => "~",
            Self::Failed => "✗",
        }
    }

    fn symbol(self) -> String {
        match self {
            Self::NotSelected => self.sign().to_owned(),
            Self::Ready => paint(GREEN, self.sign()),
            Self::Waiting => paint(YELLOW, self.sign()),
            Self::Failed => paint(RED, self.sign()),
        }
    }
}

/// Returns an empty string if there is nothing to show.
pub fn render(fleet: &Fleet<'_>, with_namespaces: bool, only_not_ready: bool) -> String {
    fn name(resource: &impl Resource, with_namespace: bool) -> String {
        if with_namespace { Key::of(resource).to_string() } else { resource.name_any() }
    }
    let cell = |manifest, target| Cell::of(fleet.state_on(manifest, target));
    let (mut manifests, mut targets): (Vec<_>, Vec<_>) =
        (fleet.manifests().collect(), fleet.targets().collect());
    // No cell shows that a manifest is suspended, or that it has no target.
    let notes = manifests.iter().filter_map(|manifest| {
        let node = fleet.explain(manifest);
        let has_cell = targets.iter().any(|target| cell(manifest, target).needs_attention());
        (!node.ready && (manifest.spec.suspended() || !has_cell)).then(|| {
            format!(
                "{}: {}: {}\n",
                name(*manifest, with_namespaces),
                node.painted(&node.reason),
                node.message
            )
        })
    });
    let notes: String = notes.collect();
    if only_not_ready {
        manifests.retain(|manifest| targets.iter().any(|target| cell(manifest, target).needs_attention()));
        targets.retain(|target| {
            !overview::target(target).ready
                || manifests.iter().any(|manifest| cell(manifest, target).needs_attention())
        });
    }
    let Some(width) = targets.iter().map(|target| name(*target, with_namespaces).len()).max() else {
        return String::new();
    };
    let heads = manifests.iter().enumerate().map(|(column, manifest)| {
        format!("{:width$}  {}{}\n", "", "│ ".repeat(column), name(*manifest, with_namespaces))
    });
    let rows = targets.iter().map(|target| {
        let cells: Vec<_> = manifests.iter().map(|manifest| cell(manifest, target).symbol()).collect();
        let node = overview::target(target);
        let cause = if node.ready { String::new() } else { format!("  {}", node.painted(&node.reason)) };
        format!("{:width$}  {}{cause}\n", name(*target, with_namespaces), cells.join(" "))
    });
    let [ready, waiting, failed, not_selected] =
        [Cell::Ready, Cell::Waiting, Cell::Failed, Cell::NotSelected].map(Cell::symbol);
    let legend =
        format!("\n{ready} ready   {waiting} waiting   {failed} failed   {not_selected} not selected\n");
    heads.chain(rows).chain([legend, notes]).collect()
}
