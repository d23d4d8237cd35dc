//! Where a kind is served, and what a cluster has said about its kinds.

use std::{any::TypeId, collections::HashMap, sync::Arc};

use k8s_openapi::{
    NamespaceResourceScope, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    health::Definition,
    object::{Gvk, items},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServedKind {
    pub gvk: Gvk,
    pub plural: String,
    pub namespaced: bool,
}

impl ServedKind {
    /// A built-in kind that whenready reads for its own purposes.
    pub fn of<K: kube::Resource<DynamicType = ()>>() -> Arc<Self>
    where
        K::Scope: 'static,
    {
        let gvk = Gvk::gvk(&K::group(&()), &K::version(&()), &K::kind(&()));
        let namespaced = TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>();
        Arc::new(Self { gvk, plural: K::plural(&()).into_owned(), namespaced })
    }

    /// CRDs and APIServices, which decide what a cluster serves.
    pub fn registrations() -> [Arc<Self>; 2] {
        [Self::of::<CustomResourceDefinition>(), Self::of::<APIService>()]
    }
    /// Where a CRD with this spec serves `gvk`, once it is established. `None` if it does not serve it.
    pub fn defined_by(spec: &Value, gvk: &Gvk) -> Option<Self> {
        let is_served = |version: &Value| version["name"] == *gvk.version && version["served"] == true;
        let plural = spec["names"]["plural"].as_str()?.to_owned();
        let kind = Self { gvk: gvk.clone(), plural, namespaced: spec["scope"] == "Namespaced" };
        (spec["names"]["kind"] == *gvk.kind && items(&spec["versions"]).iter().any(is_served)).then_some(kind)
    }
}

pub(super) fn base_path(gvk: &Gvk) -> String {
    format!("/{}/{}", if gvk.group.is_empty() { "api" } else { "apis" }, gvk.api_version())
}

#[derive(Default)]
pub struct Cache {
    /// By the path of their group version.
    pub resources: Mutex<HashMap<String, Box<[Resource]>>>,
    pub definitions: Mutex<HashMap<Gvk, Arc<Definition>>>,
}

/// One entry of a discovery document.
pub struct Resource {
    pub kind: Box<str>,
    pub plural: Box<str>,
    pub namespaced: bool,
}

impl Resource {
    /// The plural goes into URLs, so it is checked. That also leaves out subresources.
    pub fn parse(entry: &Value) -> Option<Self> {
        let word = |field: &str| entry[field].as_str().filter(|text| is_path_segment(text)).map(Box::from);
        Some(Self { kind: word("kind")?, plural: word("name")?, namespaced: entry["namespaced"] == true })
    }
}

pub fn is_path_segment(text: &str) -> bool {
    (1..=253).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}
