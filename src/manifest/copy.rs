//! `spec.copy`: Secrets and ConfigMaps of the management cluster, as objects in chosen namespaces of a target.

use std::{collections::BTreeSet, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{
    normalise,
    objects::{MAX_OBJECTS, Objects},
    patch::Patches,
    substitute::TargetFacts,
};
use crate::{
    api::{Key, ManagedManifestSpec, Selector, manifest::source::SourceKind},
    object::{Content, Desired, ObjectId, RECREATE_ANNOTATION},
    source::{SourceData, Sources, filled_source},
    text::{Location, MAX_BYTES, Problem, TOO_LARGE},
};

pub struct CopyTemplate {
    kind: SourceKind,
    name: String,
    data: SourceData,
    namespaces: Vec<String>,
    /// With its query.
    selector: Option<(Selector, String)>,
    /// The source's namespace, if the copies have its name. In the management cluster, a copy there would be the source.
    own_namespace: Option<String>,
    place: Location,
}

impl CopyTemplate {
    pub(super) fn read(
        manifest: &Key,
        spec: &ManagedManifestSpec,
        index: usize,
        sources: &Sources,
    ) -> Result<Self, Problem> {
        let (copy, path) = (&spec.copy[index], format!("spec.copy[{index}]"));
        let place = Location::field(path.as_str());
        let (kind, source) =
            copy.reference().ok_or_else(|| Problem::invalid(&place, "set configMapRef or secretRef"))?;
        let with_query = |selector: &Selector| {
            let query = selector.to_query().map(|query| (selector.clone(), query));
            query.map_err(|cause| {
                Problem::invalid(&Location::field(format!("{path}.namespaceSelector")), cause)
            })
        };
        let selector = copy.namespace_selector.as_ref().map(with_query).transpose()?;
        let data = filled_source(sources, kind, source)?.clone();
        if data.secret_type.as_deref() == Some("kubernetes.io/service-account-token") {
            return Err(Problem::invalid(
                &place,
                "a ServiceAccount's token belongs to its cluster, and cannot be copied",
            ));
        }
        let default =
            || selector.is_none().then(|| spec.default_namespace().to_owned()).into_iter().collect();
        let name = copy.name.as_ref().unwrap_or(source).clone();
        Ok(Self {
            namespaces: copy.namespaces.clone().unwrap_or_else(default),
            own_namespace: (name == *source).then(|| manifest.namespace.clone()),
            kind,
            name,
            data,
            selector,
            place,
        })
    }

    /// The `labelSelector` for the namespaces that have to be listed on each target.
    pub fn query(&self) -> Option<&str> {
        self.selector.as_ref().map(|(_, query)| query.as_str())
    }

    pub(super) fn id_patterns(&self) -> impl Iterator<Item = ObjectId> {
        let any = self.selector.as_ref().map(|_| "<< var.any >>");
        self.namespaces.iter().map(String::as_str).chain(any).map(|namespace| self.id_in(namespace))
    }

    fn id_in(&self, namespace: &str) -> ObjectId {
        ObjectId::new("", &self.kind.to_string(), namespace, &self.name)
    }

    /// A Namespace among `objects` counts before it is on the target, so that the manifest is not Ready too early.
    fn namespaces_on(&self, facts: &TargetFacts, objects: &Objects) -> BTreeSet<String> {
        let mut namespaces: BTreeSet<_> = self.namespaces.iter().cloned().collect();
        if let Some((selector, query)) = &self.selector {
            let is_selected = |object: &&Desired| {
                let labels = || {
                    serde_json::from_value(object.content()["metadata"]["labels"].take()).unwrap_or_default()
                };
                object.id.group_kind() == ("", "Namespace")
                    && object.mode.creates()
                    && selector.matches(&labels())
            };
            namespaces.extend(objects.iter().filter(is_selected).map(|object| object.id.name.to_string()));
            namespaces.extend(facts.namespaces.get(query).into_iter().flatten().cloned());
        }
        namespaces.retain(|namespace| !facts.is_management || self.own_namespace.as_ref() != Some(namespace));
        namespaces
    }

    fn object_in(&self, namespace: &str) -> Value {
        let metadata = json!({"name": self.name, "namespace": namespace});
        let mut object = json!({"apiVersion": "v1", "kind": self.kind, "metadata": metadata});
        if let Some(secret_type) = &self.data.secret_type {
            object["type"] = json!(secret_type);
            // A Secret's type cannot change, but its source can be created again with another.
            object["metadata"]["annotations"] = json!({RECREATE_ANNOTATION: "true"});
        }
        for (key, bytes) in self.data.iter() {
            match (self.kind, str::from_utf8(bytes)) {
                (SourceKind::Secret, _) => object["data"][key] = json!(STANDARD.encode(bytes)),
                (SourceKind::ConfigMap, Ok(text)) => object["data"][key] = json!(text),
                (SourceKind::ConfigMap, Err(_)) => object["binaryData"][key] = json!(STANDARD.encode(bytes)),
            }
        }
        object
    }

    /// Adds the copies to a target's other objects. No placeholder in their data is replaced. `finish` is told
    /// whether a patch has used a Secret.
    pub(super) fn add_to(
        &self,
        objects: &mut Objects,
        facts: &TargetFacts,
        patches: &mut Patches,
        finish: impl Fn(Value, &Location, bool) -> Result<Arc<Desired>, normalise::Error>,
    ) -> Result<(), Problem> {
        let mut bytes: usize = objects.iter().map(|object| object.size).sum();
        let mut last_text = Arc::<str>::default();
        for namespace in self.namespaces_on(facts, objects) {
            let mut object = self.object_in(&namespace);
            let uses_secret = patches.apply(&self.id_in(&namespace), &mut object)?;
            if object.is_null() {
                continue;
            }
            let mut desired = finish(object, &self.place, uses_secret)
                .map_err(|error| Problem::invalid(&self.place, error))?;
            // The content has no namespace, so the copies are the same unless a patch tells them apart.
            if let Content::Text(text) = &mut Arc::make_mut(&mut desired).content {
                if *text == last_text { text.clone_from(&last_text) } else { last_text.clone_from(text) }
            }
            bytes += desired.size;
            objects.insert(desired)?;
            if bytes > MAX_BYTES {
                return Err(Problem::invalid(&self.place, TOO_LARGE));
            }
            if objects.as_slice().len() > MAX_OBJECTS {
                return Err(Problem::invalid(
                    &self.place,
                    "with its copies, the manifest has more than 5000 objects",
                ));
            }
        }
        Ok(())
    }
}
