//! Health checks for single kinds that the conventions would misjudge.
//!
//! Each file in `rules/` is a `healthChecks` list, written from one project's API source. Its examples are in
//! `tests/operator/fixtures/health`.

use std::sync::{LazyLock, OnceLock};

use serde::Deserialize;

use super::{
    cel::CelCheck,
    status::{Detail, Health, NOT_SEEN, Report, Rule, Verdict},
};
use crate::{api::HealthCheck, object::Live};

macro_rules! files {
    ($($project:literal)*) => { &[$(($project, include_str!(concat!("rules/", $project, ".yaml")))),*] };
}

const FILES: &[(&str, &str)] = files![
    "argo-cd" "argo-rollouts" "cert-manager" "cilium" "cloudnative-pg" "contour" "crossplane" "elastic"
    "flux" "gateway-api" "grafana-operator" "istio" "keda" "kubevirt" "kyverno" "metallb" "minio" "olm"
    "prometheus-operator" "rabbitmq" "rook" "sealed-secrets" "velero" "volume-snapshots" "zalando-postgres"
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    health_checks: Vec<HealthCheck>,
    /// The kinds whose `status.observedGeneration` may lag on an object that works.
    #[serde(default)]
    ignore_observed_generation: Vec<String>,
}

pub(super) struct ProjectRule {
    project: &'static str,
    source: HealthCheck,
    pub ignores_generation: bool,
    compiled: OnceLock<Option<CelCheck>>,
}

static RULES: LazyLock<Vec<ProjectRule>> = LazyLock::new(|| {
    let mut rules = Vec::new();
    for (project, text) in FILES {
        let Ok(file) = serde_saphyr::from_str::<File>(text) else { continue };
        rules.extend(file.health_checks.into_iter().map(|source| {
            let ignores_generation = file.ignore_observed_generation.contains(&source.kind);
            ProjectRule { project, source, ignores_generation, compiled: OnceLock::new() }
        }));
    }
    rules
});

pub(super) fn find(group: &str, kind: &str) -> Option<&'static ProjectRule> {
    RULES.iter().find(|rule| rule.source.kind == kind && rule.source.group.as_deref() == Some(group))
}

impl ProjectRule {
    /// An expression only says yes or no, so the cause of a no comes from what the conventions have found.
    pub fn assess(&self, live: &Live, by_conventions: Health) -> Verdict {
        let health = match (self.check().map(|check| check.assess(live)), by_conventions) {
            (Some(Health::Healthy), _) => Health::Healthy,
            (Some(Health::Failed(_)), Health::Failed(cause) | Health::Progressing(cause)) => {
                Health::Failed(cause)
            }
            (Some(Health::Failed(_)), _) => Health::Failed(Detail::new("its status reports a failure")),
            (_, Health::Failed(cause)) if self.source.failed.is_some() => Health::Progressing(cause),
            (_, found @ (Health::Failed(_) | Health::Progressing(_))) => found,
            (_, Health::Undecided(Report::Missing { .. })) => {
                let reads_ready = self.source.ready.contains("type == 'Ready'");
                Health::Progressing(Detail::new(if reads_ready {
                    "no Ready condition yet"
                } else {
                    NOT_SEEN
                }))
            }
            _ => Health::Progressing(Detail::new("its status does not say that it is ready")),
        };
        health.by(Rule::Project(self.project))
    }

    fn check(&self) -> Option<&CelCheck> {
        self.compiled.get_or_init(|| CelCheck::compile(&self.source).ok()).as_ref()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_file_is_listed_and_every_rule_compiles() {
        let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/health/rules")).unwrap();
        let stems =
            folder.map(|entry| entry.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned());
        let with_rules: BTreeSet<_> = RULES.iter().map(|rule| rule.project.to_owned()).collect();
        assert_eq!(stems.collect::<BTreeSet<_>>(), with_rules);
        for rule in RULES.iter() {
            let HealthCheck { group, kind, .. } = &rule.source;
            assert_eq!(CelCheck::compile(&rule.source).err(), None, "{kind}");
            assert!(
                std::ptr::eq(find(group.as_deref().unwrap(), kind).unwrap(), rule),
                "{kind} has two rules"
            );
        }
    }
}
