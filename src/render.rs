//! From a ManagedManifest and its sources to the objects that it wants.
//!
//! ```text
//! bytes ─text─▶ documents ─yaml─▶ JSON ─▶ List items ─substitute─▶ ─patch─▶ ─normalise─▶ Desired
//! ```
//!
//! A chart and its values go to Helm instead, and `release.rs` takes the output through the last two steps.
//!
//! Reading is all or nothing: a manifest that is only partly understood would prune the rest.
//! No error quotes a value, because any source may be a Secret.

mod archive;
mod copy;
mod id_patterns;
pub mod normalise;
pub mod objects;
mod output;
mod patch;
mod placeholder;
pub mod revision;
mod strategic_merge;
pub mod substitute;

use std::collections::HashMap;

use serde_json::{Value, value::RawValue};

pub use self::{
    archive::Archive,
    objects::{MAX_OBJECTS, Objects, Template},
    output::{OutputQuery, Outputs},
    patch::Patches,
    revision::{MAX_SOURCE_BYTES, Revision, TargetContent, TargetFacts},
    substitute::{TargetValues, Variables},
};
use self::{copy::CopyTemplate, output::OutputTemplate};
use crate::{
    api::{
        Blocker, Key, ManagedManifestSpec, ObjectRef, Reason, Remote, Source, VariableSource,
        manifest::source::SourceKind,
    },
    helm::ChartTemplate,
    object::{DigestKey, ObjectId},
    source::{Artifact, Artifacts, SourceData, Sources, artifact::downloaded},
    text::{
        Location, LocationRoot, MAX_BYTES, MAX_OBJECT_BYTES, Position, Problem, TOO_DEEP, TOO_LARGE,
        documents,
    },
};

/// Where an object comes from, as far as that changes how it is treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    Plain,
    /// Nothing that might quote it may be shown.
    Secret,
    /// Somebody else wrote it, so what looks like a placeholder is only text.
    Fetched,
}

impl From<Problem> for Blocker {
    fn from(problem: Problem) -> Self {
        match problem.location {
            Some(location) if problem.is_prefixed => problem.cause.within(location),
            _ => problem.cause,
        }
    }
}

pub fn read(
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

fn filled_source<'a>(sources: &'a Sources, kind: SourceKind, name: &str) -> Result<&'a SourceData, Blocker> {
    let waiting = |state: &str| Blocker::new(Reason::WaitingForSource, format!("{kind} {name} {state}"));
    let data = sources.get(&(kind, name.to_owned())).ok_or_else(|| waiting("not found"))?;
    if data.is_empty() { Err(waiting("is empty")) } else { Ok(data) }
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
    visit: F,
    bytes_left: usize,
    /// Objects read so far, repeats included.
    pub seen: usize,
}

impl<F: FnMut(Value, &Location, Provenance) -> Result<(), Problem>> Reader<F> {
    pub fn new(visit: F) -> Self {
        Self { visit, bytes_left: MAX_BYTES, seen: 0 }
    }

    fn source(&mut self, source: &Source, sources: &Sources) -> Result<(), Problem> {
        let Some((kind, reference)) = source.reference() else {
            return Err(Blocker::invalid(
                "each of spec.manifestsFrom needs configMapRef, secretRef, url or oci",
            )
            .into());
        };
        let name = format!("{kind} {}", reference.name);
        let waiting = |state: &str| Blocker::new(Reason::WaitingForSource, format!("{name} {state}"));
        let data = sources.get(&(kind, reference.name.clone())).ok_or_else(|| waiting("not found"))?;
        let values =
            data.select(reference.key.as_deref(), source.sha256.as_deref()).map_err(|s| waiting(&s))?;

        let seen_before = self.seen;
        for (key, bytes) in values {
            let place = Location::from(LocationRoot::SourceKey {
                kind,
                name: reference.name.as_str().into(),
                key: key.into(),
            });
            let text =
                documents::decode(bytes, self.bytes_left).map_err(|error| Problem::invalid(&place, error))?;
            self.text(
                &text,
                &place,
                if kind == SourceKind::Secret { Provenance::Secret } else { Provenance::Plain },
            )?;
        }
        if self.seen == seen_before { Err(waiting("holds no objects").into()) } else { Ok(()) }
    }

    fn download(&mut self, source: &Source, remote: &Remote, artifact: &Artifact) -> Result<(), Problem> {
        let address = &remote.address;
        let failed = |cause: &str| Blocker::new(Reason::FetchFailed, cause).within(address);
        let files = match &source.oci {
            Some(oci) => {
                artifact.files(oci.path.as_deref().unwrap_or_default()).map_err(|cause| failed(&cause))?
            }
            None => [(String::new(), artifact.bytes.to_vec())].into(),
        };
        let seen_before = self.seen;
        for (path, bytes) in files {
            let name = if path.is_empty() { address.to_string() } else { format!("{address}, file {path}") };
            let place = LocationRoot::File(name.into()).into();
            let text = documents::decode(&bytes, self.bytes_left)
                .map_err(|error| Problem::invalid(&place, error))?;
            self.text(&text, &place, Provenance::Fetched)?;
        }
        if self.seen == seen_before { Err(failed("it holds no objects at this path").into()) } else { Ok(()) }
    }

    fn text(&mut self, text: &str, place: &Location, provenance: Provenance) -> Result<(), Problem> {
        let limit = self.bytes_left;
        for (number, document) in (1..).zip(documents::documents(text, limit)) {
            let at = |line| Location { position: Some(Position { document: number, line }), ..place.clone() };
            let document = document.map_err(|error| Problem::invalid(&at(error.line), &error))?;
            self.document(&document.json, &at(document.line), provenance)?;
        }
        // Comments and blank lines count too, or many sources of them would cost without bound.
        self.bytes_left = self.bytes_left.min(limit.saturating_sub(text.len()));
        Ok(())
    }

    /// One object, or a list of them.
    pub fn document(&mut self, json: &str, place: &Location, provenance: Provenance) -> Result<(), Problem> {
        self.bytes_left =
            self.bytes_left.checked_sub(json.len()).ok_or_else(|| Problem::invalid(place, TOO_LARGE))?;
        let fields: HashMap<String, &RawValue> = serde_json::from_str(json)
            .map_err(|_| Problem::invalid(place, "expected an object with apiVersion, kind and metadata"))?;
        // kubectl takes anything with `items` for a list.
        let Some(items) = fields.get("items") else {
            return self.object(parse(json, place)?, place, provenance);
        };
        let items: Option<Vec<&RawValue>> =
            serde_json::from_str(items.get()).map_err(|_| Problem::invalid(place, "items must be a list"))?;
        let text_of = |name| serde_json::from_str::<String>(fields.get(name)?.get()).ok();
        let item_kind = text_of("kind").and_then(|kind| Some(kind.strip_suffix("List")?.to_owned()));
        for (index, item) in items.into_iter().flatten().enumerate() {
            let place = Location { item: Some(index), ..place.clone() };
            let mut object = parse(item.get(), &place)?;
            // The items of a typed list, as an API server returns it, name no type of their own.
            if object.is_object() && object["kind"].is_null() && object["apiVersion"].is_null() {
                object["kind"] = item_kind.clone().into();
                object["apiVersion"] = text_of("apiVersion").into();
            }
            self.object(object, &place, provenance)?;
        }
        Ok(())
    }

    fn object(&mut self, object: Value, place: &Location, provenance: Provenance) -> Result<(), Problem> {
        self.seen += 1;
        (self.visit)(object, place, provenance)
    }
}

pub fn parse(json: &str, place: &Location) -> Result<Value, Problem> {
    if json.len() > MAX_OBJECT_BYTES {
        return Err(Problem::invalid(
            place,
            "the object is larger than the 3 MiB that an API server accepts",
        ));
    }
    // The text is well-formed by now. serde's messages for what is left quote no content.
    serde_json::from_str(json).map_err(|error| match error.to_string() {
        message if message.starts_with("recursion limit") => Problem::invalid(place, TOO_DEEP),
        message => Problem::invalid(place, message),
    })
}

#[cfg(test)]
pub mod tests;
