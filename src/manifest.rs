//! From a ManagedManifest and its sources to the objects that it wants on one target.
//!
//! ```text
//! sources ─read─▶ Template ─substitute─▶ ─patch─▶ ─normalise─▶ Objects
//! ```
//!
//! A [`Revision`] is a template with all that it was read from.

mod archive;
mod copy;
mod id_patterns;
pub mod normalise;
pub mod objects;
mod output;
mod patch;
mod placeholder;
pub mod read;
pub mod revision;
mod strategic_merge;
pub mod substitute;
mod template;

use std::collections::HashMap;

use serde_json::{Value, value::RawValue};

pub use self::{
    archive::Archive,
    objects::{MAX_OBJECTS, Objects},
    output::{OutputQuery, Outputs},
    patch::Patches,
    read::{Reader, awaited, for_each_object},
    revision::{MAX_SOURCE_BYTES, Revision, TargetContent, TargetFacts},
    substitute::{TargetValues, Variables},
    template::{Provenance, Template},
};
use crate::{
    api::{Blocker, Reason, Remote, Source, manifest::source::SourceKind},
    source::{Artifact, Sources},
    text::{Location, LocationRoot, MAX_BYTES, Position, Problem, TOO_LARGE, documents, reader::parse},
};

impl From<Problem> for Blocker {
    fn from(problem: Problem) -> Self {
        match problem.location {
            Some(location) if problem.is_prefixed => problem.cause.within(location),
            _ => problem.cause,
        }
    }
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

#[cfg(test)]
pub mod tests;
