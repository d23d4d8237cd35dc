//! Requests about whenready's own kinds. Every write is guarded by the version that it was decided on.

use std::{fmt::Debug, sync::Arc};

use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    fairness::in_turn,
    store::{Store, StoredKind},
};
use crate::{
    api::{FINALIZER, Key, Lifecycle},
    delivery::Error,
};

impl<K: StoredKind> Store<K> {
    fn api(&self, key: &Key) -> Api<K> {
        Api::namespaced(self.client.clone(), &key.namespace)
    }

    /// Reads past the cache.
    pub async fn fetch(&self, key: &Key) -> Result<Option<K>, Error> {
        in_turn(async || self.api(key).get_opt(&key.name).await)
            .await
            .map_err(Error::during("read a resource"))
    }

    /// `None` if it exists already.
    pub async fn create(&self, resource: &K) -> Result<Option<K>, Error>
    where
        K: Serialize,
    {
        match in_turn(async || self.api(&Key::of(resource)).create(&PostParams::default(), resource).await)
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(None),
            result => result.map(Some).map_err(Error::during("create a resource")),
        }
    }

    /// A server-side apply, which is a conflict unless `live` is still what the server has.
    pub async fn apply(&self, desired: &K, live: Option<&K>, manager: &str) -> Result<(), Error>
    where
        K: Serialize,
    {
        let mut desired = desired.clone();
        desired.meta_mut().uid = live.and_then(ResourceExt::uid);
        // No resource has the version 1, so one that exists is a conflict. Creating ignores it.
        desired.meta_mut().resource_version =
            live.map_or(Some("1".to_owned()), ResourceExt::resource_version);
        let key = Key::of(&desired);
        let params = PatchParams::apply(manager).force();
        let written =
            in_turn(async || self.api(&key).patch(&key.name, &params, &Patch::Apply(&desired)).await).await;
        self.note_write(written.map_err(Error::during("apply it"))?);
        Ok(())
    }

    pub async fn delete(&self, resource: &K) -> Result<(), Error> {
        let preconditions =
            Preconditions { uid: resource.uid(), resource_version: resource.resource_version() };
        let key = Key::of(resource);
        let params = DeleteParams::default().preconditions(preconditions);
        let answer = in_turn(async || self.api(&key).delete(&key.name, &params).await)
            .await
            .map_err(Error::during("delete a resource"))?;
        answer.map_left(|held| self.note_write(held));
        Ok(())
    }

    pub async fn set_finalizer(&self, resource: Arc<K>, held: bool) -> Result<Arc<K>, Error> {
        let patched = set_finalizer(&self.api(&Key::of(&*resource)), &resource, held).await?;
        Ok(patched.map_or(resource, |patched| self.note_write(patched)))
    }

    pub async fn patch_metadata(&self, resource: &K, metadata: Value) -> Result<Arc<K>, Error> {
        Ok(self.note_write(patch_metadata(&self.api(&Key::of(resource)), resource, metadata).await?))
    }

    /// A status that has not changed is not written.
    pub async fn write_status(&self, resource: Arc<K>, status: K::Status) -> Result<Arc<K>, Error> {
        if resource.status() == Some(&status) {
            return Ok(resource);
        }
        let key = Key::of(&*resource);
        // The server takes the spec from what it has. It keeps the metadata too, but a label that was left out here
        // would lose its field manager, whose server-side apply could then not remove it.
        let write = async || {
            let body = json!({
                "apiVersion": K::api_version(&()),
                "kind": K::NAME,
                "metadata": resource.meta(),
                "status": status,
            });
            self.api(&key).replace_subresource("status", &key.name, &PostParams::default(), &body).await
        };
        let written = in_turn(write).await;
        Ok(self.note_write(written.map_err(Error::during("write the status"))?))
    }
}

/// `None` if there was nothing to change. A resource that is being deleted gains no finalizer.
pub async fn set_finalizer<K>(api: &Api<K>, resource: &K, held: bool) -> Result<Option<K>, Error>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    if resource.has_finalizer(FINALIZER) == held || (held && resource.is_deleting()) {
        return Ok(None);
    }
    let others = resource.finalizers().iter().map(String::as_str).filter(|name| *name != FINALIZER);
    let finalizers: Vec<_> = others.chain(held.then_some(FINALIZER)).collect();
    patch_metadata(api, resource, json!({"finalizers": finalizers})).await.map(Some)
}

async fn patch_metadata<K>(api: &Api<K>, resource: &K, mut metadata: Value) -> Result<K, Error>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    metadata["resourceVersion"] = json!(resource.resource_version());
    let patch = Patch::Merge(json!({"metadata": metadata}));
    in_turn(async || api.patch(&resource.name_any(), &PatchParams::default(), &patch).await)
        .await
        .map_err(Error::during("change metadata"))
}
