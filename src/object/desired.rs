//! An object as a manifest wants it.

use std::{collections::BTreeSet, sync::Arc};

use compact_str::CompactString;
use serde_json::{Value, json};

use super::{
    annotations::MANAGED_LABEL,
    digest::Digest,
    id::{Gvk, ObjectId},
    live::{Origin, items},
    stage::Stage,
};

/// Shared by all of a manifest's Deliveries. Has no `Debug`, because it may be a Secret.
#[derive(Clone)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Desired {
    /// With the namespace that the object has if its kind turns out to be namespaced.
    pub id: ObjectId,
    pub version: CompactString,
    pub mode: Mode,
    /// The object without its namespace.
    pub content: Content,
    /// The length of the content as JSON.
    pub size: usize,
    /// Covers the content and the settings that decide what is sent.
    pub digest: Digest,
    /// Where it was read, as in `ConfigMap crds, key all.yaml, document 3, line 120`.
    pub place: String,
    /// A Secret, or read from one: nothing that might quote it may be shown.
    pub sensitive: bool,
    /// JSON Pointers to fields that are left to others after creation.
    pub ignored: Vec<String>,
    /// The names of the keys that a chart has left without a value. They are applied only until somebody else sets them.
    pub valueless_keys: BTreeSet<String>,
    /// A webhook configuration with `failurePolicy: Ignore`, which the webhook's own controller may change.
    pub fails_open: bool,
    /// Annotated `whenready.dev/deletion-policy: Orphan` or `helm.sh/resource-policy: keep`, or only patched.
    pub orphan: bool,
    /// False if it is only to be created, so that `TakeOver` leaves an existing one with its owners.
    pub may_be_taken_over: bool,
    /// Annotated `whenready.dev/recreate: "true"`.
    pub recreate: bool,
    /// A Job that its TTL removes when it has finished.
    pub expires: bool,
    /// For a webhook configuration or an APIService: the namespaces of its Services.
    pub backends: Vec<String>,
}

/// What a manifest wants of an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// It exists and has this content.
    #[default]
    Apply,
    /// It has these fields whenever somebody else makes it exist.
    Patch,
    /// It exists, with whatever content.
    CreateOnly,
    Absent,
}

impl Mode {
    pub fn from_annotation(value: &Value) -> Option<Self> {
        match value.as_str() {
            None => Some(Self::Apply),
            Some("Patch") => Some(Self::Patch),
            Some("CreateOnly") => Some(Self::CreateOnly),
            Some("Absent") => Some(Self::Absent),
            Some(_) => None,
        }
    }

    /// Whether the manifest creates the object if it is missing, and so keeps others from pruning it.
    pub fn creates(self) -> bool {
        matches!(self, Self::Apply | Self::CreateOnly)
    }
}

#[derive(Clone)]
pub enum Content {
    /// Compact JSON, which takes a tenth of the memory of a parsed tree.
    Text(Arc<str>),
    /// Makes the content again whenever it is needed, so that a fleet holds no copy for each target.
    Generated(Arc<dyn Fn() -> Value + Send + Sync>),
}

impl Desired {
    pub fn gvk(&self) -> Gvk {
        self.id.at_version(&self.version)
    }

    /// Tells apart two objects of one name in one revision. Unlike `digest`, it also covers how they are treated.
    pub fn variant(&self) -> Digest {
        let Self { digest, sensitive, orphan, mode, valueless_keys, .. } = self;
        Digest::of([format!("{digest} {sensitive} {orphan} {mode:?} {valueless_keys:?}")])
    }

    /// Whether what is sent depends on the live object.
    pub fn leaves_fields_to_others(&self) -> bool {
        !self.ignored.is_empty() || !self.valueless_keys.is_empty() || self.fails_open
    }

    pub fn content(&self) -> Value {
        match &self.content {
            // The text was written from a tree within the depth limit, so it parses.
            Content::Text(json) => serde_json::from_str(json).unwrap_or_default(),
            Content::Generated(generate) => generate(),
        }
    }

    /// What to apply. The namespace comes from the request's URL.
    pub fn body(&self, origin: Origin) -> Value {
        let mut body = self.content();
        body["metadata"]["labels"][MANAGED_LABEL] = json!(origin.as_str());
        if matches!(self.id.stage(), Stage::Definitions | Stage::Interceptors) {
            drop_empty_ca_bundles(&mut body);
        }
        body
    }
}

/// Manifests often have an empty `caBundle` for a controller to fill in. Owning it would start a fight.
fn drop_empty_ca_bundles(object: &mut Value) {
    let webhooks =
        (0..items(&object["webhooks"]).len()).map(|index| format!("/webhooks/{index}/clientConfig"));
    for path in webhooks.chain(["/spec", "/spec/conversion/webhook/clientConfig"].map(str::to_owned)) {
        // `Cg==` is a line break, which older scaffolding writes for the same purpose.
        if let Some(Value::Object(fields)) = object.pointer_mut(&path) {
            fields.retain(|name, value| {
                name != "caBundle" || !(value.is_null() || value == "" || value == "Cg==")
            });
        }
    }
}
