//! A manifest's objects before substitution.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::ByteString;
use serde_json::Value;

use super::{
    copy::CopyTemplate,
    id_patterns::IdPatterns,
    normalise,
    objects::{MAX_OBJECTS, Objects},
    output::OutputTemplate,
    patch::Patches,
    placeholder::{Piece, Subject, split},
    substitute::{self, TargetFacts, TargetValues, Variables},
};
use crate::{
    api::{Blocker, ClusterTarget, ManagedManifestSpec, TargetVariables},
    object::{
        DELETION_POLICY_ANNOTATION, Desired, DigestKey, MODE_ANNOTATION, Mode, ObjectId, has_keep_policy,
    },
    source::{Handling, SourceData},
    text::{Location, MAX_BYTES, Problem, TOO_LARGE, reader::parse},
};

/// A manifest's objects before substitution. Those without placeholders are shared by all targets.
#[derive(Default)]
pub struct Template {
    fixed: Arc<Objects>,
    templated: Vec<Templated>,
    pub has_chart: bool,
    pub copies: Vec<CopyTemplate>,
    pub outputs: Option<OutputTemplate>,
    /// They have been applied to the objects in `fixed`.
    patches: Patches,
    /// The size of those objects, if there are patches, which may have made them larger.
    patched_bytes: usize,
    /// What the placeholders of all objects refer to.
    placeholders: BTreeSet<String>,
    /// The identities of the templated objects, except those whose whole name is a placeholder.
    named: IdPatterns,
    /// The identities of the templated objects that are annotated `Orphan`.
    orphans: IdPatterns,
    /// The first text that looks like a mistyped placeholder.
    near_miss: Option<Problem>,
}

struct Templated {
    json: Box<str>,
    place: Location,
    handling: Handling,
    /// Otherwise only its patches have some.
    has_placeholders: bool,
}

impl Template {
    pub fn with_patches(patches: Patches) -> Self {
        Self {
            placeholders: patches.placeholders(),
            near_miss: patches.near_miss(),
            patches,
            ..Self::default()
        }
    }

    /// Takes in the placeholders of text that is filled elsewhere, such as a chart's values.
    pub fn add_placeholders(&mut self, names: impl IntoIterator<Item = String>, near_miss: Option<Problem>) {
        self.placeholders.extend(names);
        self.near_miss = self.near_miss.take().or(near_miss);
    }

    pub(super) fn set_outputs(&mut self, outputs: OutputTemplate) {
        self.add_placeholders(outputs.placeholders(), outputs.near_miss());
        self.outputs = Some(outputs);
    }

    pub(super) fn add_copy(&mut self, copy: CopyTemplate) {
        copy.id_patterns().for_each(|pattern| self.named.insert(pattern));
        self.copies.push(copy);
    }

    pub fn add(
        &mut self,
        mut object: Value,
        spec: &ManagedManifestSpec,
        key: &DigestKey,
        place: &Location,
        handling: Handling,
    ) -> Result<(), Problem> {
        let from_secret = handling.is_sensitive;
        let mut placeholders = BTreeSet::new();
        if handling.has_placeholders {
            placeholders = substitute::placeholders(&object);
            self.near_miss =
                self.near_miss.take().or_else(|| substitute::near_miss(&object, place, from_secret));
        }
        let has_placeholders = !placeholders.is_empty();
        let id = match normalise::identify(&object, spec.default_namespace()) {
            Ok((id, _)) => Some(id).filter(|id| !has_placeholders && !self.patches.need_variables_for(id)),
            Err(normalise::Error::Identity(_)) if has_placeholders => None,
            Err(error) => return Err(Problem::invalid(place, error)),
        };
        if let Some(id) = id {
            self.patches.apply(&id, &mut object)?;
            if object.is_null() {
                return Ok(());
            }
            let desired = normalise::desired(object, spec, key, place, from_secret)
                .map_err(|error| Problem::invalid(place, error))?;
            self.patched_bytes += if spec.patches.is_empty() { 0 } else { desired.size };
            if self.patched_bytes > MAX_BYTES {
                return Err(Problem::invalid(place, TOO_LARGE));
            }
            Arc::make_mut(&mut self.fixed).insert(Arc::new(desired))?;
        } else {
            self.placeholders.extend(placeholders);
            let text = |path| object.pointer(path).and_then(Value::as_str).filter(|text| !text.is_empty());
            let [group, kind, name] =
                ["/apiVersion", "/kind", "/metadata/name"].map(|path| text(path).unwrap_or_default());
            let group = group.rsplit_once('/').map_or("", |(group, _)| group);
            let id = ObjectId::new(
                group,
                kind,
                text("/metadata/namespace").unwrap_or(spec.default_namespace()),
                name,
            );
            let mode = Mode::from_annotation(&object["metadata"]["annotations"][MODE_ANNOTATION])
                .unwrap_or_default();
            if object["metadata"]["annotations"][DELETION_POLICY_ANNOTATION] == "Orphan"
                || mode == Mode::Patch
                || has_keep_policy(&object)
            {
                self.orphans.insert(id.clone());
            }
            if mode.creates() && split(&id.name).iter().any(|piece| matches!(piece, Piece::Text(_))) {
                self.named.insert(id);
            }
            self.templated.push(Templated {
                json: object.to_string().into(),
                place: place.clone(),
                handling,
                has_placeholders,
            });
        }
        if self.fixed.as_slice().len() + self.templated.len() > MAX_OBJECTS {
            return Err(Blocker::invalid("the manifest has more than 5000 objects").into());
        }
        Ok(())
    }

    /// The objects, if they are the same for every target.
    pub fn fixed(&self) -> Option<&Arc<Objects>> {
        (self.templated.is_empty() && !self.has_chart && self.copies.is_empty()).then_some(&self.fixed)
    }

    pub fn variable_names(&self) -> impl Iterator<Item = &str> {
        self.placeholders.iter().filter_map(|name| name.strip_prefix("var."))
    }

    pub fn uses_target_name(&self) -> bool {
        self.placeholders.contains(&Subject::TargetName.to_string())
    }

    /// Fails if some text looks like a placeholder, but is not one.
    pub fn require_valid_placeholders(&self) -> Result<(), Problem> {
        self.near_miss.clone().map_or(Ok(()), Err)
    }

    /// Fails if a patch matches no object, as far as that is known without a target.
    pub fn require_patches_match(&self) -> Result<(), Problem> {
        self.fixed().map_or(Ok(()), |_| self.patches.require_matches())
    }

    pub fn patches_for(&self, variables: &Variables<'_>) -> Result<Patches, Problem> {
        self.patches.filled(variables)
    }

    /// The keys of the target's ConfigMaps that make a difference to the objects.
    pub fn target_variables(&self, facts: &TargetFacts, values: &TargetValues) -> TargetVariables {
        let is_used = |key: &str| {
            let name = Subject::Variable(key).to_string();
            self.placeholders.contains(&name) && !values.contains_key(&name)
        };
        let used = |map: &SourceData| {
            map.iter()
                .filter(|(key, _)| is_used(key))
                .map(|(key, bytes)| (key.to_owned(), ByteString(bytes.to_vec())))
                .collect()
        };
        facts.config_maps.iter().map(used).collect()
    }

    /// The labels and variables of a target that make a difference to the objects.
    pub fn target_values(&self, target: &ClusterTarget) -> TargetValues {
        substitute::target_values(target, &self.placeholders)
    }

    /// Whether it creates this object, or may once the variables are known. A name that is nothing but
    /// placeholders does not count, because it would match every object of its kind.
    pub fn names(&self, id: &ObjectId) -> bool {
        self.fixed.get(id).is_some_and(|object| object.mode.creates()) || self.named.could_match(id)
    }

    /// Whether it asks for this object to be kept, or may once the variables are known.
    pub fn orphans(&self, id: &ObjectId) -> bool {
        self.fixed.get(id).map_or_else(|| self.orphans.could_match(id), |object| object.orphan)
    }

    /// `finish` gets each substituted object, with the index under which [`Self::fill_one`] makes it again.
    pub fn fill(
        &self,
        variables: &Variables<'_>,
        patches: &mut Patches,
        spec: &ManagedManifestSpec,
        key: &DigestKey,
        finish: impl Fn(usize, &mut Desired),
    ) -> Result<Objects, Problem> {
        let mut objects = Objects::clone(&self.fixed);
        let mut bytes: usize = objects.iter().map(|object| object.size).sum();
        for (index, templated) in self.templated.iter().enumerate() {
            let Some(mut desired) = self.fill_one(index, variables, patches, spec, key)? else { continue };
            bytes += desired.size;
            if bytes > MAX_BYTES {
                return Err(Problem::invalid(&templated.place, TOO_LARGE));
            }
            finish(index, &mut desired);
            objects.insert(Arc::new(desired))?;
        }
        Ok(objects)
    }

    /// `None` if a patch deletes it.
    pub fn fill_one(
        &self,
        index: usize,
        variables: &Variables<'_>,
        patches: &mut Patches,
        spec: &ManagedManifestSpec,
        key: &DigestKey,
    ) -> Result<Option<Desired>, Problem> {
        let Templated { json, place, handling, has_placeholders } = &self.templated[index];
        let invalid = |error| Problem::invalid(place, error);
        let (mut object, mut used_secret) = (parse(json, place)?, handling.is_sensitive);
        if *has_placeholders {
            let filled = substitute::fill(object, variables).map_err(|error| error.at(place))?;
            (object, used_secret) = (filled.0, used_secret || filled.1);
        }
        let (id, _) = normalise::identify(&object, spec.default_namespace()).map_err(invalid)?;
        used_secret |= patches.apply(&id, &mut object)?;
        if object.is_null() {
            return Ok(None);
        }
        normalise::desired(object, spec, key, place, used_secret).map(Some).map_err(invalid)
    }
}
