//! From a ManagedManifest and its sources to the objects that it wants.
//!
//! ```text
//! bytes ─text─▶ documents ─yaml─▶ JSON ─▶ List items ─substitute─▶ ─normalise─▶ Desired
//! ```
//!
//! Reading is all or nothing: a manifest that is only partly understood would prune the rest.
//! No error quotes a value, because any source may be a Secret.

mod normalise;
mod objects;
mod placeholder;
mod scalar;
pub mod source;
pub mod substitute;
pub mod text;
pub mod yaml;

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, value::RawValue};

pub use self::objects::{Objects, Template, require_same};
use self::source::SourceData;
use crate::{
    api::{
        Blocker, Reason,
        manifest::{ManagedManifestSpec, ObjectRef, Source, SourceKind, VariableSource},
    },
    object::{DigestKey, ObjectId},
};

/// The size limit of a manifest, after decompression and alias expansion.
pub const MAX_BYTES: usize = 32 << 20;
pub const MAX_DEPTH: usize = 100;
/// No API server takes a larger request.
const MAX_OBJECT_BYTES: usize = 3 << 20;

const TOO_LARGE: &str = "the manifest is larger than 32 MiB after decompression and alias expansion";
const TOO_DEEP: &str = "nested deeper than 100 levels";

/// The ConfigMaps and Secrets of a manifest that exist.
pub type Sources = BTreeMap<(SourceKind, String), SourceData>;

pub fn read(spec: &ManagedManifestSpec, sources: &Sources, key: &DigestKey) -> Result<Template, Blocker> {
    let mut template = Template::default();
    let mut reader =
        Reader::new(|object, place: &str, sensitive| template.add(object, spec, key, place, sensitive));
    for (index, inline) in spec.manifests.iter().flatten().enumerate() {
        reader.document(inline.0.get(), &format!("spec.manifests[{index}]"), false)?;
    }
    if let Some(yaml) = &spec.yaml {
        reader.text(yaml, "spec.yaml", false)?;
    }
    for source in &spec.manifests_from {
        reader.source(source, sources)?;
    }
    // Text that came out empty is far more often a failed template than a wish to delete everything.
    if reader.seen == 0 && spec.manifests.is_none() {
        let message = "spec.yaml holds no objects; to deliver nothing, set manifests: []";
        return Err(Blocker::new(Reason::WaitingForSource, message));
    }
    for (kind, name) in spec.variables_from.iter().filter_map(VariableSource::reference) {
        let state = sources
            .get(&(kind, name.clone()))
            .map_or(Some("not found"), |data| data.is_empty().then_some("is empty"));
        if let Some(state) = state {
            return Err(Blocker::new(Reason::WaitingForSource, format!("{kind} {name} {state}")));
        }
    }
    Ok(template)
}

/// Visits the objects of a text as they are written, each with its place.
pub fn for_each_object(
    text: &str,
    name: &str,
    mut visit: impl FnMut(Value, &str) -> Result<(), Blocker>,
) -> Result<(), Blocker> {
    Reader::new(|object, place: &str, _| visit(object, place)).text(text, name, false)
}

/// The objects of `waitFor`, each with its version.
pub fn awaited(spec: &ManagedManifestSpec) -> Result<Vec<(ObjectId, String)>, Blocker> {
    let parse = |(index, object): (usize, &ObjectRef)| {
        let namespace = object.namespace.as_deref().unwrap_or(spec.default_namespace());
        ObjectId::parse(&object.api_version, &object.kind, namespace, &object.name)
            .map_err(|error| invalid(&format!("spec.waitFor[{index}]"), error))
    };
    spec.wait_for.iter().enumerate().map(parse).collect()
}

struct Reader<F> {
    /// Gets each object, its place, and whether it comes from a Secret.
    visit: F,
    bytes_left: usize,
    /// Objects read so far, repeats included.
    seen: usize,
}

impl<F: FnMut(Value, &str, bool) -> Result<(), Blocker>> Reader<F> {
    fn new(visit: F) -> Self {
        Self { visit, bytes_left: MAX_BYTES, seen: 0 }
    }

    fn source(&mut self, source: &Source, sources: &Sources) -> Result<(), Blocker> {
        let Some((kind, reference)) = source.reference() else {
            return Err(Blocker::invalid("each of spec.manifestsFrom needs configMapRef or secretRef"));
        };
        let name = format!("{kind} {}", reference.name);
        let waiting = |state: &str| Blocker::new(Reason::WaitingForSource, format!("{name} {state}"));
        let data = sources.get(&(kind, reference.name.clone())).ok_or_else(|| waiting("not found"))?;
        let values =
            data.select(reference.key.as_deref(), source.sha256.as_deref()).map_err(|s| waiting(&s))?;

        let seen_before = self.seen;
        for (key, bytes) in values {
            let place = format!("{name}, key {key}");
            let text = text::decode(bytes, self.bytes_left).map_err(|error| invalid(&place, error))?;
            self.text(&text, &place, kind == SourceKind::Secret)?;
        }
        if self.seen == seen_before { Err(waiting("holds no objects")) } else { Ok(()) }
    }

    fn text(&mut self, text: &str, place: &str, sensitive: bool) -> Result<(), Blocker> {
        let limit = self.bytes_left;
        for (number, document) in (1..).zip(text::documents(text, limit)) {
            let at = |line| format!("{place}, document {number}, line {line}");
            let document = document.map_err(|error| invalid(&at(error.line), &error))?;
            self.document(&document.json, &at(document.line), sensitive)?;
        }
        // Comments and blank lines count too, or many sources of them would cost without bound.
        self.bytes_left = self.bytes_left.min(limit.saturating_sub(text.len()));
        Ok(())
    }

    /// One object, or a list of them.
    fn document(&mut self, json: &str, place: &str, sensitive: bool) -> Result<(), Blocker> {
        self.bytes_left = self.bytes_left.checked_sub(json.len()).ok_or_else(|| invalid(place, TOO_LARGE))?;
        let fields: HashMap<String, &RawValue> = serde_json::from_str(json)
            .map_err(|_| invalid(place, "expected an object with apiVersion, kind and metadata"))?;
        // kubectl takes anything with `items` for a list.
        let Some(items) = fields.get("items") else {
            return self.object(parse(json, place)?, place, sensitive);
        };
        let items: Option<Vec<&RawValue>> =
            serde_json::from_str(items.get()).map_err(|_| invalid(place, "items must be a list"))?;
        let text_of = |name| serde_json::from_str::<String>(fields.get(name)?.get()).ok();
        let item_kind = text_of("kind").and_then(|kind| Some(kind.strip_suffix("List")?.to_owned()));
        for (index, item) in items.into_iter().flatten().enumerate() {
            let place = format!("{place}, items[{index}]");
            let mut object = parse(item.get(), &place)?;
            // The items of a typed list, as an API server returns it, name no type of their own.
            if object.is_object() && object["kind"].is_null() && object["apiVersion"].is_null() {
                object["kind"] = item_kind.clone().into();
                object["apiVersion"] = text_of("apiVersion").into();
            }
            self.object(object, &place, sensitive)?;
        }
        Ok(())
    }

    fn object(&mut self, object: Value, place: &str, sensitive: bool) -> Result<(), Blocker> {
        self.seen += 1;
        (self.visit)(object, place, sensitive)
    }
}

fn parse(json: &str, place: &str) -> Result<Value, Blocker> {
    if json.len() > MAX_OBJECT_BYTES {
        return Err(invalid(place, "the object is larger than the 3 MiB that an API server accepts"));
    }
    // The text is well-formed by now. serde's messages for what is left quote no content.
    serde_json::from_str(json).map_err(|error| match error.to_string() {
        message if message.starts_with("recursion limit") => invalid(place, TOO_DEEP),
        message => invalid(place, message),
    })
}

fn invalid(place: &str, problem: impl std::fmt::Display) -> Blocker {
    Blocker::invalid(format!("{place}: {problem}"))
}

#[cfg(test)]
pub mod tests;
