//! Which kinds a cluster serves, and where.
//!
//! One group version is asked at a time. That is a few hundred bytes, works on every Kubernetes
//! version, and lets a broken APIService fail its own kinds only. Only hits are cached.

use std::{ops::ControlFlow, sync::Arc};

use k8s_openapi::{
    api::{core::v1::Namespace, storage::v1::StorageClass},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use serde_json::Value;

use super::{
    cluster::Cluster,
    collection::Collection,
    error::{Cause, Error},
    kind::{Resource, ServedKind, base_path, is_path_segment},
    objects::{ObjectApi, escape},
    slots::Flow,
    transport::Call,
};
use crate::{
    health::Definition,
    object::{Gvk, Live, ObjectId, items},
};

/// Far more than the largest real group has.
const MAX_KINDS_PER_GROUP: usize = 5000;
/// No manifest can have a copy in more.
const MAX_NAMESPACES: usize = 5000;

/// Where the objects of a kind are, for removing them.
pub enum KindState {
    Served(Arc<ServedKind>),
    /// Still defined, so its objects may exist, but no version is served just now.
    NotServed,
    /// Its definition is gone, and so are its objects.
    Gone,
}

impl Cluster {
    /// `None` if the kind is not served at this version.
    pub async fn resolve(&self, gvk: &Gvk) -> Result<Option<Arc<ServedKind>>, Error> {
        let path = base_path(gvk);
        let find = |resources: &[Resource]| {
            let Resource { plural, namespaced, .. } =
                resources.iter().find(|known| *known.kind == gvk.kind)?;
            Some(Arc::new(ServedKind {
                gvk: gvk.clone(),
                plural: plural.to_string(),
                namespaced: *namespaced,
            }))
        };
        if let Some(served) = self.discovery.resources.lock().get(&path).and_then(|known| find(known)) {
            return Ok(Some(served));
        }
        let list = self.read_or_null(path.clone()).await?;
        let entries = items(&list["resources"]).iter().take(3 * MAX_KINDS_PER_GROUP);
        let resources: Box<[_]> = entries.filter_map(Resource::parse).collect();
        let served = find(&resources);
        let mut known = self.discovery.resources.lock();
        if resources.is_empty() {
            known.remove(&path);
        } else {
            known.insert(path, resources);
        }
        Ok(served)
    }

    /// The kind turned out not to be where [`Self::resolve`] had said.
    pub(super) fn forget(&self, gvk: &Gvk) {
        if let Some(known) = self.discovery.resources.lock().get_mut(&base_path(gvk)) {
            *known = std::mem::take(known).into_iter().filter(|known| *known.kind != gvk.kind).collect();
        }
        self.discovery.definitions.lock().remove(gvk);
    }

    /// Finds a kind at any version. A failed request is an error, and never means "gone".
    pub async fn locate(&self, gvk: &Gvk) -> Result<KindState, Error> {
        if let Some(served) = self.resolve(gvk).await? {
            return Ok(KindState::Served(served));
        }
        let group = self.read_or_null(format!("/apis/{}", gvk.group)).await?;
        let versions = items(&group["versions"]).iter().filter_map(|entry| entry["version"].as_str());
        for version in versions.filter(|version| is_path_segment(version)).collect::<Vec<_>>() {
            if let Some(served) = self.resolve(&Gvk::gvk(&gvk.group, version, &gvk.kind)).await? {
                return Ok(KindState::Served(served));
            }
        }
        match self.is_defined(gvk).await {
            Ok(true) => Ok(KindState::NotServed),
            Ok(false) => Ok(KindState::Gone),
            Err(error) if error.cause() != Cause::Forbidden => Err(error),
            // These credentials have only discovery to go by. The refusal shows that the server has finished starting.
            Err(_) => Ok(self.resolve(gvk).await?.map_or(KindState::Gone, KindState::Served)),
        }
    }

    /// The namespaces that match a label selector, without those that are being deleted or may not be used.
    pub async fn namespaces(&self, selector: &str) -> Result<Vec<String>, Error> {
        let collection = Collection {
            path: ServedKind::of::<Namespace>().collection_path(""),
            query: format!("labelSelector={}&", escape(selector)),
            metadata_only: true,
        };
        let mut names = Vec::new();
        let collect = |namespace: Live| {
            names.extend(
                (!namespace.is_deleting()
                    && namespace.name().len() <= 63
                    && self.transport.settings.address.restriction.allows(namespace.name()))
                .then(|| namespace.name().to_owned()),
            );
            if names.len() > MAX_NAMESPACES {
                Err(Error::TooLarge("more than 5000 namespaces match"))
            } else {
                Ok(ControlFlow::Continue(()))
            }
        };
        self.transport.list(&collection, collect).await?;
        Ok(names)
    }

    /// Whether a CRD or an APIService says that the kind exists, although discovery does not list it.
    async fn is_defined(&self, gvk: &Gvk) -> Result<bool, Error> {
        let defines_it = |crd: Live| crd.json()["spec"]["names"]["kind"] == *gvk.kind && is_established(&crd);
        for name in self
            .names(&ServedKind::of::<CustomResourceDefinition>(), |name| group_of(name) == gvk.group)
            .await?
        {
            if self.definition(&name).await?.is_some_and(defines_it) {
                return Ok(true);
            }
        }
        let has_answered = self.discovery.resources.lock().contains_key(&base_path(gvk));
        Ok(!has_answered && self.is_aggregated(&gvk.group, &gvk.version).await?)
    }

    /// Whether an APIService sends this API version to another server.
    pub async fn is_aggregated(&self, group: &str, version: &str) -> Result<bool, Error> {
        let id = ObjectId::new("apiregistration.k8s.io", "APIService", "", &format!("{version}.{group}"));
        let found = self.object(&ServedKind::of::<APIService>(), &id, &Flow::default()).get().await?;
        Ok(found.is_some_and(|service| service.json()["spec"]["service"].is_object()))
    }

    /// The names of the CRDs or the APIServices for which `is_wanted` holds.
    pub async fn names(
        &self,
        kind: &ServedKind,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>, Error> {
        let mut names = Vec::new();
        let collect = |object: Live| {
            if object.name().len() <= 253 && is_wanted(object.name()) {
                names.push(object.name().to_owned());
            }
            if names.len() > MAX_KINDS_PER_GROUP {
                Err(Error::TooLarge("there are too many CRDs or APIServices"))
            } else {
                Ok(ControlFlow::Continue(()))
            }
        };
        let all = Collection { path: kind.collection_path(""), query: String::new(), metadata_only: true };
        self.transport.list(&all, collect).await?;
        Ok(names)
    }

    pub async fn definition(&self, name: &str) -> Result<Option<Live>, Error> {
        let id = ObjectId::new("apiextensions.k8s.io", "CustomResourceDefinition", "", name);
        self.object(&ServedKind::of::<CustomResourceDefinition>(), &id, &Flow::default()).get().await
    }

    async fn read_or_null(&self, path: String) -> Result<Value, Error> {
        match self.transport.call(&Call::get(path)).await {
            Err(error) if error.code() == Some(404) => Ok(Value::Null),
            result => result,
        }
    }
}

impl ObjectApi<'_> {
    pub async fn storage_class(&self, name: &str) -> Result<Option<Live>, Error> {
        let kind = ServedKind::of::<StorageClass>();
        let id = ObjectId::new(&kind.gvk.group, &kind.gvk.kind, "", name);
        self.cluster.object(&kind, &id, &Flow::default()).get().await
    }

    /// What the kind's CRD says about the status of its objects.
    pub async fn definition(&self) -> Result<Arc<Definition>, Error> {
        let (cluster, gvk) = (self.cluster, &self.kind.gvk);
        if let Some(known) = cluster.discovery.definitions.lock().get(gvk) {
            return Ok(known.clone());
        }
        let definition = match cluster.definition(&format!("{}.{}", self.kind.plural, gvk.group)).await {
            Ok(crd) => crd.map(|crd| Definition::of_crd(crd.json(), &gvk.version)).unwrap_or_default(),
            // Whoever may read the object may read its table.
            Err(error) if error.cause() == Cause::Forbidden => {
                let accept = "application/json;as=Table;g=meta.k8s.io;v=v1";
                Definition::of_table(
                    &cluster.transport.call(&Call { accept, ..Call::get(self.path()) }).await?,
                )
            }
            Err(error) => return Err(error),
        };
        let definition = Arc::new(definition);
        cluster.discovery.definitions.lock().insert(gvk.clone(), definition.clone());
        Ok(definition)
    }
}

/// A CRD stays established once it is, so one that is not has never had an object.
pub fn is_established(crd: &Live) -> bool {
    let conditions = items(&crd.json()["status"]["conditions"]);
    conditions.iter().any(|condition| condition["type"] == "Established" && condition["status"] == "True")
}

/// The group in the name of a CRD or an APIService.
pub fn group_of(name: &str) -> &str {
    name.split_once('.').map_or("", |(_, group)| group)
}
