//! A row for each cluster and a column for each manifest. The rows that need attention come first.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::{
    page::{View, badge},
    query::Query,
};
use crate::{
    api::{ClusterTarget, Key, ManagedManifest, counted},
    cli::status::{
        matrix::Cell,
        node::Node,
        overview::{self, Fleet},
    },
};

/// The browser lays out all the cells that are shown again at every update.
const ROWS_PER_PAGE: usize = 100;

pub struct Matrix<'a> {
    columns: Vec<(&'a ManagedManifest, Node)>,
    rows: Vec<Row<'a>>,
}

struct Row<'a> {
    target: &'a ClusterTarget,
    node: Node,
    cells: Vec<Cell>,
}

impl Row<'_> {
    fn worst(&self) -> Cell {
        self.cells.iter().copied().fold(Cell::of_node(&self.node), Cell::max)
    }
}

impl<'a> Matrix<'a> {
    pub fn new(view: &View<'a>, fleet: &Fleet<'_>) -> Self {
        let row = |target: &&'a ClusterTarget| Row {
            target,
            node: overview::target(target),
            cells: view.manifests.iter().map(|manifest| Cell::of(fleet.state_on(manifest, target))).collect(),
        };
        let mut rows: Vec<_> = view.targets.iter().map(row).collect();
        rows.sort_by_cached_key(|row| Reverse(row.worst()));
        Self {
            columns: view
                .manifests
                .iter()
                .map(|manifest| (*manifest, overview::manifest(manifest)))
                .collect(),
            rows,
        }
    }

    pub fn summary(&self) -> Markup {
        let count =
            |wanted| self.rows.iter().flat_map(|row| &row.cells).filter(|cell| **cell == wanted).count();
        html! {
            span.muted { (counted(self.rows.len(), "cluster")) ", " (counted(self.columns.len(), "manifest")) }
            @for cell in [Cell::Ready, Cell::Waiting, Cell::Failed] {
                " " (badge(cell, &format!("{} {}", count(cell), cell.word())))
            }
        }
    }

    pub fn render(&self, view: &View<'_>) -> Markup {
        let query = view.query;
        let rows: Vec<_> =
            self.rows.iter().filter(|row| !query.only_not_ready || row.worst().needs_attention()).collect();
        let is_shown = |column: &usize| {
            !query.only_not_ready
                || !self.columns[*column].1.ready
                || rows.iter().any(|row| row.cells[*column].needs_attention())
        };
        let columns: Vec<_> = (0..self.columns.len()).filter(is_shown).collect();
        let pages = rows.len().div_ceil(ROWS_PER_PAGE);
        let page = query.page.min(pages.saturating_sub(1));
        let to_page = |page| Query { page, ..query.clone() }.link();
        html! {
            h2 { "Clusters and manifests" }
            @if rows.is_empty() && columns.is_empty() {
                p.muted { @if self.rows.is_empty() && self.columns.is_empty() { "No cluster or manifest matches." } @else { "Everything is ready." } }
            } @else {
                table {
                    thead { tr {
                        th scope="col" { "Cluster" }
                        @for column in &columns { (self.heading(view, *column)) }
                        th scope="col" { "Connection" }
                    } }
                    tbody { @for row in rows.iter().skip(page * ROWS_PER_PAGE).take(ROWS_PER_PAGE) { (self.row(view, row, &columns)) } }
                }
                p.muted { "Arrow keys move in the table, Enter opens the details, and Escape closes them." }
            }
            @if pages > 1 {
                nav aria-label="Pages" {
                    @if page > 0 { a #previous href=(to_page(page - 1)) { "Previous" } }
                    span { "Page " (page + 1) " of " (pages) }
                    @if page + 1 < pages { a #next href=(to_page(page + 1)) { "Next" } }
                }
            }
        }
    }

    fn heading(&self, view: &View<'_>, column: usize) -> Markup {
        let (manifest, node) = &self.columns[column];
        let (key, cell) = (Key::of(*manifest), Cell::of_node(node));
        html! {
            th.manifest scope="col" {
                a id={ "manifest " (key) } href=(view.query.link_to(Some(key.clone()), None)) title=(node.reason) {
                    span class=(cell.word()) role="img" aria-label=(cell.word()) { (cell.sign()) } " " (view.name(*manifest))
                }
            }
        }
    }

    fn row(&self, view: &View<'_>, row: &Row<'_>, columns: &[usize]) -> Markup {
        let (target, name, query) = (Key::of(row.target), view.name(row.target), view.query);
        html! {
            tr {
                th scope="row" { a id={ "target " (target) } href=(query.link_to(None, Some(target.clone()))) { (name) } }
                @for column in columns {
                    @let (manifest, cell) = (Key::of(self.columns[*column].0), row.cells[*column]);
                    @let is_open = query.manifest.as_ref() == Some(&manifest) && query.target.as_ref() == Some(&target);
                    td {
                        @if cell != Cell::NotSelected {
                            @let label = format!("{} on {name}: {}", manifest.name, cell.word());
                            a class={ "cell " (cell.word()) } id={ (manifest) " on " (target.name) } aria-label=(label) title=(label)
                                aria-current=[is_open.then_some("true")] href=(query.link_to(Some(manifest), Some(target.clone()))) {
                                (cell.sign())
                            }
                        }
                    }
                }
                td.connection {
                    @if row.node.ready { span.muted { (row.node.reason) } } @else { (badge(Cell::of_node(&row.node), &row.node.reason)) }
                }
            }
        }
    }
}
