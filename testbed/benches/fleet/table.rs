//! The results, as Markdown.

use std::{collections::BTreeMap, fmt, time::Duration};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Row {
    Secret,
    Definition,
    Drift,
    Bulk,
    DelayedBulk,
    Edit,
    Restart,
    Idle,
    Memory,
    UnrelatedSecrets,
    Fleet,
    FleetMemory,
    LargeFleet,
    TargetScaling,
    ObjectScaling,
    Definitions,
    ManyManifests,
    OneEvent,
    Hanging,
    Neighbours,
    Endless,
    Chart,
    ChartAtRest,
    ChartFleet,
    StandaloneBulk,
    StandaloneChart,
    StandaloneChartApplied,
    StandalonePlainChart,
    GitCommit,
    GitLarge,
    GitFleet,
    NextStage,
    RolloutAtRest,
    RolloutFleet,
    NextStageInFleet,
    Overrides,
    ClosedWindow,
    GeneratedTarget,
    GeneratedFleet,
    Hub,
    BesideHub,
    Page,
    Copies,
    BesideLookups,
    BesideBurners,
    LargeList,
    Anchors,
    HalfOpen,
    Killed,
    Stopped,
}

impl Row {
    fn work(self) -> &'static str {
        match self {
            Self::Secret => "Secret appears, to object on target",
            Self::Definition => "CRD established, to custom resource",
            Self::Drift => "Drift, to repaired",
            Self::Bulk => "1,000 objects on one target",
            Self::DelayedBulk => "The same with 50 ms of round-trip delay",
            Self::Edit => "One object edited among 1,000",
            Self::Restart => "Restart with nothing changed",
            Self::Idle => "Idle for 30 s",
            Self::Memory => "Memory with one target",
            Self::UnrelatedSecrets => "Added by 10,000 unrelated Secrets of 10 KB",
            Self::Fleet => "500 targets × 20 objects, all Ready",
            Self::FleetMemory => "Peak memory for those",
            Self::LargeFleet => "Peak memory for 5,000 targets × 20 objects",
            Self::TargetScaling => "CPU for 500 targets, against 50",
            Self::ObjectScaling => "CPU for 5,000 objects, against 500",
            Self::Hanging => "The first three rows, beside 100 hanging targets",
            Self::Definitions => "Peak memory for six large CRDs on 400 targets; the same with a variable",
            Self::ManyManifests => {
                "2,000 manifests on a target that loses its label: peak memory; CPU against 200"
            }
            Self::Endless => {
                "Peak memory beside those, with a list, a watch event and an apply response that never end"
            }
            Self::OneEvent => "CPU for one object's event among 5,000, against 50",
            Self::Neighbours => "Delivery, repair and teardown beside all bad neighbours, against alone",
            Self::Chart => "A chart of cert-manager's size, from credentials to applied",
            Self::ChartAtRest => "A drift repair and a restart with that chart",
            Self::ChartFleet => "That chart on 200 targets; the same with a generated password",
            Self::StandaloneBulk => "`whenready apply` of 1,000 objects",
            Self::StandaloneChart => "`whenready apply` of that chart, until the command ends",
            Self::StandaloneChartApplied => "The same, until all objects are applied",
            Self::StandalonePlainChart => {
                "`whenready apply` of that chart without its CRDs, until the command ends"
            }
            Self::GitCommit => "A commit noticed, to its 100 objects on a target",
            Self::GitLarge => "One small folder of a 200 MB repository",
            Self::GitFleet => "50 manifests from one repository, on 200 targets",
            Self::NextStage => "Last target of a stage Ready, to the first apply of the next",
            Self::RolloutAtRest => "Soaking for 15 s; waiting for approval for 15 s",
            Self::RolloutFleet => "An edit of 20 objects on 500 targets in three stages, against no rollout",
            Self::NextStageInFleet => "From one of those stages to the next",
            Self::Overrides => "An edit of 20 objects on 500 targets with ten overrides, against none",
            Self::ClosedWindow => "Closing those targets; an edit while they are closed; the next 15 s",
            Self::GeneratedTarget => "Labelled Secret to object, against a ClusterTarget that is there",
            Self::GeneratedFleet => "500 generated targets × 20 objects, against 500 written ones",
            Self::Hub => "30 manifests × 300 targets × 5 objects",
            Self::BesideHub => "Meanwhile, a small manifest until Ready; a new manifest's first status",
            Self::Page => "`whenready ui` with 500 targets and 30 manifests: the first view; a click",
            Self::Copies => "Peak memory for 200 KB copied to 100 namespaces on 30 targets",
            Self::BesideLookups => "A chart beside eight with lookups 300 ms away, against alone",
            Self::BesideBurners => "A chart beside two that use up their CPU time, against alone",
            Self::LargeList => "A list of 4.5 MB from a target 200 ms away",
            Self::Anchors => "A 56 MiB repository index full of anchors",
            Self::HalfOpen => "Management connections half-open, to work resumed",
            Self::Killed => "Leader killed, to work resumed",
            Self::Stopped => "Leader sent SIGTERM, to work resumed",
        }
    }
}

#[derive(Clone, Copy)]
pub enum Who {
    Whenready,
    Floor,
    /// kubectl, or Helm for a chart.
    Kubectl,
    ArgoCd,
}

#[derive(Default)]
pub struct Table(BTreeMap<Row, [String; 4]>);

impl Table {
    pub fn set(&mut self, row: Row, who: Who, result: String) {
        eprintln!(
            "  {}: {result} ({})",
            row.work(),
            ["whenready", "floor", "kubectl or Helm", "Argo CD"][who as usize]
        );
        self.0.entry(row).or_default()[who as usize] = result;
    }

    pub fn time(&mut self, row: Row, who: Who, took: Duration) {
        self.set(row, who, show(took));
    }
}

pub fn show(took: Duration) -> String {
    if took.as_secs() == 0 {
        format!("{:.1} ms", took.as_secs_f64() * 1000.0)
    } else {
        format!("{:.2} s", took.as_secs_f64())
    }
}

pub fn ratio(large: Duration, small: Duration) -> String {
    format!("{:.2}× ({} and {})", large.div_duration_f64(small), show(large), show(small))
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n| Work | whenready | Floor | kubectl or Helm | Argo CD |\n|---|---|---|---|---|")?;
        self.0.iter().try_for_each(|(row, cells)| writeln!(f, "| {} | {} |", row.work(), cells.join(" | ")))
    }
}
