//! Built-in kinds that every supported version of Kubernetes serves in the same place.

use std::sync::Arc;

use k8s_openapi::{
    ClusterResourceScope, NamespaceResourceScope, Resource,
    api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core, rbac::v1 as rbac, storage::v1 as storage},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};

use super::ServedKind;
use crate::object::Gvk;

/// The kinds that most manifests begin with. Their first apply does not have to wait for discovery.
const KINDS: &[BuiltIn] = &[
    cluster_scoped::<core::Namespace>(),
    namespaced::<core::ConfigMap>(),
    namespaced::<core::Secret>(),
    namespaced::<core::Service>(),
    namespaced::<core::ServiceAccount>(),
    namespaced::<apps::DaemonSet>(),
    namespaced::<apps::Deployment>(),
    namespaced::<apps::StatefulSet>(),
    namespaced::<batch::CronJob>(),
    namespaced::<batch::Job>(),
    cluster_scoped::<rbac::ClusterRole>(),
    cluster_scoped::<rbac::ClusterRoleBinding>(),
    namespaced::<rbac::Role>(),
    namespaced::<rbac::RoleBinding>(),
    cluster_scoped::<CustomResourceDefinition>(),
];

struct BuiltIn {
    /// Group, version and kind.
    gvk: [&'static str; 3],
    plural: &'static str,
    namespaced: bool,
}

impl BuiltIn {
    fn served(&self) -> Arc<ServedKind> {
        let [group, version, kind] = self.gvk;
        let gvk = Gvk::gvk(group, version, kind);
        Arc::new(ServedKind { gvk, plural: self.plural.to_owned(), namespaced: self.namespaced })
    }
}

const fn namespaced<K: Resource<Scope = NamespaceResourceScope>>() -> BuiltIn {
    BuiltIn { gvk: [K::GROUP, K::VERSION, K::KIND], plural: K::URL_PATH_SEGMENT, namespaced: true }
}

const fn cluster_scoped<K: Resource<Scope = ClusterResourceScope>>() -> BuiltIn {
    BuiltIn { gvk: [K::GROUP, K::VERSION, K::KIND], plural: K::URL_PATH_SEGMENT, namespaced: false }
}

pub fn find(gvk: &Gvk) -> Option<Arc<ServedKind>> {
    KINDS.iter().find(|known| known.gvk == [&gvk.group, &gvk.version, &gvk.kind]).map(BuiltIn::served)
}

/// The kinds that whenready reads for its own purposes.
impl ServedKind {
    pub fn config_maps() -> Arc<Self> {
        namespaced::<core::ConfigMap>().served()
    }

    pub fn secrets() -> Arc<Self> {
        namespaced::<core::Secret>().served()
    }

    pub fn pods() -> Arc<Self> {
        namespaced::<core::Pod>().served()
    }

    pub fn namespaces() -> Arc<Self> {
        cluster_scoped::<core::Namespace>().served()
    }

    pub fn definitions() -> Arc<Self> {
        cluster_scoped::<CustomResourceDefinition>().served()
    }

    pub fn api_services() -> Arc<Self> {
        cluster_scoped::<APIService>().served()
    }

    pub(super) fn storage_classes() -> Arc<Self> {
        cluster_scoped::<storage::StorageClass>().served()
    }
}
