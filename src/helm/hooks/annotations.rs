//! The annotations that make an object a Helm hook.

use std::sync::Arc;

use serde_json::Value;

use crate::{api::HookEvent, object::Desired};

pub const HOOK_ANNOTATION: &str = "helm.sh/hook";

/// Hooks of equal weight and name run in this order, as they do under Helm. Other kinds follow by name.
const KIND_ORDER: &str = "PriorityClass Namespace NetworkPolicy ResourceQuota LimitRange PodDisruptionBudget \
    ServiceAccount Secret ConfigMap StorageClass PersistentVolume PersistentVolumeClaim CustomResourceDefinition \
    ClusterRole ClusterRoleBinding Role RoleBinding Service DaemonSet Pod ReplicationController ReplicaSet \
    Deployment HorizontalPodAutoscaler StatefulSet Job CronJob IngressClass Ingress APIService \
    MutatingWebhookConfiguration ValidatingWebhookConfiguration";

pub struct Hook {
    pub object: Arc<Desired>,
    pub rules: HookRules,
}

pub struct HookRules {
    /// Empty for a hook that is only for tests or rollbacks, or that Helm does not know.
    pub events: Vec<HookEvent>,
    weight: i64,
    pub delete_before_creation: bool,
    pub delete_on_success: bool,
    pub delete_on_failure: bool,
}

impl HookRules {
    /// `None` if the object is not a hook.
    pub fn of(object: &Value) -> Option<Self> {
        let annotations = &object["metadata"]["annotations"];
        let words = |name: &str| {
            let words = annotations[name].as_str()?.split(',');
            Some(words.map(|word| word.trim().to_lowercase()).collect::<Vec<_>>())
        };
        let names = words(HOOK_ANNOTATION)?;
        let event = |name: &String| serde_json::from_value::<HookEvent>(name.as_str().into()).ok();
        let is_known = |name: &String| {
            event(name).is_some()
                || ["pre-rollback", "post-rollback", "test", "test-success"].contains(&&**name)
        };
        let policies = words("helm.sh/hook-delete-policy");
        let has_policy = |name: &str| policies.iter().flatten().any(|policy| policy == name);
        Some(Self {
            events: if names.iter().all(is_known) {
                names.iter().filter_map(event).collect()
            } else {
                Vec::new()
            },
            weight: annotations["helm.sh/hook-weight"]
                .as_str()
                .and_then(|text| text.parse().ok())
                .unwrap_or(0),
            delete_before_creation: policies.is_none() || has_policy("before-hook-creation"),
            delete_on_success: has_policy("hook-succeeded"),
            delete_on_failure: has_policy("hook-failed"),
        })
    }
}

/// Puts hooks into the order in which they run.
pub fn sort(hooks: &mut [Hook]) {
    hooks.sort_by_cached_key(|Hook { object, rules }| {
        let kind_rank = KIND_ORDER.split(' ').position(|kind| kind == object.id.kind).unwrap_or(usize::MAX);
        (rules.weight, object.id.name.clone(), kind_rank, object.id.kind.clone())
    });
}
