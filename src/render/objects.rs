//! The objects of a manifest: as they were read, and as they are for one target.

use std::{
    collections::{BTreeSet, HashMap, hash_map},
    sync::Arc,
};

use serde_json::Value;

use super::{
    Location, MAX_BYTES, Problem, TOO_LARGE,
    id_patterns::IdPatterns,
    normalise, parse,
    placeholder::{Piece, split},
    substitute::{self, TargetValues, Variables},
};
use crate::{
    api::{Blocker, ClusterTarget, Reason, manifest::ManagedManifestSpec},
    object::{DELETION_POLICY_ANNOTATION, Desired, DigestKey, ObjectId},
};

const MAX_OBJECTS: usize = 5000;
const MAX_WARNINGS: usize = 8;

/// Objects that are ready to be applied.
#[derive(Clone, Default)]
pub struct Objects {
    list: Vec<Arc<Desired>>,
    /// Each object is here under its namespaced identity and under its cluster-scoped one.
    by_id: HashMap<ObjectId, usize>,
}

impl Objects {
    pub fn as_slice(&self) -> &[Arc<Desired>] {
        &self.list
    }

    pub fn iter(&self) -> impl Iterator<Item = &Desired> {
        self.list.iter().map(Arc::as_ref)
    }

    /// Finds an object by its identity on a target.
    pub fn get(&self, id: &ObjectId) -> Option<&Desired> {
        self.list.get(*self.by_id.get(id)?).map(Arc::as_ref)
    }

    fn insert(&mut self, object: Desired) -> Result<(), Blocker> {
        match self.by_id.entry(object.id.clone()) {
            hash_map::Entry::Occupied(first) => return require_same(&self.list[*first.get()], &object),
            hash_map::Entry::Vacant(slot) => slot.insert(self.list.len()),
        };
        self.by_id.entry(object.id.scoped(false)).or_insert(self.list.len());
        self.list.push(Arc::new(object));
        Ok(())
    }
}

/// The same object may be listed twice, but only with the same content.
pub fn require_same(first: &Desired, second: &Desired) -> Result<(), Blocker> {
    if first.content() == second.content() {
        return Ok(());
    }
    let kind = &first.id.kind;
    let name = &first.id.name;
    Err(Blocker::invalid(format!(
        "{kind} {name} is listed twice with different content: {}; and {}",
        first.place, second.place
    )))
}

/// A manifest's objects before substitution. Those without placeholders are shared by all targets.
#[derive(Default)]
pub struct Template {
    fixed: Arc<Objects>,
    templated: Vec<Templated>,
    /// What the placeholders of all objects refer to.
    placeholders: BTreeSet<String>,
    /// The identities of the templated objects, except those whose whole name is a placeholder.
    named: IdPatterns,
    /// The identities of the templated objects that are annotated `Orphan`.
    orphans: IdPatterns,
    /// The first few things that are accepted, but are probably mistakes.
    pub warnings: Vec<Problem>,
}

struct Templated {
    json: Box<str>,
    place: Location,
    from_secret: bool,
}

impl Template {
    pub fn add(
        &mut self,
        object: Value,
        spec: &ManagedManifestSpec,
        key: &DigestKey,
        place: &Location,
        from_secret: bool,
    ) -> Result<(), Problem> {
        if let Some(text) = substitute::near_miss(&object).filter(|_| self.warnings.len() < MAX_WARNINGS) {
            let text = if from_secret || object["kind"] == "Secret" { "a text with <<" } else { text };
            let message = format!(
                "{text} is delivered as it is; placeholders look like << var.NAME >>, << target.name >> or << target.labels.KEY >>"
            );
            self.warnings.push(Problem::at(place, Blocker::new(Reason::NotAPlaceholder, message)));
        }
        let placeholders = substitute::placeholders(&object);
        if placeholders.is_empty() {
            let desired = normalise::desired(object, spec, key, place, from_secret)
                .map_err(|error| Problem::invalid(place, error))?;
            Arc::make_mut(&mut self.fixed).insert(desired)?;
        } else {
            self.placeholders.extend(placeholders);
            match normalise::identify(&object, spec.default_namespace()) {
                Ok(_) | Err(normalise::Error::Identity(_)) => {}
                Err(error) => return Err(Problem::invalid(place, error)),
            }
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
            if object["metadata"]["annotations"][DELETION_POLICY_ANNOTATION] == "Orphan" {
                self.orphans.insert(id.clone());
            }
            if split(&id.name).iter().any(|piece| matches!(piece, Piece::Text(_))) {
                self.named.insert(id);
            }
            self.templated.push(Templated {
                json: object.to_string().into(),
                place: place.clone(),
                from_secret,
            });
        }
        if self.fixed.list.len() + self.templated.len() > MAX_OBJECTS {
            return Err(Blocker::invalid("the manifest has more than 5000 objects").into());
        }
        Ok(())
    }

    /// The objects, if they are the same for every target.
    pub fn fixed(&self) -> Option<&Arc<Objects>> {
        self.templated.is_empty().then_some(&self.fixed)
    }

    /// The labels and variables of a target that make a difference to the objects.
    pub fn target_values(&self, target: &ClusterTarget) -> TargetValues {
        substitute::target_values(target, &self.placeholders)
    }

    /// Whether it has this object, or may have it once the variables are known. A name that is nothing but
    /// placeholders does not count, because it would match every object of its kind.
    pub fn names(&self, id: &ObjectId) -> bool {
        self.fixed.get(id).is_some() || self.named.could_match(id)
    }

    /// Whether it asks for this object to be kept, or may once the variables are known.
    pub fn orphans(&self, id: &ObjectId) -> bool {
        self.fixed.get(id).map_or_else(|| self.orphans.could_match(id), |object| object.orphan)
    }

    /// `finish` gets each substituted object, with the index under which [`Self::fill_one`] makes it again.
    pub fn fill(
        &self,
        variables: &Variables<'_>,
        spec: &ManagedManifestSpec,
        key: &DigestKey,
        finish: impl Fn(usize, &mut Desired),
    ) -> Result<Objects, Problem> {
        let mut objects = Objects::clone(&self.fixed);
        let mut bytes: usize = objects.iter().map(|object| object.size).sum();
        for (index, templated) in self.templated.iter().enumerate() {
            let mut desired = self.fill_one(index, variables, spec, key)?;
            bytes += desired.size;
            if bytes > MAX_BYTES {
                return Err(Problem::invalid(&templated.place, TOO_LARGE));
            }
            finish(index, &mut desired);
            objects.insert(desired)?;
        }
        Ok(objects)
    }

    pub fn fill_one(
        &self,
        index: usize,
        variables: &Variables<'_>,
        spec: &ManagedManifestSpec,
        key: &DigestKey,
    ) -> Result<Desired, Problem> {
        let Templated { json, place, from_secret } = &self.templated[index];
        let (object, used_secret) =
            substitute::fill(parse(json, place)?, variables).map_err(|error| match error {
                substitute::Error::Unset(_) => {
                    Problem::at(place, Blocker::new(Reason::WaitingForVariable, error.to_string()))
                }
                _ => Problem::invalid(place, error),
            })?;
        normalise::desired(object, spec, key, place, *from_secret || used_secret)
            .map_err(|error| Problem::invalid(place, error))
    }
}
