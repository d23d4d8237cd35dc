//! `spec.outputs`: what to read on one target, and where to write it.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};

use super::{
    normalise,
    substitute::{self, Variables},
};
use crate::{
    api::{ManagedManifestSpec, OutputRef, OutputSpec, is_resource_name, manifest::source::SourceKind},
    health::Query,
    object::ObjectId,
    text::{Location, Problem},
};

/// Names are held in the shape of objects, so that the rules for placeholders in an identity apply to them.
pub struct OutputTemplate {
    kind: SourceKind,
    destination: Value,
    values: Vec<(String, Value, Arc<Query>)>,
}

/// The outputs of a revision on one target.
pub struct Outputs {
    pub destination: OutputRef,
    pub values: Vec<OutputQuery>,
}

pub struct OutputQuery {
    pub name: String,
    pub from: ObjectId,
    pub version: String,
    pub query: Arc<Query>,
}

impl OutputTemplate {
    pub(super) fn read(spec: &OutputSpec) -> Result<Self, Problem> {
        let (kind, name) = match (&spec.config_map_name, &spec.secret_name) {
            (Some(name), None) => (SourceKind::ConfigMap, name),
            (None, Some(name)) => (SourceKind::Secret, name),
            _ => {
                return Err(Problem::invalid(
                    &Location::field("spec.outputs"),
                    "set exactly one of configMapName and secretName",
                ));
            }
        };
        let (mut values, mut names) = (Vec::new(), BTreeSet::new());
        for (index, value) in spec.values.iter().enumerate() {
            let from = &value.from;
            if !names.insert(&value.name) {
                return Err(Problem::invalid(
                    &place(index, "name"),
                    format!("{} is listed twice", value.name),
                ));
            }
            if kind == SourceKind::ConfigMap && (&*from.api_version, &*from.kind) == ("v1", "Secret") {
                return Err(Problem::invalid(
                    &place(index, "from"),
                    "a value from a Secret needs secretName, not configMapName",
                ));
            }
            let query = Query::compile(&value.value)
                .map_err(|cause| Problem::invalid(&place(index, "value"), cause))?;
            let metadata = json!({"name": from.name, "namespace": from.namespace});
            let object = json!({"apiVersion": from.api_version, "kind": from.kind, "metadata": metadata});
            values.push((value.name.clone(), object, Arc::new(query)));
        }
        Ok(Self { kind, destination: json!({"metadata": {"name": name}}), values })
    }

    fn names(&self) -> impl Iterator<Item = &Value> {
        self.values.iter().map(|(_, object, _)| object).chain([&self.destination])
    }

    pub(super) fn placeholders(&self) -> impl Iterator<Item = String> {
        self.names().flat_map(substitute::placeholders)
    }

    pub(super) fn near_miss(&self) -> Option<Problem> {
        self.names().find_map(|name| substitute::near_miss(name, &Location::field("spec.outputs"), false))
    }

    pub fn fill(&self, variables: &Variables<'_>, spec: &ManagedManifestSpec) -> Result<Outputs, Problem> {
        let fill = |object: &Value, place: &Location| {
            substitute::fill(object.clone(), variables)
                .map(|(object, _)| object)
                .map_err(|error| error.at(place))
        };
        let field = if self.kind == SourceKind::Secret { "secretName" } else { "configMapName" };
        let at = Location::field(format!("spec.outputs.{field}"));
        let name = fill(&self.destination, &at)?["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        if !is_resource_name(&name) {
            return Err(Problem::invalid(
                &at,
                format!("{name:?} is not a name of lower-case letters, digits, dashes and dots"),
            ));
        }
        let values = self.values.iter().enumerate().map(|(index, (name, object, query))| {
            let at = place(index, "from");
            let identity = normalise::identify(&fill(object, &at)?, spec.default_namespace());
            let (from, version) = identity.map_err(|error| Problem::invalid(&at, error))?;
            Ok(OutputQuery { name: name.clone(), from, version, query: query.clone() })
        });
        Ok(Outputs {
            destination: OutputRef { kind: self.kind, name },
            values: values.collect::<Result<_, Problem>>()?,
        })
    }
}

fn place(index: usize, field: &str) -> Location {
    Location::field(format!("spec.outputs.values[{index}].{field}"))
}
