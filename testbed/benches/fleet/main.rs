//! `make bench`: whenready, a bare client, kubectl and Argo CD, on the same work in the same run.

mod argo;
mod bulk;
mod chart;
mod floor;
mod git;
mod hub;
mod isolation;
mod latency;
mod rig;
mod rollout;
mod scale;
mod sharing;
mod standalone;
mod table;

use self::{rig::Rig, table::Table};

type Part = fn(&Rig, &mut Table);

fn main() {
    let only: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let parts: [(&str, Part); _] = [
        ("latency", latency::run),
        ("bulk", bulk::run),
        ("memory", scale::memory),
        ("scale", scale::run),
        ("large-fleet", scale::large_fleet),
        ("hub", hub::many_on_many),
        ("copies", sharing::copies),
        ("renders", sharing::renders),
        ("distant", sharing::large_list),
        ("anchors", sharing::anchors),
        ("half-open", sharing::half_open),
        ("crds", isolation::large_definitions),
        ("manifests", isolation::many_manifests),
        ("event", isolation::one_event),
        ("neighbours", isolation::bad_neighbours),
        ("chart", chart::one_target),
        ("chart-fleet", chart::many_targets),
        ("apply", standalone::objects),
        ("apply-chart", standalone::charts),
        ("apply-chart-applied", standalone::chart_until_applied),
        ("git", git::one_commit),
        ("git-large", git::large_repository),
        ("git-fleet", git::many_manifests),
        ("stages", rollout::between_stages),
        ("rollout", rollout::many_targets),
        ("overrides", rollout::overrides_and_windows),
        ("generated", latency::generated_target),
        ("generated-fleet", scale::generated_targets),
        ("failover", latency::failover),
        ("argocd", argo::run),
    ];
    let mut table = Table::default();
    for (name, part) in parts {
        if only.is_empty() || only[0].split(',').any(|part| part == name) {
            eprintln!("{name}…");
            part(&Rig::start(), &mut table);
        }
    }
    print!("{table}");
    if !*testbed::HAS_WATCH_CACHE {
        eprintln!("The API servers ran without their watch cache, because etcd is older than 3.5.13.");
    }
}
