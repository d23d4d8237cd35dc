//! Checks a ManagedManifest, as far as the files allow.

use kube::ResourceExt;

use super::Files;
use crate::{
    api::{
        Blocker, ClusterTarget, ClusterTargetSpec, Key, ManagedManifest, ManagedManifestSpec, Reason,
        manifest::source::SourceKind,
    },
    cli::{downloads::download_all, files},
    delivery::dependencies,
    health::CelChecks,
    helm::ReleaseContent,
    manifest,
    manifest::{Archive, Revision, Template, Variables, read},
    object::DigestKey,
    source::{Artifacts, Sources},
    task::Limits,
    text::{Location, Problem},
};

/// What is at hand of a manifest's content.
struct Content {
    key: Key,
    /// Without the sources that are not.
    spec: ManagedManifestSpec,
    sources: Sources,
    artifacts: Artifacts,
    /// Nothing had to be left out.
    is_whole: bool,
}

impl Files<'_> {
    pub(super) async fn check_manifest(&self, manifest: ManagedManifest) -> Vec<Problem> {
        let mut problems = Vec::new();

        let content = self.gather(manifest, &mut problems).await;

        let Content { key, spec, .. } = &content;
        let depends_on = |name: &str| {
            let manifest = self.manifests.iter().find(|manifest| Key::of(*manifest) == key.sibling(name));
            manifest
                .iter()
                .flat_map(|manifest| &manifest.spec.depends_on)
                .map(|next| next.name.clone())
                .collect()
        };
        if let Err(cycle) = dependencies::check(&key.name, depends_on) {
            problems.push(Problem::about(Location::field("spec.dependsOn"), cycle));
        }
        problems.extend(CelChecks::compile(&spec.health_checks).err());
        problems.extend(manifest::awaited(spec).err());
        let template = match content.read() {
            Ok(template) => template,
            Err(mut problem) => {
                // The remaining sources are all among the files, so waiting would not help.
                problem.cause = Blocker::invalid(problem.cause.message);
                problems.push(problem);
                return problems;
            }
        };
        problems.extend(template.require_valid_placeholders().err());
        problems.extend(template.warnings());
        let is_selected = |target: &&ClusterTarget| {
            Key::of(*target).namespace == key.namespace
                && spec.selects(&target.name_any(), Some(target.labels()))
        };
        let default_target = ClusterTarget::new(
            spec.target_ref.as_ref().map_or("target", |reference| &reference.name),
            ClusterTargetSpec::default(),
        );
        let mut targets: Vec<_> = self.targets.iter().filter(is_selected).collect();
        targets.extend(targets.is_empty().then_some(&default_target));
        let mut last_values = None;
        for target in targets {
            if let Err(problem) = self.check_for_target(&content, &template, target, &mut last_values).await {
                problems.push(problem);
                break;
            }
        }
        problems
    }

    async fn gather(&self, manifest: ManagedManifest, problems: &mut Vec<Problem>) -> Content {
        let (key, mut spec) = (Key::of(&manifest), manifest.spec);
        let unchecked = |what: String| note(format!("{what}, so it is not checked"));
        let among_files = |(kind, name): (SourceKind, &String)| {
            Some(((kind, name.clone()), files::source(self.all, kind, &key.sibling(name), "")?))
        };
        let sources: Sources = spec.sources().into_iter().filter_map(among_files).collect();
        let has = |kind, name: &String| sources.contains_key(&(kind, name.clone()));
        let missing = spec.sources().into_iter().filter(|(kind, name)| !has(*kind, name));
        problems
            .extend(missing.map(|(kind, name)| unchecked(format!("{kind} {name} is not among the files"))));
        let mut artifacts = Artifacts::new();
        if self.args.fetch {
            let secrets = spec.credentials().into_iter().filter_map(among_files).collect();
            match download_all(&spec, &secrets, None).await {
                Ok(downloaded) => artifacts = downloaded,
                Err(blocker) => problems.push(blocker.into()),
            }
        } else {
            problems.extend(
                spec.remotes()
                    .map(|remote| unchecked(format!("{} is only downloaded with --fetch", remote.address))),
            );
        }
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
        Content { key, spec, sources, artifacts, is_whole: problems.is_empty() }
    }

    /// `last_values` spares targets with the same values another run of Helm.
    async fn check_for_target(
        &self,
        content: &Content,
        template: &Template,
        target: &ClusterTarget,
        last_values: &mut Option<String>,
    ) -> Result<(), Problem> {
        let Content { key, spec, sources, artifacts, is_whole } = content;
        let (name, values, digest_key) =
            (target.name_any(), template.target_values(target), &DigestKey::new(b""));
        let variables = Variables::of(spec, sources, &name, &values, &[]);
        template.outputs.as_ref().map(|outputs| outputs.fill(&variables, spec)).transpose()?;
        let mut patches = template.patches_for(&variables)?;
        let others = template.fill(&variables, &mut patches, spec, digest_key, |_, _| {})?;
        if !is_whole || !spec.copy.is_empty() {
            patches.assume_matches();
        }
        let Some(chart) = &template.chart else { return patches.require_matches() };
        let inputs = chart.fill(&variables, patches)?;
        let renderer = self.args.helm.renderer(Limits::without_grace());
        if !renderer.is_available() {
            return Err(note("Helm was not found, so the chart is not rendered"));
        }
        if last_values.replace(inputs.digest.clone()).as_ref() != Some(&inputs.digest) {
            let render = renderer.render(&inputs, None).await?.render;
            let archive = Archive::new(spec.clone(), sources.clone(), artifacts.clone());
            // A mistake that this would find has been reported already.
            let Ok(revision) = Revision::open(key, archive, digest_key) else {
                return Ok(());
            };
            ReleaseContent::new(&render, &revision, &others, &inputs)?;
        }
        Ok(())
    }
}

impl Content {
    fn read(&self) -> Result<Template, Problem> {
        read::template(&self.key, &self.spec, &self.sources, &self.artifacts, &DigestKey::new(b""))
    }
}

/// Something to tell that is not an error.
fn note(message: impl Into<String>) -> Problem {
    Blocker::new(Reason::WaitingForSource, message.into()).into()
}
