//! From a manifest that differs by target to the ordinary manifest that one target gets.
//!
//! A *variant* has no overrides, no optional sources, and no placeholders in the names or paths of its sources or in
//! `defaultNamespace`. So a target that no override matches has the same content, and the same ID for it, as if
//! there were none.

use std::collections::BTreeSet;

use kube::ResourceExt;
use serde_json::{Map, value::to_raw_value};

use super::{
    archive::Archive,
    patch::Patches,
    substitute::{self, TargetValues, Variables},
    values,
};
use crate::{
    api::{
        Blocker, ClusterTarget, DataRef, ManagedManifestSpec, Override, Part, Selector, Source,
        VariableSource, is_namespace_name, is_resource_name, manifest::Patch,
    },
    source::{Named, filled_source, part::Outcome},
    text::{Location, Problem},
};

/// Whether the manifest has to be resolved for each target before it can be read.
pub fn varies(spec: &ManagedManifestSpec) -> bool {
    !spec.overrides.is_empty()
        || spec.optional_sources().next().is_some()
        || spec.values_sources().any(|source| source.optional == Some(true))
        || templates(spec, &[]).next().is_some()
}

/// All that a variant takes from its target. Targets with the same choice have the same variant.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Choice {
    /// The manifest no longer selects the target, and needs its variant only to remove that.
    pub is_leaving: bool,
    /// The indexes of the overrides that match.
    overrides: Vec<usize>,
    /// Empty unless a placeholder refers to it.
    target_name: String,
    values: TargetValues,
}

impl Choice {
    pub fn of(spec: &ManagedManifestSpec, target: &ClusterTarget) -> Self {
        let matching = (0..spec.overrides.len()).filter(|index| spec.overrides[*index].matches(target));
        Self::with_overrides(spec, target, matching.collect())
    }

    /// As if exactly the overrides with these indexes matched.
    pub fn with_overrides(spec: &ManagedManifestSpec, target: &ClusterTarget, overrides: Vec<usize>) -> Self {
        let placeholders: BTreeSet<_> = templates(spec, &overrides)
            .flat_map(|text| substitute::placeholders(&text.as_str().into()))
            .collect();
        let target_name =
            if placeholders.contains("target.name") { target.name_any() } else { String::new() };
        let is_leaving = !spec.selects(&target.name_any(), Some(target.labels()));
        Self { is_leaving, overrides, target_name, values: substitute::target_values(target, &placeholders) }
    }

    pub fn uses_target_name(&self) -> bool {
        !self.target_name.is_empty()
    }

    /// Those of the targets that the manifest selects, or `has_delivery` to. It is empty unless the manifest [`varies`].
    pub fn all<'a>(
        spec: &ManagedManifestSpec,
        targets: impl IntoIterator<Item = &'a ClusterTarget>,
        has_delivery: impl Fn(&ClusterTarget) -> bool,
    ) -> BTreeSet<Self> {
        if !varies(spec) {
            return BTreeSet::new();
        }
        targets
            .into_iter()
            .filter_map(|target| {
                Some(Self::of(spec, target)).filter(|choice| !choice.is_leaving || has_delivery(target))
            })
            .collect()
    }

    /// What placeholders name for these choices. A name that cannot be filled in fails its variant later.
    pub fn named<'a>(spec: &ManagedManifestSpec, choices: impl IntoIterator<Item = &'a Self>) -> Named {
        let mut named = Named::default();
        for choice in choices {
            let values = || values_from(spec, &choice.overrides);
            let sources = values().filter_map(DataRef::reference).map(|(kind, source)| (kind, &source.name));
            let sources = sources.chain(spec.variables_from.iter().filter_map(VariableSource::reference));
            let sources = sources.filter(|(_, name)| is_template(name));
            named
                .sources
                .extend(sources.filter_map(|(kind, name)| Some((kind, choice.source_name(name, "").ok()?))));

            let parts = values()
                .filter_map(DataRef::values_part)
                .chain(spec.helm.as_ref().and_then(|helm| helm.chart_part()));
            let parts = parts.chain(
                spec.manifests_from.iter().filter(|source| source.git.is_some()).filter_map(Source::part),
            );
            let fill = |(remote, part): (_, Part)| {
                Some((remote, Part { path: choice.path(&part.path, "").ok()?, ..part }))
            };
            named.parts.extend(parts.filter(|(_, part)| part.has_placeholders()).filter_map(fill));
        }
        named
    }

    /// The sources of `archive` must have been looked for, because one that it lacks counts as missing.
    pub fn variant(&self, archive: &Archive) -> Result<Archive, Problem> {
        self.settle(self.apply(archive)?)
    }

    /// The first half of [`Self::variant`], which needs no source: merges the overrides, and names the sources.
    pub fn apply(&self, archive: &Archive) -> Result<Archive, Problem> {
        let mut variant = archive.clone();
        let overrides = std::mem::take(&mut variant.spec.overrides);
        for &index in &self.overrides {
            merge(&mut variant, &overrides[index], index)?;
        }
        let spec = &mut variant.spec;
        let values =
            spec.helm.iter_mut().flat_map(|helm| &mut helm.values_from).filter_map(DataRef::reference_mut);
        for source in values.filter(|source| is_template(&source.name)) {
            source.name = self.source_name(&source.name, "spec.helm.valuesFrom")?;
        }
        for name in spec
            .variables_from
            .iter_mut()
            .filter_map(VariableSource::name_mut)
            .filter(|name| is_template(name))
        {
            *name = self.source_name(name, "spec.variablesFrom")?;
        }
        let helm =
            spec.helm.iter_mut().flat_map(|helm| helm.chart_from.iter_mut().chain(&mut helm.values_from));
        let in_git = helm.map(|source| (&mut source.git, "spec.helm"));
        for (git, field) in
            in_git.chain(spec.manifests_from.iter_mut().map(|source| (&mut source.git, "spec.manifestsFrom")))
        {
            if let Some(path) =
                git.as_mut().and_then(|git| git.path.as_mut()).filter(|path| is_template(path))
            {
                *path = self.path(path, field)?;
            }
        }
        Ok(variant)
    }

    /// The second half: fills in what may use variables, and leaves out the optional sources that are missing.
    pub fn settle(&self, mut variant: Archive) -> Result<Archive, Problem> {
        let Archive { spec, sources, artifacts, overridden, .. } = &mut variant;
        let find = |kind, name: &String| sources.get(&(kind, name.clone()));
        spec.variables_from.retain_mut(|source| {
            let Some((kind, name)) = source.reference() else { return true };
            let exists = find(kind, name).is_some();
            source.optional.take() != Some(true) || exists
        });
        for (kind, name) in spec.variables_from.iter().filter_map(VariableSource::reference) {
            filled_source(sources, kind, name)?;
        }
        let written = spec.clone();
        let variables = Variables::of(&written, overridden, sources, &self.target_name, &self.values, &[]);
        let fill = |text: &mut String, field: &str| {
            self.require_known(&written, text, field)?;
            *text =
                substitute::fill_name(text, &variables).map_err(|error| error.at(&Location::field(field)))?;
            Ok::<_, Problem>(())
        };
        if let Some(namespace) = spec.default_namespace.as_mut().filter(|name| is_template(name)) {
            fill(namespace, "spec.defaultNamespace")?;
            require_name(is_namespace_name(namespace), namespace, "spec.defaultNamespace")?;
        }
        if let Some(helm) = &mut spec.helm {
            for key in helm.values_from.iter_mut().filter_map(|source| source.reference_mut()?.key.as_mut()) {
                fill(key, "spec.helm.valuesFrom")?;
            }
            helm.values_from.retain_mut(|source| {
                let exists = source.reference().is_some_and(|(kind, reference)| {
                    let data = find(kind, &reference.name);
                    data.is_some_and(|data| reference.key.as_ref().is_none_or(|key| data.get(key).is_some()))
                });
                // A file that could not be read is not known to be missing.
                let is_in_git = source.values_part().is_some_and(|(remote, part)| {
                    !matches!(
                        artifacts.get(&remote).and_then(|artifact| artifact.outcome(&part)),
                        None | Some(Outcome::Absent)
                    )
                });
                source.optional.take() != Some(true) || exists || is_in_git
            });
        }
        let (used, remotes) = (spec.sources(), spec.remotes().collect::<Vec<_>>());
        sources.retain(|(kind, name), _| used.contains(&(*kind, name)));
        artifacts.retain(|remote, _| remotes.contains(remote));
        let parts: Vec<_> = spec.parts().collect();
        for (remote, artifact) in artifacts {
            artifact.parts.retain(|part, _| parts.iter().any(|(of, used)| of == remote && used == part));
        }
        Ok(variant)
    }

    fn source_name(&self, text: &str, field: &str) -> Result<String, Problem> {
        let name = substitute::fill_name(text, &Variables::of_target(&self.target_name, &self.values));
        let name = name.map_err(|error| error.at(&Location::field(field)))?;
        require_name(is_resource_name(&name), &name, field).map(|()| name)
    }

    /// An empty label must not turn `clusters/LABEL` into the folder of all clusters.
    fn path(&self, text: &str, field: &str) -> Result<String, Problem> {
        let place = Location::field(field);
        let fill = |text| {
            substitute::fill_name(text, &Variables::of_target(&self.target_name, &self.values))
                .map_err(|error| error.at(&place))
        };
        let (path, inner) = (fill(text)?, fill(text.trim_start_matches("./").trim_matches('/'))?);
        if is_template(&path) || inner.split('/').any(|name| matches!(name, "" | "." | "..")) {
            return Err(Problem::invalid(
                &place,
                format!("the placeholders of git.path give {path:?}, which lacks a name"),
            ));
        }
        Ok(path)
    }

    /// A variant is made without the target's cluster, so a ConfigMap there must not be what defines a variable.
    fn require_known(&self, spec: &ManagedManifestSpec, text: &str, field: &str) -> Result<(), Problem> {
        let mut used = substitute::placeholders(&text.into()).into_iter();
        match used.find(|name| name.starts_with("var.") && !self.values.contains_key(name)) {
            Some(name) if spec.target_config_maps().next().is_some() => Err(Problem::invalid(
                &Location::field(field),
                format!(
                    "{name} could come from targetConfigMapRef, which this field cannot use; set it on the ClusterTarget, or use a label"
                ),
            )),
            _ => Ok(()),
        }
    }
}

impl Archive {
    /// Finds the mistakes in overrides, whether or not they match a target now.
    pub fn check_overrides(&self) -> Result<(), Problem> {
        let spec = ManagedManifestSpec { helm: self.spec.helm.clone(), ..ManagedManifestSpec::default() };
        for (index, entry) in self.spec.overrides.iter().enumerate() {
            if let Some(Err(cause)) = entry.selector.as_ref().map(Selector::to_query) {
                return Err(Problem::invalid(
                    &Location::field(format!("spec.overrides[{index}].selector")),
                    cause,
                ));
            }
            let mut alone = Self { spec: spec.clone(), ..Self::default() };
            merge(&mut alone, entry, index)?;
            Patches::read(&alone.spec)?;
        }
        Ok(())
    }
}

fn merge(variant: &mut Archive, entry: &Override, index: usize) -> Result<(), Problem> {
    let field = |name: &str| format!("spec.overrides[{index}].{name}");
    let refuse = |name: &str, cause: &str| Err(Problem::invalid(&Location::field(field(name)), cause));
    variant.overridden.extend(entry.variables.clone());
    let placed = |(index, patch): (usize, &Patch)| Patch {
        field: Some(field(&format!("patches[{index}]"))),
        ..patch.clone()
    };
    variant.spec.patches.extend(entry.patches.iter().enumerate().map(placed));

    let Some(change) = &entry.helm else { return Ok(()) };
    let Some(helm) = &mut variant.spec.helm else { return refuse("helm", "the manifest has no spec.helm") };
    match (&change.version, &change.sha256) {
        (None, None) => {}
        (None, Some(_)) => return refuse("helm.sha256", "it is the checksum of version, which is not set"),
        (Some(_), _) if helm.repo.is_none() => return refuse("helm.version", "it needs spec.helm.repo"),
        (Some(_), None) if helm.sha256.is_some() => {
            return refuse(
                "helm.version",
                "it needs its own sha256, because the version that it replaces has one",
            );
        }
        (Some(_), _) => (helm.version, helm.sha256) = (change.version.clone(), change.sha256.clone()),
    }
    helm.values_from.extend(change.values_from.clone());
    if let Some(over) = &change.values {
        let mut merged = Map::new();
        let base = helm.values.iter().map(|base| (base, "spec.helm.values".to_owned()));
        for (layer, field) in base.chain([(over, field("helm.values"))]) {
            values::for_each_inline(layer, &Location::field(field), |json, place| {
                values::parse_map(json, place).map(|map| values::merge(&mut merged, map))
            })?;
        }
        helm.values = Some(to_raw_value(&merged).map_err(|error| Blocker::invalid(error.to_string()))?);
    }
    Ok(())
}

fn is_template(text: &str) -> bool {
    text.contains("<<")
}

fn require_name(is_valid: bool, name: &str, field: &str) -> Result<(), Problem> {
    let invalid = || {
        Problem::invalid(
            &Location::field(field),
            format!("its placeholders give {name:?}, which is not a valid name"),
        )
    };
    is_valid.then_some(()).ok_or_else(invalid)
}

fn values_from<'a>(
    spec: &'a ManagedManifestSpec,
    overrides: &'a [usize],
) -> impl Iterator<Item = &'a DataRef> {
    let added = overrides.iter().flat_map(|index| spec.overrides[*index].values_from());
    spec.helm.iter().flat_map(|helm| &helm.values_from).chain(added)
}

/// The fields that have placeholders, among those that are filled in here.
fn templates<'a>(spec: &'a ManagedManifestSpec, overrides: &'a [usize]) -> impl Iterator<Item = &'a String> {
    let values = values_from(spec, overrides).filter_map(DataRef::reference);
    let values = values.flat_map(|(_, source)| source.key.iter().chain([&source.name]));
    let variables = spec.variables_from.iter().filter_map(VariableSource::name);
    let helm = values_from(spec, overrides).chain(spec.helm.iter().flat_map(|helm| &helm.chart_from));
    let in_git = helm.map(|source| &source.git).chain(spec.manifests_from.iter().map(|source| &source.git));
    let paths = in_git.flatten().filter_map(|git| git.path.as_ref());
    values.chain(variables).chain(paths).chain(&spec.default_namespace).filter(|text| is_template(text))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        api::{ClusterTargetSpec, manifest::source::SourceKind},
        manifest::revision::tests::{key, manifest},
        object::DigestKey,
        source::{Artifacts, SourceData},
    };

    /// The variant for the target `lisbon` at the site `edge`. The ConfigMap `web-lisbon` exists.
    fn variant(spec: &Value) -> Result<Archive, String> {
        let mut target = ClusterTarget::new("lisbon", ClusterTargetSpec::default());
        target
            .labels_mut()
            .extend([("site".to_owned(), "edge".to_owned()), ("bad".to_owned(), "A_b".to_owned())]);
        let source = SourceData::of(&[("values.yaml", "{}"), ("namespace", "from-source")]);
        let sources = [((SourceKind::ConfigMap, "web-lisbon".to_owned()), source)].into();
        let archive = Archive::new(&manifest("m", spec), sources, Artifacts::new());
        let variant =
            archive.check_overrides().and_then(|()| Choice::of(&archive.spec, &target).variant(&archive));
        variant.map_err(|problem| Blocker::from(problem).message)
    }

    #[test]
    fn matching_overrides_apply_in_order_and_others_leave_no_trace() {
        let helm = json!({"repo": "r", "chart": "c", "version": "2", "values": "a: {b: 1, c: 1}"});
        let elsewhere = json!({"targets": ["porto"], "helm": {"version": "0"}, "variables": {"a": "b"}});
        let overrides = json!([
            {"selector": {"matchLabels": {"site": "edge"}}, "helm": {"version": "1", "values": {"a": {"b": 2, "d": 2}}}},
            elsewhere,
            {"targets": ["lisbon"], "helm": {"values": "a: {d: null}"}},
        ]);
        let merged = json!(variant(&json!({"helm": helm, "overrides": overrides})).unwrap().spec.helm);
        assert_eq!(
            (&merged["version"], &merged["values"]),
            (&json!("1"), &json!({"a": {"b": 2, "c": 1, "d": null}}))
        );

        let id = |spec| variant(&spec).unwrap().id(&key("m"), &DigestKey::new(b""));
        assert_eq!(id(json!({"helm": helm, "overrides": [elsewhere]})), id(json!({"helm": helm})));
    }

    #[test]
    fn an_optional_source_is_left_out_only_if_it_or_its_named_key_is_missing() {
        for (reference, optional, count) in [
            (json!({"name": "web-<< target.name >>"}), true, 1),
            (json!({"name": "web-<< target.labels.site >>"}), true, 0),
            (json!({"name": "web-<< target.labels.site >>"}), false, 1),
            (json!({"name": "web-lisbon", "key": "<< target.name >>.yaml"}), true, 0),
        ] {
            let spec = json!({"helm": {"valuesFrom": [{"configMapRef": reference, "optional": optional}]}});
            let spec = variant(&spec).unwrap().spec;
            assert!(!varies(&spec));
            assert_eq!(spec.values_sources().count(), count, "{reference}");
        }
    }

    #[test]
    fn the_namespace_comes_from_an_override_before_a_source_and_a_default() {
        let (source, entry) = (
            json!([{"configMapRef": {"name": "web-lisbon"}}]),
            json!([{"selector": {}, "variables": {"namespace": "pinned"}}]),
        );
        for (sources, overrides, expected) in [
            (json!([]), json!([]), "web"),
            (source.clone(), json!([]), "from-source"),
            (source, entry, "pinned"),
        ] {
            let spec = json!({"defaultNamespace": "<< var.namespace | default \"web\" >>", "variablesFrom": sources, "overrides": overrides});
            assert_eq!(variant(&spec).unwrap().spec.default_namespace(), expected);
        }
    }

    #[test]
    fn each_mistake_names_its_field() {
        let pin = |helm: Value| json!([{"targets": ["porto"], "helm": helm}]);
        let on_target = json!([{"targetConfigMapRef": {"namespace": "a", "name": "b"}}]);
        for (spec, expected) in [
            (
                json!({"overrides": [{"selector": {"matchLabels": {"a b": "c"}}}]}),
                "spec.overrides[0].selector: \"a b\"",
            ),
            (
                json!({"overrides": [{"targets": [], "patches": [{"target": {}, "patch": 1}]}]}),
                "spec.overrides[0].patches[0]",
            ),
            (json!({"overrides": pin(json!({}))}), "has no spec.helm"),
            (json!({"helm": {}, "overrides": pin(json!({"version": "1"}))}), "needs spec.helm.repo"),
            (
                json!({"helm": {}, "overrides": pin(json!({"values": [1]}))}),
                "overrides[0].helm.values: values must be a map",
            ),
            (
                json!({"helm": {"repo": "r", "sha256": "s"}, "overrides": pin(json!({"version": "1"}))}),
                "its own sha256",
            ),
            (json!({"defaultNamespace": "<< target.labels.bad >>"}), "\"A_b\", which is not a valid name"),
            (
                json!({"defaultNamespace": "<< var.a | default \"b\" >>", "variablesFrom": on_target}),
                "var.a could come from",
            ),
            (json!({"variablesFrom": [{"secretRef": {"name": "../<< target.name >>"}}]}), "not a valid name"),
            (
                json!({"variablesFrom": [{"secretRef": {"name": "<< target.labels.a >>"}, "optional": true}]}),
                "is not set",
            ),
        ] {
            let message = variant(&spec).err().unwrap();
            assert!(message.contains(expected), "{message}");
        }
    }
}
