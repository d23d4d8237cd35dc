//! What a kind is for, and so when it is applied and removed.

use super::id::ObjectId;

/// Objects are applied in this order, and removed in reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Namespaces and CRDs: what other objects live in.
    Definitions,
    /// Accounts, RBAC, configuration and classes: what workloads refer to.
    Configuration,
    Rest,
    /// Webhook configurations and APIServices: what can block requests for the others.
    Interceptors,
}

impl ObjectId {
    pub fn stage(&self) -> Stage {
        match self.group_kind() {
            ("", "Namespace") | ("apiextensions.k8s.io", "CustomResourceDefinition") => Stage::Definitions,
            ("", "ServiceAccount" | "ConfigMap" | "Secret" | "LimitRange" | "ResourceQuota")
            | ("rbac.authorization.k8s.io", _) => Stage::Configuration,
            (group, kind) if group.ends_with(".k8s.io") && kind.ends_with("Class") => Stage::Configuration,
            ("admissionregistration.k8s.io", _) | ("apiregistration.k8s.io", "APIService") => {
                Stage::Interceptors
            }
            _ => Stage::Rest,
        }
    }

    pub fn is_secret(&self) -> bool {
        self.group_kind() == ("", "Secret")
    }

    pub fn is_workload(&self) -> bool {
        matches!(
            self.group_kind(),
            ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
                | ("batch", "Job" | "CronJob")
                | ("", "Pod" | "ReplicationController")
        )
    }

    /// Deleting one of these destroys more than the object itself.
    pub fn holds_data(&self) -> bool {
        self.stage() == Stage::Definitions
            || matches!(self.group_kind(), ("", "PersistentVolume" | "PersistentVolumeClaim"))
    }

    /// A guess, for when there is no cluster to ask. A custom kind counts if it is named as such kinds usually are.
    pub fn seems_cluster_scoped(&self) -> bool {
        const BUILT_IN: [&str; 12] = [
            "CSIDriver",
            "CSINode",
            "CertificateSigningRequest",
            "FlowSchema",
            "IPAddress",
            "Node",
            "PersistentVolume",
            "PriorityLevelConfiguration",
            "ResourceSlice",
            "ServiceCIDR",
            "StorageVersion",
            "VolumeAttachment",
        ];
        matches!(self.stage(), Stage::Definitions | Stage::Interceptors)
            || (self.stage() == Stage::Configuration && self.kind.ends_with("Class"))
            || (self.kind.starts_with("Cluster") && self.kind != "Cluster")
            || (!self.is_custom() && BUILT_IN.contains(&&*self.kind))
    }

    pub fn is_custom(&self) -> bool {
        is_custom_group(&self.group)
    }
}

/// Whether the group comes from a CRD or an APIService rather than from Kubernetes itself.
pub fn is_custom_group(group: &str) -> bool {
    const BUILT_IN: [&str; 17] = [
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "authentication",
        "authorization",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "internal.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
    ];
    group.contains('.') && !group.strip_suffix(".k8s.io").is_some_and(|name| BUILT_IN.contains(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_judged_with_its_group() {
        let id = |group, kind| ObjectId::new(group, kind, "", "a");
        assert_eq!(id("", "Namespace").stage(), Stage::Definitions);
        assert_eq!(id("servicebus.azure.com", "Namespace").stage(), Stage::Rest);
        assert_eq!(id("storage.k8s.io", "StorageClass").stage(), Stage::Configuration);
        assert!(id("gateway.networking.k8s.io", "Gateway").is_custom());
        assert!(!id("networking.k8s.io", "Ingress").is_custom());
    }
}
