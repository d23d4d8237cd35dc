//! Reads a manifest's objects from all of its sources.
//!
//! Reading is all or nothing: a manifest that is only partly understood would prune the rest.

use serde_json::Value;

use super::{
    copy::CopyTemplate,
    output::OutputTemplate,
    patch::Patches,
    template::{Provenance, Template},
};
use crate::{
    api::{Blocker, Key, ManagedManifestSpec, ObjectRef, Reason, VariableSource},
    helm::ChartTemplate,
    object::{DigestKey, ObjectId},
    source::{Artifacts, Sources, artifact::downloaded, data::filled_source},
    text::{Location, LocationRoot, Problem},
};

pub fn template(
    manifest: &Key,
    spec: &ManagedManifestSpec,
    sources: &Sources,
    artifacts: &Artifacts,
    key: &DigestKey,
) -> Result<Template, Problem> {
    let mut template = Template::with_patches(Patches::read(spec)?);
    let mut reader = Reader::new(|object, place: &Location, provenance| {
        template.add(object, spec, key, place, provenance)
    });
    for (index, inline) in spec.manifests.iter().flatten().enumerate() {
        reader.document(
            inline.0.get(),
            &Location::field(format!("spec.manifests[{index}]")),
            Provenance::Plain,
        )?;
    }
    if let Some(yaml) = &spec.yaml {
        reader.text(yaml, &Location::field("spec.yaml"), Provenance::Plain)?;
    }
    for source in &spec.manifests_from {
        match source.remote() {
            Some(remote) => reader.download(source, &remote, downloaded(artifacts, &remote)?)?,
            None => reader.source(source, sources)?,
        }
    }
    // Text that came out empty is far more often a failed template than a wish to delete everything.
    if reader.seen == 0
        && spec.manifests.is_none()
        && (spec.yaml.is_some() || (spec.helm.is_none() && spec.copy.is_empty()))
    {
        let message = "spec.yaml holds no objects; to deliver nothing, set manifests: []";
        return Err(Problem::about(Location::field("spec"), Blocker::new(Reason::WaitingForSource, message)));
    }
    for (kind, name) in spec.variables_from.iter().filter_map(VariableSource::reference) {
        filled_source(sources, kind, name)?;
    }
    for index in 0..spec.copy.len() {
        template.add_copy(CopyTemplate::read(manifest, spec, index, sources)?);
    }
    if let Some(outputs) = &spec.outputs {
        template.set_outputs(OutputTemplate::read(outputs)?);
    }
    if let Some(helm) = &spec.helm {
        template.set_chart(ChartTemplate::read(manifest, spec, helm, sources, artifacts)?);
    }
    Ok(template)
}

/// Visits the objects of a file as they are written, each with its location.
pub fn for_each_object(
    text: &str,
    name: &str,
    mut visit: impl FnMut(Value, &Location) -> Result<(), Problem>,
) -> Result<(), Problem> {
    let file = LocationRoot::File(name.into()).into();
    Reader::new(|object, place: &Location, _| visit(object, place)).text(text, &file, Provenance::Plain)
}

/// The objects of `waitFor`, each with its version.
pub fn awaited(spec: &ManagedManifestSpec) -> Result<Vec<(ObjectId, String)>, Problem> {
    let parse = |(index, object): (usize, &ObjectRef)| {
        let namespace = object.namespace.as_deref().unwrap_or(spec.default_namespace());
        ObjectId::parse(&object.api_version, &object.kind, namespace, &object.name)
            .map_err(|error| Problem::invalid(&Location::field(format!("spec.waitFor[{index}]")), error))
    };
    spec.wait_for.iter().enumerate().map(parse).collect()
}

pub struct Reader<F> {
    /// Gets each object, its location, and where it comes from.
    pub visit: F,
    pub bytes_left: usize,
    /// Objects read so far, repeats included.
    pub seen: usize,
}
