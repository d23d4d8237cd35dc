//! What to do about each root cause.

use crate::{api::Reason, object::SUSPEND_ANNOTATION, target::IMMUTABLE};

pub const NOT_RECONCILED: &str = "The operator has not reconciled this resource yet. \
    If this persists, check that the operator is running and watches this namespace.";

const RECREATE: &str = "Take the change back, or add the annotation whenready.dev/recreate: \"true\" to have the object recreated.";

fn may_need_recreating(message: &str) -> bool {
    message.contains(IMMUTABLE) && !message.contains("is not recreated")
}

#[expect(clippy::too_many_lines, reason = "it is one table")]
pub fn on(reason: Reason, message: &str) -> Option<&'static str> {
    Some(match reason {
        Reason::SecretNotFound => {
            "Create the Secret in this namespace, or wait for the cluster's provisioner to create it."
        }
        Reason::CredentialsIncomplete if message.contains("ServiceAccount") => {
            "Create that ServiceAccount, or wait for it."
        }
        Reason::CredentialsIncomplete => {
            "Add the missing data to the Secret, or wait for the cluster's provisioner to add it."
        }
        Reason::CredentialsInvalid => {
            "Fix the Secret, or set spec.secretRef.key to the key that holds the kubeconfig."
        }
        Reason::CredentialsNotAllowed => {
            "Put a token or a client certificate in the Secret, or set spec.auth. If the message names a flag, change that flag on the operator."
        }
        Reason::Unreachable => {
            "Wait for the cluster, or check that the operator's pod can reach this address."
        }
        Reason::TlsFailed => "Check the CA in the Secret, and spec.tlsServerName.",
        Reason::Unauthorized => {
            "Put valid credentials in the Secret. To have them renewed automatically, set spec.auth."
        }
        Reason::ClusterMismatch => "If this is the right cluster, update spec.clusterID.",
        Reason::ResponseTooLarge => {
            "Check that this address is the right API server, and how many objects the cluster has."
        }
        Reason::InvalidTarget => "Fix that field of the ClusterTarget. Drift is still repaired meanwhile.",
        Reason::NotShared => {
            "Ask the owner to list this namespace in spec.share, or delete this ClusterTarget. Its objects stay on the cluster."
        }
        Reason::WaitingForNodes => "Wait for the nodes, or lower spec.minReadyNodes.",
        Reason::NoTargets => "Label a ClusterTarget in this namespace to match, or change the selector.",
        Reason::WaitingForTarget => "Create the ClusterTarget in this namespace, or correct spec.targetRef.",
        Reason::WaitingForSource => {
            "Create the ConfigMap or Secret in this namespace, or add the missing data to it."
        }
        Reason::WaitingForVariable => "Set the variable on the manifest or the target, or give it a default.",
        Reason::WaitingForDependency => {
            "Create that ManagedManifest and make it select this target, or see why it is not ready with `whenready status`."
        }
        Reason::WaitingForObject => {
            "Wait for that object, or check its name. The manifest lists it in spec.waitFor, or uses the mode Patch for it."
        }
        Reason::WaitingForKind => "Install its CRD on the target, or check apiVersion and kind.",
        Reason::WaitingForNamespace => {
            "Add the Namespace to the manifest, or create it on the target. For a chart, set helm.createNamespace."
        }
        Reason::WaitingForWebhook => {
            "Wait for the webhook's pods on the target, or see why they do not start."
        }
        Reason::WaitingForOutput => {
            "Wait for the object to have that value, or check the expression in spec.outputs."
        }
        Reason::WaitingForWindow => {
            "Wait. To go on now, run `whenready unfreeze TARGET`, or edit the target's spec.windows."
        }
        Reason::Progressing => "Wait. If this persists, check the object and its controller on the target.",
        Reason::Unhealthy => "Look at the object and its events on the target.",
        Reason::Drifted => {
            "To apply the object again, run `whenready reconcile NAME`. To allow the change, list the field in spec.ignoreFields."
        }
        Reason::Conflict => {
            "Set the same value in both places, or remove the field or the object from one of them."
        }
        Reason::Forbidden => "Grant the target's credentials this permission.",
        Reason::ApplyFailed if may_need_recreating(message) => RECREATE,
        Reason::ApplyFailed => "Fix the object, or the policy that rejects it.",
        Reason::InvalidManifest => {
            "Fix the manifest; `whenready validate -f FILE` shows the line. Nothing was changed."
        }
        Reason::FetchFailed => "Check the address, the version and the credentials. Nothing was changed.",
        Reason::DecryptionFailed => {
            "Check that `sops decrypt` opens the file with a key from the Secret that decrypt names. Nothing was changed."
        }
        Reason::VerificationFailed => {
            "Sign the content with a key from the Secret that verify names, or add its public key there. Nothing was changed."
        }
        Reason::RenderFailed => {
            "Fix the values, the chart or the kustomization; `helm template` or `kustomize build` shows any details that the message omits. Nothing was changed."
        }
        Reason::HookFailed => {
            "Look at the hook's pods and their logs on the target. The hook is retried automatically."
        }
        Reason::Deleting => {
            "Wait, or remove whatever blocks the object's deletion on the target, such as a finalizer."
        }
        Reason::RollingOut => "Wait. `whenready rollout status NAME` shows the progress of each stage.",
        Reason::AwaitingApproval => "To continue, run `whenready rollout approve NAME`.",
        Reason::Halted => "Fix the failed targets or the manifest, or run `whenready rollout undo NAME`.",
        Reason::RolledBack => "Fix the manifest. Its next edit starts a new rollout.",
        Reason::RevisionMissing => {
            "Restore the Secrets in the operator's namespace, or roll out a new revision. Nothing was deleted."
        }
        Reason::RemovalHeld if message.contains("deletionPolicy is Confirm") => {
            "Approve the deletion, or wait until the manifest is gone and then apply it again."
        }
        Reason::RemovalHeld => "Undo the change, or allow the removal with `whenready rollout approve NAME`.",
        Reason::ListFailed => {
            "Check the operator's permissions, and that the API server can serve this kind. Nothing was removed."
        }
        Reason::Suspended if message.contains(SUSPEND_ANNOTATION) => {
            "To resume, remove the annotation from the object on the target."
        }
        Reason::Suspended => {
            "To resume, run `whenready resume NAME`, or `whenready resume --target NAME` for a target."
        }
        Reason::Connected
        | Reason::Ready
        | Reason::ClusterReplaced
        | Reason::CredentialsExpiring
        | Reason::Repaired
        | Reason::Pruned
        | Reason::Kept
        | Reason::Abandoned
        | Reason::Overwritten
        | Reason::ServerWarning
        | Reason::SchemaNotChecked
        | Reason::RenderMissing
        | Reason::ReleaseNotRecorded
        | Reason::NotifyFailed => return None,
    })
}

/// For the reasons that mean something else on a TargetGenerator.
pub fn on_generator(reason: Reason) -> Option<&'static str> {
    Some(match reason {
        Reason::CredentialsNotAllowed => {
            "Add this namespace to the chart value fleetNamespaces, or remove spec.namespaceSelector."
        }
        Reason::WaitingForKind => "Install Cluster API in this cluster.",
        Reason::Conflict => {
            "Delete that ClusterTarget so that the generator can create its own, or change the selector."
        }
        Reason::ApplyFailed => "Fix spec.template or the source, or check the operator's permissions.",
        Reason::InvalidManifest => "Fix the generator. No target was changed.",
        Reason::Progressing => {
            "Wait. The old ClusterTarget is deleted once the manifests that are being deleted have been removed from its cluster."
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_fault_in_a_ready_condition_is_degraded_in_argo_cd_and_raises_an_alert() {
        let read = |path| std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let (health, alerts) =
            (read("examples/argocd/health.yaml"), read("charts/whenready/templates/monitoring.yaml"));
        let all: Vec<Reason> =
            serde_json::from_value(schemars::schema_for!(Reason).get("enum").cloned().unwrap()).unwrap();
        // That one is a reason of the condition `Degraded`.
        for reason in
            all.into_iter().filter(|reason| on(*reason, "").is_some() && *reason != Reason::ResponseTooLarge)
        {
            assert_eq!(health.contains(&format!(" {reason} = true")), reason.is_fault(), "{reason}");
            assert!(!reason.is_fault() || alerts.contains(&reason.to_string()), "{reason}");
        }
    }
}
