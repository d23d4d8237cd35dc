//! The built-in kinds that most manifests begin with. Every supported version of Kubernetes serves them in the
//! same place, so a first apply does not have to wait for discovery.

use k8s_openapi::{
    ClusterResourceScope, NamespaceResourceScope, Resource,
    api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core, rbac::v1 as rbac},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};

use super::ServedKind;
use crate::object::Gvk;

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

const fn namespaced<K: Resource<Scope = NamespaceResourceScope>>() -> BuiltIn {
    BuiltIn { gvk: [K::GROUP, K::VERSION, K::KIND], plural: K::URL_PATH_SEGMENT, namespaced: true }
}

const fn cluster_scoped<K: Resource<Scope = ClusterResourceScope>>() -> BuiltIn {
    BuiltIn { gvk: [K::GROUP, K::VERSION, K::KIND], plural: K::URL_PATH_SEGMENT, namespaced: false }
}

pub fn find(gvk: &Gvk) -> Option<ServedKind> {
    let known = KINDS.iter().find(|known| known.gvk == [&gvk.group, &gvk.version, &gvk.kind])?;
    Some(ServedKind { gvk: gvk.clone(), plural: known.plural.to_owned(), namespaced: known.namespaced })
}
