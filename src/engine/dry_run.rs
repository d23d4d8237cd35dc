//! What a cluster would hold after the writes of a dry run.
//!
//! An API server forgets each dry run at once, but the engine often needs several writes in a row: it
//! claims fields and then applies, or creates a namespace and then its objects. So the results are kept
//! here, on top of the real objects. The first write to an object is wholly the server's work. A later
//! apply is merged locally, and the server then validates the result and fills in its defaults.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::change_set::Preview;
use crate::{
    object::{Gvk, Live, Manager, ObjectId, merge},
    target::{Cause, Error, Guard, ObjectApi, ServedKind, Watch},
};

pub struct DryRun {
    objects: Mutex<HashMap<ObjectId, Overlaid>>,
    /// The specs of the CRDs that the dry run created or changed, by group and kind.
    definitions: Mutex<HashMap<(String, String), Value>>,
    watch: Arc<Watch>,
}

#[derive(Clone)]
struct Overlaid {
    /// What the server has.
    real: Option<Live>,
    /// What it would have. `None` until the first write.
    simulated: Option<Simulated>,
    last_apply: Option<Preview>,
}

#[derive(Clone)]
enum Simulated {
    Written(Live),
    Deleted,
}

impl Overlaid {
    fn current(&self) -> Option<&Live> {
        match &self.simulated {
            None => self.real.as_ref(),
            Some(Simulated::Written(live)) => Some(live),
            Some(Simulated::Deleted) => None,
        }
    }
}

impl Default for DryRun {
    fn default() -> Self {
        Self { objects: Mutex::default(), definitions: Mutex::default(), watch: Arc::new(Watch::disabled()) }
    }
}

impl DryRun {
    pub fn watch(&self) -> Arc<Watch> {
        self.watch.clone()
    }

    pub fn preview(&self, id: &ObjectId) -> Option<Preview> {
        self.objects.lock().get(id)?.last_apply.clone()
    }

    /// The kind, if a CRD of the dry run would serve it.
    pub fn defined_kind(&self, gvk: &Gvk) -> Option<Arc<ServedKind>> {
        let definitions = self.definitions.lock();
        let spec = definitions.get(&(gvk.group.clone(), gvk.kind.clone()))?;
        ServedKind::defined_by(spec, gvk).map(Arc::new)
    }

    pub async fn get(&self, api: ObjectApi<'_>) -> Result<Option<Live>, Error> {
        Ok(self.load(api).await?.current().cloned())
    }

    pub async fn apply(
        &self,
        api: ObjectApi<'_>,
        body: Value,
        manager: &Manager,
        guard: Guard<'_>,
        force: bool,
    ) -> Result<Live, Error> {
        let overlaid = self.load(api).await?;
        let before = overlaid.current().cloned();
        if before.is_some() && matches!(guard, Guard::Absent) {
            return Err(Error::outdated());
        }
        let after = match (&overlaid.simulated, &before) {
            (None, _) => match api.apply(body.clone(), manager, guard, force).await {
                Err(error) if self.would_be_fixed(&error, api) => {
                    merge::apply(before.as_ref(), &body, api.id, manager, None)
                }
                result => result?,
            },
            // The engine has asked the server already whether the replacement would be accepted.
            (Some(_), None) => merge::apply(None, &body, api.id, manager, None),
            (Some(_), Some(current)) => {
                let conflicts = merge::conflicts(current, &body, manager);
                if !force && !conflicts.is_empty() {
                    return Err(Error::field_conflicts(conflicts));
                }
                self.apply_again(api, overlaid.real.as_ref(), current, &body, manager).await?
            }
        };
        self.note_definition(api.id, before.as_ref(), &after);
        let preview = Preview { before, after: after.clone() };
        let simulated = Some(Simulated::Written(after.clone()));
        self.objects
            .lock()
            .insert(api.id.clone(), Overlaid { real: overlaid.real, simulated, last_apply: Some(preview) });
        Ok(after)
    }

    /// Applies to `current`, which the server has never seen.
    async fn apply_again(
        &self,
        api: ObjectApi<'_>,
        real: Option<&Live>,
        current: &Live,
        body: &Value,
        manager: &Manager,
    ) -> Result<Live, Error> {
        // This checks the body against the schema, and tells which fields it owns. It may well be invalid
        // when merged with the real object.
        let on_real = match api.apply(body.clone(), manager, Guard::None, true).await {
            Ok(live) => Some(live),
            Err(error) if error.code() == Some(422) && real.is_some() => None,
            Err(error) if self.would_be_fixed(&error, api) => {
                return Ok(merge::apply(Some(current), body, api.id, manager, None));
            }
            Err(error) => return Err(error),
        };
        let merged = merge::apply(Some(current), body, api.id, manager, on_real.as_ref());
        let Some(real) = real else { return Ok(merged) };
        let owners = &merged.json()["metadata"]["managedFields"];
        let mut wanted = merged.json().clone();
        for field in ["managedFields", "uid", "resourceVersion", "generation", "creationTimestamp"] {
            wanted["metadata"][field] = real.json()["metadata"][field].clone();
        }
        let validated = api.json_patch(&json!(json_patch::diff(real.json(), &wanted))).await?;
        Ok(validated.patched(&json!({"metadata": {"managedFields": owners}})))
    }

    pub async fn patch_metadata(&self, api: ObjectApi<'_>, patch: &Value) -> Result<Live, Error> {
        let overlaid = self.load(api).await?;
        let after = match &overlaid.simulated {
            None => api.merge_patch(patch).await?,
            Some(Simulated::Written(current)) => current.patched(patch),
            Some(Simulated::Deleted) => return Err(Error::outdated()),
        };
        self.simulate(api.id, Simulated::Written(after.clone()));
        Ok(after)
    }

    pub fn note_deleted(&self, id: &ObjectId) {
        self.simulate(id, Simulated::Deleted);
    }

    fn simulate(&self, id: &ObjectId, state: Simulated) {
        if let Some(overlaid) = self.objects.lock().get_mut(id) {
            overlaid.simulated = Some(state);
        }
    }

    /// Reads each object from the server once, so that the whole dry run starts from one state of it.
    async fn load(&self, api: ObjectApi<'_>) -> Result<Overlaid, Error> {
        if let Some(known) = self.objects.lock().get(api.id) {
            return Ok(known.clone());
        }
        let real = match api.get().await {
            Err(error) if self.would_be_fixed(&error, api) => None,
            result => result?,
        };
        let overlaid = Overlaid { real, simulated: None, last_apply: None };
        Ok(self.objects.lock().entry(api.id.clone()).or_insert(overlaid).clone())
    }

    /// Whether the server may refuse only because it lacks a namespace or a CRD of the dry run.
    fn would_be_fixed(&self, error: &Error, api: ObjectApi<'_>) -> bool {
        match error.cause() {
            Cause::NamespaceMissing => {
                let objects = self.objects.lock();
                let namespace = objects.get(&ObjectId::new("", "Namespace", "", &api.id.namespace));
                namespace.is_some_and(|namespace| namespace.real.is_none() && namespace.current().is_some())
            }
            Cause::KindMissing | Cause::Invalid => self.defined_kind(&api.kind.gvk).is_some(),
            _ => false,
        }
    }

    fn note_definition(&self, id: &ObjectId, before: Option<&Live>, after: &Live) {
        let spec = &after.json()["spec"];
        if id.group_kind() == ("apiextensions.k8s.io", "CustomResourceDefinition")
            && before.is_none_or(|before| before.json()["spec"] != *spec)
            && let (Some(group), Some(kind)) = (spec["group"].as_str(), spec["names"]["kind"].as_str())
        {
            self.definitions.lock().insert((group.to_owned(), kind.to_owned()), spec.clone());
        }
    }
}
