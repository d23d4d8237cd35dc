//! One manifest's objects for its targets, as YAML. What cannot be known without a credential is left out, and named.

use std::{collections::HashSet, sync::Arc};

use kube::{Client, ResourceExt};
use serde_json::json;

use crate::{
    api::{Blocker, ClusterTarget, Key, ManagedManifest, Reason, manifest::source::SourceKind, printable},
    cli::{
        diff::text::masked,
        downloads::{Downloads, LocalSiblings},
        error::Error,
        files::Found,
        output::yaml,
        validate::manifest::leave_out_missing,
    },
    delivery::{Bundle, TargetContent},
    helm::{ReleaseContent, Renderer},
    manifest::{Archive, Choice, TargetFacts},
    object::{Desired, Digest, DigestKey, Mode},
    source::{Fetcher, Gathered, Siblings, SourceData, gather::gather},
};

/// The value of a variable that may come from a source that is not at hand.
const UNKNOWN: &str = "***";

pub struct Renders<'a> {
    pub files: &'a [Found],
    pub cluster: Option<&'a Client>,
    pub fetcher: Fetcher,
    pub renderer: Renderer,
}

/// A source that the user may not read counts as missing, and is noted.
struct Readable<'a>(LocalSiblings<'a>, Vec<(SourceKind, String)>);

impl Siblings for Readable<'_> {
    type Error = Error;

    async fn read(&mut self, kind: SourceKind, name: &str) -> Result<Option<SourceData>, Error> {
        match self.0.read(kind, name).await {
            Err(Error::Controller(error)) if error.is_refusal() => {
                self.1.push((kind, name.to_owned()));
                Ok(None)
            }
            result => result,
        }
    }
}

impl Renders<'_> {
    /// One text for each target.
    pub async fn of(
        &self,
        manifest: &ManagedManifest,
        targets: &[ClusterTarget],
    ) -> Result<Vec<String>, Error> {
        if targets.is_empty() {
            return Ok(Vec::new());
        }
        let (key, spec) = (Key::of(manifest), &manifest.spec);
        let named = Choice::named(spec, &Choice::all(spec, targets, |_| false));
        let siblings = &mut Readable(
            LocalSiblings { namespace: &key.namespace, files: self.files, cluster: self.cluster },
            Vec::new(),
        );
        let downloads = &mut Downloads { fetcher: Some(&self.fetcher), stored_chart: None };
        let Gathered { sources, artifacts, missing } = gather(manifest, &named, siblings, downloads).await?;
        // Any other source that is missing gets its warning with each target.
        let hidden =
            siblings.1.iter().filter(|(kind, name)| spec.optional_sources().any(|it| it == (*kind, name)));
        let mut unread: Vec<_> =
            hidden.map(|(kind, name)| format!("{kind} {name} may exist, but cannot be read")).collect();
        for (remote, blocker) in missing {
            if blocker.reason != Reason::WaitingForSource {
                return Err(blocker.within(format!("manifest {}", key.name)).into());
            }
            unread.push(format!("{} is left out: {}", remote.address, blocker.message));
        }
        let (archive, mut texts, mut told) =
            (Archive::new(manifest, sources, artifacts), Vec::new(), HashSet::new());
        for target in targets {
            let mut gaps = unread.clone();
            let objects = self.on(&key, &archive, target, &mut gaps).await;
            for gap in gaps.iter().filter(|gap| told.insert((*gap).clone())) {
                eprintln!("warning: manifest {}: {}", key.name, printable(gap));
            }
            let subject = format!("manifest {}, target {}", key.name, target.name_any());
            let comments = gaps.iter().map(|gap| format!("# warning: {}\n", printable(gap)));
            texts.push(comments.chain([objects.map_err(|blocker| blocker.within(subject))?]).collect());
        }
        Ok(texts)
    }

    async fn on(
        &self,
        key: &Key,
        archive: &Archive,
        target: &ClusterTarget,
        gaps: &mut Vec<String>,
    ) -> Result<String, Blocker> {
        let (bundle, is_incomplete) = open(key, archive, target, gaps)?;
        let (name, values) = (target.name_any(), bundle.template.target_values(target));
        let facts = TargetFacts { is_incomplete, ..TargetFacts::default() };
        let TargetContent { objects, chart, .. } = bundle.content_for(&name, &values, &facts)?;
        let Some(inputs) = chart else { return Ok(documents(objects.as_slice(), &HashSet::new())) };
        let render = self.renderer.render(&inputs, None).await?.render;
        let release = ReleaseContent::new(&render, &bundle, &objects, &inputs)?;
        let mut all = release.objects.as_slice().to_vec();
        all.extend(release.hooks.iter().map(|hook| hook.object.clone()));
        Ok(documents(&all, &render.public_lines(&inputs)))
    }
}

/// Also returns whether objects may be missing.
fn open(
    key: &Key,
    archive: &Archive,
    target: &ClusterTarget,
    gaps: &mut Vec<String>,
) -> Result<(Bundle, bool), Blocker> {
    let choice = Choice::of(&archive.spec, target);
    let mut variant = choice.apply(archive)?;
    let Archive { spec, sources, .. } = &mut variant;
    let lacks = |(kind, name): (SourceKind, &String)| !sources.contains_key(&(kind, name.clone()));
    let lacks_variables = spec
        .variables_from
        .iter()
        .any(|source| source.reference().is_none_or(|it| lacks(it) && source.optional != Some(true)));
    let optional: Vec<_> = spec.optional_sources().collect();
    let missing = spec.sources().into_iter().filter(|source| lacks(*source) && !optional.contains(source));
    gaps.extend(missing.map(|(kind, name)| {
        format!("{kind} {name} cannot be read, so what comes from it is left out or shown as {UNKNOWN}")
    }));
    gaps.extend(
        spec.target_config_maps().map(|map| {
            format!("the variables of ConfigMap {} on the target are shown as {UNKNOWN}", map.name)
        }),
    );
    let selects_namespaces = spec.copy.iter().any(|copy| copy.namespace_selector.is_some());
    gaps.extend(
        selects_namespaces
            .then(|| "copies for the namespaces that only the target has are left out".to_owned()),
    );
    // A chart is worth seeing without its secret values.
    if let Some(helm) = &mut spec.helm {
        helm.values_from.retain(|source| {
            let keys = source.decrypt.as_ref().map(|decrypt| (SourceKind::Secret, &decrypt.secret_ref.name));
            !source.reference().map(|(kind, it)| (kind, &it.name)).into_iter().chain(keys).any(lacks)
        });
    }
    let (_, is_incomplete) = leave_out_missing(&mut variant);
    let (mut variant, digest_key) = (choice.settle(variant)?, &DigestKey::new(b""));
    if lacks_variables {
        for name in Bundle::open(key, variant.clone(), digest_key)?.template.variable_names() {
            variant.spec.variables.entry(name.to_owned()).or_insert_with(|| UNKNOWN.to_owned());
        }
    }
    let bundle = Bundle::open(key, variant, digest_key)?;
    bundle.template.require_valid_placeholders()?;
    if !is_incomplete {
        bundle.template.require_patches_match()?;
    }
    Ok((bundle, is_incomplete || selects_namespaces))
}

/// In the order in which they are applied, and by name, so that two renders differ only where their objects do.
fn documents(objects: &[Arc<Desired>], public: &HashSet<Digest>) -> String {
    let definitions: Vec<_> = objects
        .iter()
        .filter(|object| object.id.kind == "CustomResourceDefinition")
        .map(|object| object.content()["spec"].take())
        .collect();
    let mut sorted: Vec<_> = objects.iter().collect();
    sorted.sort_by_key(|object| (object.id.stage(), &object.id));
    let document = |object: &Arc<Desired>| {
        let (id, mut content) = (&object.id, object.content());
        let definition =
            definitions.iter().find(|spec| spec["group"] == *id.group && spec["names"]["kind"] == *id.kind);
        let is_namespaced =
            definition.map_or(!id.seems_cluster_scoped(), |spec| spec["scope"] == "Namespaced");
        if is_namespaced {
            content["metadata"]["namespace"] = json!(id.namespace);
        }
        match object.mode {
            Mode::Absent => {
                format!("# {} is deleted if it exists\n", printable(&id.scoped(is_namespaced).to_string()))
            }
            _ => format!("---\n{}", yaml(&if object.sensitive { masked(&content, public) } else { content })),
        }
    };
    sorted.into_iter().map(document).collect()
}
