//! Checks a ManagedManifest with the operator's own steps, as far as the files allow.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;

use super::Files;
use crate::{
    api::{
        Blocker, ClusterTarget, ClusterTargetSpec, DataRef, Key, ManagedManifest, Part, Reason, Remote,
        manifest::source::{DecryptSpec, SourceKind},
    },
    cli::{
        downloads::{Downloads, LocalSiblings},
        error::Error,
        names::suggestion,
    },
    delivery::{Bundle, TargetContent, dependencies},
    health::CelChecks,
    helm::ReleaseContent,
    manifest::{self, Archive, Choice, TargetFacts},
    object::DigestKey,
    source::{Gathered, gather::gather},
    text::{Location, Problem},
};

impl Files<'_> {
    pub(super) async fn check_manifest(&self, mut manifest: ManagedManifest) -> Result<Vec<Problem>, Error> {
        let key = Key::of(&manifest);
        let mut problems = Vec::new();
        let find =
            |name: &str| self.manifests.iter().find(|manifest| Key::of(*manifest) == key.sibling(name));
        if let Err(cycle) = dependencies::check(&key.name, find) {
            problems.push(Problem::about(Location::field("spec.dependsOn"), cycle));
        }
        let unknown = manifest.local_dependencies().filter(|name| find(name).is_none());
        problems.extend(unknown.map(|name| {
            let hint = suggestion(name, self.manifests.iter().map(ResourceExt::name_any));
            let message = format!("ManagedManifest {name} is not among the files{hint}");
            Problem::at(
                &Location::field("spec.dependsOn"),
                Blocker::new(Reason::WaitingForDependency, message),
            )
        }));
        // A mistake in these must not hide one in the objects.
        problems.extend(CelChecks::compile(&std::mem::take(&mut manifest.spec.health_checks)).err());

        let (spec, targets) = (&manifest.spec, self.targets_by_choice(&manifest));
        let mut named = Choice::named(spec, targets.keys());
        // No repository has a folder for a stand-in.
        let is_real = |target: &ClusterTarget| {
            spec.target_ref.is_some() || self.targets.iter().any(|given| given.metadata == target.metadata)
        };
        let real = targets.iter().filter(|(_, targets)| targets.iter().any(is_real));
        named.parts = Choice::named(spec, real.map(|(choice, _)| choice)).parts;
        let siblings = &mut LocalSiblings { namespace: &key.namespace, files: self.all, cluster: None };
        let downloads = &mut Downloads { fetcher: self.fetcher.as_ref(), stored_chart: None };
        let Gathered { sources, artifacts, missing } = gather(&manifest, &named, siblings, downloads).await?;
        problems.extend(missing.into_iter().map(|(_, blocker)| blocker.into()));
        let archive = Archive::new(&manifest, sources, artifacts);
        problems.extend(archive.check_overrides().err());
        for (choice, targets) in &targets {
            let outcome = self.check_variant(&key, choice, &archive, targets, &mut problems).await;
            problems.extend(outcome.err());
        }
        let mut seen = BTreeSet::new();
        problems.retain(|problem| seen.insert(Blocker::from(problem.clone()).message));
        Ok(problems)
    }

    /// A stand-in takes the place of targets that are not among the files, so that every override is checked.
    fn targets_by_choice(&self, manifest: &ManagedManifest) -> BTreeMap<Choice, Vec<ClusterTarget>> {
        let spec = &manifest.spec;
        let is_selected = |target: &&ClusterTarget| {
            target.metadata.namespace == manifest.metadata.namespace
                && spec.selects(&target.name_any(), Some(target.labels()))
        };
        let selected: Vec<_> = self.targets.iter().filter(is_selected).collect();
        let name = spec.target_ref.as_ref().map_or("target", |reference| &reference.name);
        let stand_in = ClusterTarget::new(name, ClusterTargetSpec::default());
        let untried = (0..spec.overrides.len())
            .filter(|index| !selected.iter().any(|target| spec.overrides[*index].matches(target)));
        let untried = selected.is_empty().then(Vec::new).into_iter().chain(untried.map(|index| vec![index]));
        let stand_ins =
            untried.map(|overrides| (Choice::with_overrides(spec, &stand_in, overrides), &stand_in));
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (choice, target) in
            selected.iter().map(|target| (Choice::of(spec, target), *target)).chain(stand_ins)
        {
            all.entry(choice).or_default().push(target.clone());
        }
        all
    }

    /// The problems that do not end the check go into `problems`.
    async fn check_variant(
        &self,
        key: &Key,
        choice: &Choice,
        archive: &Archive,
        targets: &[ClusterTarget],
        problems: &mut Vec<Problem>,
    ) -> Result<(), Problem> {
        let mut variant = choice.apply(archive)?;
        let (notes, is_incomplete) = leave_out_missing(&mut variant);
        problems.extend(notes);
        let variant = choice.settle(variant)?;
        let facts = TargetFacts {
            is_incomplete: is_incomplete || !variant.spec.copy.is_empty(),
            ..TargetFacts::default()
        };
        problems.extend(manifest::awaited(&variant.spec).err());
        // The remaining sources are all among the files, so waiting would not help.
        let bundle = Bundle::open(key, variant, &DigestKey::new(b""))
            .map_err(|problem| Problem { cause: Blocker::invalid(problem.cause.message), ..problem })?;
        problems.extend(bundle.template.require_valid_placeholders().err());
        problems.extend(bundle.warnings());
        // Targets with the same values need only one run of Helm.
        let mut last_values = None;
        for target in targets {
            let (name, values) = (target.name_any(), bundle.template.target_values(target));
            bundle.outputs_for(&name, &values)?;
            let TargetContent { objects, chart, .. } = bundle.content_for(&name, &values, &facts)?;
            let Some(inputs) = chart else { continue };
            if !self.renderer.helm.is_available() {
                return Err(note("Helm was not found, so the chart is not rendered"));
            }
            if last_values.replace(inputs.digest.clone()).as_ref() != Some(&inputs.digest) {
                ReleaseContent::new(
                    &self.renderer.render(&inputs, None).await?.render,
                    &bundle,
                    &objects,
                    &inputs,
                )?;
            }
        }
        Ok(())
    }
}

/// Takes what is not at hand out of the spec, and says so. Also returns whether objects may be missing for that.
pub fn leave_out_missing(Archive { spec, sources, artifacts, .. }: &mut Archive) -> (Vec<Problem>, bool) {
    let has = |kind, name: &String| sources.contains_key(&(kind, name.clone()));
    let absent = spec.sources().into_iter().filter(|(kind, name)| !has(*kind, name));
    let absent = absent
        .map(|(kind, name)| note(format!("{kind} {name} is not among the files, so it is not checked")));
    let mut problems: Vec<_> = absent.collect();
    let is_read = |(remote, part): (Remote, Part)| {
        artifacts.get(&remote).is_some_and(|artifact| artifact.outcome(&part).is_some())
    };
    let unread = spec.parts().filter(|part| artifacts.contains_key(&part.0) && !is_read(part.clone()));
    problems.extend(unread.map(|(remote, _)| {
        note(format!(
            "the path in {} is not checked, because no ClusterTarget for it is among the files",
            remote.address
        ))
    }));
    let is_incomplete = !problems.is_empty() || spec.remotes().any(|remote| !artifacts.contains_key(&remote));
    if is_incomplete {
        spec.manifests.get_or_insert_default();
    }
    let has_keys = |decrypt: &DecryptSpec| has(SourceKind::Secret, &decrypt.secret_ref.name);
    spec.manifests_from.retain(|source| source.decrypt.as_ref().is_none_or(has_keys));
    spec.manifests_from.retain(|source| match source.remote() {
        Some(remote) => artifacts.contains_key(&remote) && source.part().is_none_or(is_read),
        None => source.reference().is_some_and(|(kind, reference)| has(kind, &reference.name)),
    });
    spec.variables_from.retain(|source| source.reference().is_some_and(|(kind, name)| has(kind, name)));
    spec.copy.retain(|copy| copy.reference().is_some_and(|(kind, name)| has(kind, name)));
    let left_out = spec.helm.take_if(|helm| {
        helm.remote().is_some_and(|remote| !artifacts.contains_key(&remote))
            || !helm.values_from.iter().filter_map(DataRef::values_part).chain(helm.chart_part()).all(is_read)
            || !helm.values_from.iter().filter_map(|source| source.decrypt.as_ref()).all(has_keys)
            || helm
                .chart_from
                .iter()
                .chain(&helm.values_from)
                .filter(|source| source.optional != Some(true))
                .filter_map(DataRef::reference)
                .any(|(kind, reference)| !has(kind, &reference.name))
    });
    problems.extend(
        left_out.map(|_| note("the chart is not rendered, because it or its values are not available")),
    );
    (problems, is_incomplete)
}

/// Something to tell that is not an error.
fn note(message: impl Into<String>) -> Problem {
    Blocker::new(Reason::WaitingForSource, message.into()).into()
}
