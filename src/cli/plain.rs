//! Plain objects as the content of one manifest, for `wrap` and `apply --name`.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::{
    arguments::{dns_label, resource_name},
    error::Error,
    files::{FileArgs, Found},
};
use crate::{
    api::{Blocker, ManagedManifestSpec, printable},
    helm::{HOOK_ANNOTATION, HookRules, List},
    manifest::Template,
    object::DigestKey,
    source::{Handling, sops},
    text::{MAX_BYTES, documents},
};

#[derive(Clone, clap::Args)]
#[group(id = "spec", multiple = true, requires = "name")]
pub struct SpecArgs {
    /// The namespace on the target for objects that name none
    #[arg(long, value_name = "NAMESPACE", value_parser = dns_label)]
    pub default_namespace: Option<String>,
    /// ManagedManifests that must be Ready on the same target first
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = resource_name)]
    depends_on: Vec<String>,
    /// Whether to delete objects that leave the manifest. Default: true
    #[arg(long, value_name = "BOOL")]
    prune: Option<bool>,
    /// What happens to the objects when the manifest is deleted. Default: Delete
    #[arg(long, value_name = "POLICY", value_parser = ["Delete", "Orphan"])]
    deletion_policy: Option<String>,
    /// What to do when somebody changes a delivered object. Default: Repair
    #[arg(long, value_name = "POLICY", value_parser = ["Repair", "Report", "Ignore"])]
    drift_policy: Option<String>,
    /// What to do when another field manager has set a field. Default: Force, except at a first adoption
    #[arg(long, value_name = "POLICY", value_parser = ["Force", "Fail"])]
    conflict_policy: Option<String>,
    /// What to do with objects that existed before. Default: Merge
    #[arg(long, value_name = "POLICY", value_parser = ["Merge", "TakeOver"])]
    adoption_policy: Option<String>,
}

impl SpecArgs {
    /// The fields that the flags set.
    pub fn fields(&self) -> Value {
        let depends_on: Vec<_> = self.depends_on.iter().map(|name| json!({"name": name})).collect();
        let fields = [
            ("defaultNamespace", json!(self.default_namespace)),
            ("dependsOn", json!(Some(depends_on).filter(|names| !names.is_empty()))),
            ("prune", json!(self.prune)),
            ("deletionPolicy", json!(self.deletion_policy)),
            ("driftPolicy", json!(self.drift_policy)),
            ("conflictPolicy", json!(self.conflict_policy)),
            ("adoptionPolicy", json!(self.adoption_policy)),
        ];
        fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
    }
}

/// They are checked here, where a mistake still has its file and its line.
pub async fn objects(files: &FileArgs, spec: &SpecArgs) -> Result<Vec<Found>, Error> {
    let settings = ManagedManifestSpec {
        default_namespace: spec.default_namespace.clone(),
        ..ManagedManifestSpec::default()
    };
    let (objects, mut template) =
        (without_other_hooks(files.objects_of_every_input().await?)?, Template::default());
    for Found { object, place, .. } in &objects {
        if let Some(fields) = object.as_object() {
            sops::require_plain(fields, place).map_err(Blocker::from)?;
        }
        template
            .add(object.clone(), &settings, &DigestKey::new(b""), place, Handling::PLAIN)
            .map_err(Blocker::from)?;
    }
    template.require_valid_placeholders().map_err(Blocker::from)?;
    Ok(objects)
}

/// The name of its file, and the number of its document.
fn document_of(found: &Found) -> (String, usize) {
    (found.file.name.clone(), found.place.position.map_or(0, |position| position.document))
}

/// The lists that some of the objects are items of, because a list's annotations make hooks of them.
fn lists(objects: &[Found]) -> Result<HashMap<(String, usize), List>, Blocker> {
    let items: Vec<_> = objects.iter().filter(|found| found.place.item.is_some()).collect();
    let wanted: HashSet<_> = items.iter().map(|found| document_of(found)).collect();
    let mut lists = HashMap::new();
    for Found { file, place, .. } in items.chunk_by(|a, b| a.file.name == b.file.name).map(|items| items[0]) {
        for (number, document) in (1..).zip(documents::documents(&file.text, MAX_BYTES).flatten()) {
            if let Some(key) = wanted.get(&(file.name.clone(), number)) {
                lists.insert(key.clone(), List::of(&document.json, place)?);
            }
        }
    }
    Ok(lists)
}

/// A wrapped hook is an ordinary object, so one for tests, rollbacks or deletion would run at once.
fn without_other_hooks(mut objects: Vec<Found>) -> Result<Vec<Found>, Error> {
    let lists = lists(&objects)?;
    let head = |found: &Found| lists.get(&document_of(found)).map(|list| &list.head);
    let is_other_hook = |found: &mut Found| {
        HookRules::of(head(found).unwrap_or(&found.object))
            .is_some_and(|rules| rules.events.iter().all(|event| event.is_delete()))
    };
    for found in objects.extract_if(.., is_other_hook) {
        let (object, head) = (&found.object, head(&found).unwrap_or(&found.object));
        let [kind, name, events] =
            [&object["kind"], &object["metadata"]["name"], &head["metadata"]["annotations"][HOOK_ANNOTATION]]
                .map(|value| printable(value.as_str().unwrap_or_default()));
        eprintln!("warning: left out {kind} {name}, which is a {events} hook and must not run at install");
    }
    if objects.is_empty() {
        Err(Error::Input("the input holds only such hooks".to_owned()))
    } else {
        Ok(objects)
    }
}
