//! Checks a ManagedManifest with the operator's own steps, as far as the files allow.

use kube::ResourceExt;

use super::Files;
use crate::{
    api::{Blocker, ClusterTarget, ClusterTargetSpec, Key, ManagedManifest, ManagedManifestSpec, Reason},
    cli::{
        downloads::{Downloads, LocalSiblings},
        error::Error,
    },
    delivery::{Bundle, TargetContent, dependencies},
    health::CelChecks,
    helm::ReleaseContent,
    manifest::{self, Archive, TargetFacts},
    object::DigestKey,
    source::{Gathered, gather::gather},
    text::{Location, Problem},
};

impl Files<'_> {
    pub(super) async fn check_manifest(&self, mut manifest: ManagedManifest) -> Result<Vec<Problem>, Error> {
        let key = Key::of(&manifest);
        let siblings = &mut LocalSiblings { namespace: &key.namespace, files: self.all, cluster: None };
        let downloads =
            &mut Downloads { limits: self.args.fetch.then_some(self.renderer.limits), stored_chart: None };
        let gathered = gather(&manifest.spec, siblings, downloads).await?;
        let spec = &mut manifest.spec;
        let mut problems = leave_out_missing(spec, &gathered);
        let facts = TargetFacts {
            is_incomplete: !problems.is_empty() || !spec.copy.is_empty(),
            ..TargetFacts::default()
        };
        let find =
            |name: &str| self.manifests.iter().find(|manifest| Key::of(*manifest) == key.sibling(name));
        if let Err(cycle) = dependencies::check(&key.name, find) {
            problems.push(Problem::about(Location::field("spec.dependsOn"), cycle));
        }
        // A mistake in these must not hide one in the objects.
        problems.extend(CelChecks::compile(&std::mem::take(&mut spec.health_checks)).err());
        problems.extend(manifest::awaited(spec).err());
        let archive = Archive::new(&manifest, gathered.sources, gathered.artifacts);
        match Bundle::open(&key, archive, &DigestKey::new(b"")) {
            Ok(bundle) => {
                problems.extend(bundle.template.require_valid_placeholders().err());
                problems.extend(bundle.warnings());
                problems.extend(self.check_on_targets(&key, &bundle, &facts).await.err());
            }
            Err(mut problem) => {
                // The remaining sources are all among the files, so waiting would not help.
                problem.cause = Blocker::invalid(problem.cause.message);
                problems.push(problem);
            }
        }
        Ok(problems)
    }

    async fn check_on_targets(&self, key: &Key, bundle: &Bundle, facts: &TargetFacts) -> Result<(), Problem> {
        let is_selected = |target: &&ClusterTarget| {
            Key::of(*target).namespace == key.namespace
                && bundle.spec.selects(&target.name_any(), Some(target.labels()))
        };
        let name = bundle.spec.target_ref.as_ref().map_or("target", |reference| &reference.name);
        let default_target = ClusterTarget::new(name, ClusterTargetSpec::default());
        let mut targets: Vec<_> = self.targets.iter().filter(is_selected).collect();
        targets.extend(targets.is_empty().then_some(&default_target));
        // Targets with the same values need only one run of Helm.
        let mut last_values = None;
        for target in targets {
            let (name, values) = (target.name_any(), bundle.template.target_values(target));
            bundle.outputs_for(&name, &values)?;
            let TargetContent { objects, chart } = bundle.content_for(&name, &values, facts)?;
            let Some(inputs) = chart else { continue };
            if !self.renderer.is_available() {
                return Err(note("Helm was not found, so the chart is not rendered"));
            }
            if last_values.replace(inputs.digest.clone()).as_ref() != Some(&inputs.digest) {
                ReleaseContent::new(
                    &self.renderer.render(&inputs, None).await?.render,
                    bundle,
                    &objects,
                    &inputs,
                )?;
            }
        }
        Ok(())
    }
}

/// Takes what is not at hand out of the spec, and says so.
fn leave_out_missing(
    spec: &mut ManagedManifestSpec,
    Gathered { sources, artifacts, missing }: &Gathered,
) -> Vec<Problem> {
    let has = |kind, name: &String| sources.contains_key(&(kind, name.clone()));
    let absent = spec.sources().into_iter().filter(|(kind, name)| !has(*kind, name));
    let absent = absent
        .map(|(kind, name)| note(format!("{kind} {name} is not among the files, so it is not checked")));
    let mut problems: Vec<_> =
        absent.chain(missing.iter().map(|(_, blocker)| blocker.clone().into())).collect();
    if !problems.is_empty() {
        spec.manifests.get_or_insert_default();
    }
    spec.manifests_from.retain(|source| match source.remote() {
        Some(remote) => artifacts.contains_key(&remote),
        None => source.reference().is_some_and(|(kind, reference)| has(kind, &reference.name)),
    });
    spec.variables_from.retain(|source| source.reference().is_some_and(|(kind, name)| has(kind, name)));
    spec.copy.retain(|copy| copy.reference().is_some_and(|(kind, name)| has(kind, name)));
    let left_out = spec.helm.take_if(|helm| {
        helm.remote().is_some_and(|remote| !artifacts.contains_key(&remote))
            || helm.references().any(|(kind, reference)| !has(kind, &reference.name))
    });
    problems.extend(
        left_out.map(|_| note("the chart is not rendered, because it or its values are not available")),
    );
    problems
}

/// Something to tell that is not an error.
fn note(message: impl Into<String>) -> Problem {
    Blocker::new(Reason::WaitingForSource, message.into()).into()
}
