//! The built-in rules: those of kstatus, made stricter where it would say healthy too early.

use super::{
    custom,
    status::Health,
    subject::{Object, require},
};
use crate::object::{Live, is_custom_group};

pub fn assess(group: &str, kind: &str, live: &Live) -> Health {
    let object = Object(live.json(), &live.json()["status"]);
    let status = require(!live.is_deleting(), || "being deleted".into()).and_then(|()| {
        object.is_observed(group == "apps" && kind != "ControllerRevision")?;
        match (group, kind) {
            ("apps", "Deployment") => object.deployment(),
            ("apps", "StatefulSet") => object.stateful_set(),
            ("apps", "DaemonSet") => object.daemon_set(),
            ("apps", "ReplicaSet") => {
                object.reaches("availableReplicas", object.replicas(), "replicas available")
            }
            ("batch", "Job") => object.job(),
            ("", "Pod") => object.pod(),
            ("", "PersistentVolumeClaim") => object.claim(),
            ("apiextensions.k8s.io", "CustomResourceDefinition") => object.definition(),
            ("apiregistration.k8s.io", "APIService") => object.has("Available"),
            _ if is_custom_group(group) => custom::assess(group, kind, object),
            _ => Ok(()),
        }
    });
    status.err().unwrap_or(Health::Healthy)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{health::status::ExpectedStatus, text::yaml};

    /// One case a line: group and kind, the object at generation 2, and the expected status.
    const CASES: &str = "
/ConfigMap | | healthy
/ConfigMap | metadata: {deletionTimestamp: x} | Progressing: being deleted
apps/Deployment | spec: {replicas: 0} | Progressing: its controller has not seen this generation yet
apps/Deployment | status: {observedGeneration: 1, updatedReplicas: 1, availableReplicas: 1} | Progressing: its controller has not seen this generation yet
apps/Deployment | status: {observedGeneration: 2, replicas: 2, updatedReplicas: 1, availableReplicas: 1} | Progressing: old replicas are still running
apps/Deployment | status: {observedGeneration: 2, updatedReplicas: 1} | Progressing: 0 of 1 replicas available
apps/Deployment | status: {observedGeneration: 2, updatedReplicas: 1, availableReplicas: 1} | healthy
apps/Deployment | status: {observedGeneration: 2, conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]} | Unhealthy: Progressing is False: ProgressDeadlineExceeded
apps/StatefulSet | status: {observedGeneration: 2, readyReplicas: 1} | Progressing: 0 of 1 replicas updated
apps/StatefulSet | spec: {updateStrategy: {rollingUpdate: {partition: 1}}}, status: {observedGeneration: 2, readyReplicas: 1} | healthy
apps/DaemonSet | status: {observedGeneration: 2, desiredNumberScheduled: 3, updatedNumberScheduled: 3, numberAvailable: 2} | Progressing: 2 of 3 pods available
batch/Job | status: {active: 1} | Progressing: Complete is not True
batch/Job | status: {conditions: [{type: Complete, status: 'True'}]} | healthy
batch/Job | status: {conditions: [{type: Failed, status: 'True', message: oops}]} | Unhealthy: Failed is True: oops
/Pod | status: {phase: Running, containerStatuses: [{state: {waiting: {reason: CrashLoopBackOff}}}]} | Unhealthy: a container keeps crashing
/PersistentVolumeClaim | status: {phase: Pending} | Progressing: not bound
a.io/Issuer | | Progressing: no Ready condition yet
a.io/Issuer | status: 7 | Progressing: no Ready condition yet
a.io/Issuer | status: {conditions: [{type: Ready, status: 'True', observedGeneration: 1}]} | Progressing: its Ready condition is for an older generation
a.io/Issuer | status: {conditions: [{type: Ready, status: 'True', observedGeneration: 2}]} | healthy
a.io/Issuer | status: {conditions: [{type: Ready, status: 'False', message: no account}]} | Progressing: Ready is not True: no account
a.io/Issuer | status: {conditions: [{type: Stalled, status: 'True'}]} | Unhealthy: Stalled is True
apps/Deployment | status: {observedGeneration: 2, conditions: [{type: ReplicaFailure, status: 'True', message: over quota}]} | Unhealthy: ReplicaFailure is True: over quota
batch/Job | spec: {suspend: true} | healthy
source.toolkit.fluxcd.io/HelmRepository | spec: {type: oci} | healthy
a.io/Issuer | status: {conditions: [{type: Ready, status: 'False', reason: ErrRegisterACMEAccount}]} | Unhealthy: Ready is not True: ErrRegisterACMEAccount
a.io/Bucket | status: {conditions: [{type: Ready, status: 'True'}, {type: Synced, status: 'False', reason: ReconcileError}]} | Unhealthy: Synced is not True: ReconcileError
a.io/Thing | status: {conditions: [{type: Ready, status: 'True'}, {type: Degraded, status: 'True'}]} | Unhealthy: Degraded is True
a.io/Thing | status: {conditions: [{type: Ready, status: 'True'}, {type: Degraded, status: 'True', observedGeneration: 1}]} | healthy
a.io/Thing | status: {conditions: [{type: Available, status: 'False'}]} | Progressing: Available is not True
a.io/Thing | status: {phase: Provisioning} | Progressing: it is not in a healthy state: Provisioning
a.io/Thing | status: {state: ConfigError} | Unhealthy: it is not in a healthy state: ConfigError
argoproj.io/Application | status: {health: {status: Degraded}} | Unhealthy: it is not in a healthy state: Degraded
argoproj.io/Application | status: {conditions: [{type: ComparisonError, message: no such path}]} | Unhealthy: ComparisonError is True: no such path
gateway.networking.k8s.io/Gateway | status: {conditions: [{type: Accepted, status: Unknown, reason: Pending}]} | Progressing: Accepted is not True: Pending
gateway.networking.k8s.io/Gateway | status: {conditions: [{type: Accepted, status: 'False', reason: Invalid}]} | Unhealthy: Accepted is not True: Invalid
gateway.networking.k8s.io/HTTPRoute | status: {parents: []} | Progressing: its controller has not seen it yet
gateway.networking.k8s.io/HTTPRoute | status: {parents: [{conditions: [{type: ResolvedRefs, status: 'False', reason: BackendNotFound}]}]} | Progressing: ResolvedRefs is not True: BackendNotFound
gateway.networking.k8s.io/HTTPRoute | status: {parents: [{conditions: [{type: Accepted, status: 'True', observedGeneration: 1}]}]} | Progressing: its controller has not seen it yet
a.io/Route | spec: {parentRefs: [{name: b}]}, status: {conditions: [{type: Ready, status: 'True'}], parents: [{parentRef: {name: a}, conditions: [{type: Accepted, status: 'False', observedGeneration: 1}]}, {parentRef: {name: b}, conditions: [{type: Accepted, status: 'True'}]}]} | healthy
a.io/Route | spec: {parentRefs: [{name: a}, {name: b}]}, status: {parents: [{parentRef: {name: a}, conditions: [{type: Accepted, status: 'True', observedGeneration: 1}]}, {parentRef: {name: b}, conditions: [{type: Accepted, status: 'True'}]}]} | Progressing: its Accepted condition is for an older generation
a.io/RetryPolicy | status: {ancestors: []} | Progressing: its controller has not seen it yet
a.io/Thing | status: {conditions: [{type: Running, status: 'True', reason: Running, ansibleResult: {}}]} | Progressing: Running is True: Running
a.io/Thing | status: {compliant: NonCompliant} | Unhealthy: it is not in a healthy state: NonCompliant
a.io/Thing | status: {currentState: The volume is not attached} | Progressing: it is not in a healthy state: The volume is not attached
a.io/Thing | status: {jobResult: {status: canceled}} | Unhealthy: it is not in a healthy state: canceled
a.io/Thing | status: {memberStatuses: [{health: Healthy}, {health: Unhealthy}]} | Unhealthy: it is not in a healthy state: Unhealthy
a.io/Thing | status: {conditions: [{type: Ready, status: 'True'}], memberStatuses: [{health: Unhealthy}]} | healthy
a.io/Thing | status: {tasksReady: 1/3} | Progressing: 1 of 3 ready
a.io/Thing | status: {conditions: [{type: PodsHealthy, status: 'False'}]} | Progressing: PodsHealthy is not True
a.io/Thing | status: {conditions: [{type: Ready, status: 'True'}, {type: BackupReady, status: 'False'}]} | healthy
a.io/Thing | status: {conditions: [{type: UpdateAvailable, status: 'False'}, {type: Degraded, status: 'False', reason: NoErrors}]} | Progressing: no Ready condition yet
a.io/Thing | status: {conditions: [{type: Published, status: 'False', reason: PublishError}]} | Unhealthy: Published is False: PublishError
a.io/Thing | spec: {replicas: 0}, status: {conditions: [{type: Ready, status: 'True'}, {type: Available, status: 'False'}]} | healthy
a.io/Thing | spec: {replicas: 3}, status: {readyReplicas: 2} | Progressing: 2 of 3 replicas ready
a.io/Thing | status: {lastBackupStatus: Failed, conditions: [{type: Ready, status: 'True'}]} | healthy
a.io/Thing | status: {readyToUse: false} | Progressing: status.readyToUse is false
argoproj.io/Rollout | status: {observedGeneration: '1', phase: Healthy} | Progressing: its controller has not seen this generation yet
argoproj.io/Rollout | status: {conditions: [{type: Progressing, status: 'False', reason: RolloutAborted}]} | Unhealthy: Progressing is False: RolloutAborted
cluster.x-k8s.io/Machine | status: {failureMessage: no quota} | Unhealthy: its status reports a failure: no quota
keda.sh/ScaledObject | status: {conditions: [{type: Ready, status: 'True'}, {type: Active, status: 'False'}]} | healthy
keda.sh/ScaledObject | status: {conditions: [{type: Ready, status: 'True'}, {type: Fallback, status: 'True'}]} | Unhealthy: Fallback is True
operators.coreos.com/Subscription | status: {state: UpgradePending} | Progressing: it is not in a healthy state: UpgradePending";

    /// These are for a kind whose CRD prints nothing, so an object without any report is healthy.
    const CASES_WITHOUT_COLUMNS: &str = "
a.io/Thing | | healthy
a.io/Thing | status: {phase: Inconclusive} | Unhealthy: it is not in a healthy state: Inconclusive
a.io/Thing | status: {state: Unknown} | Progressing: it is not in a healthy state: Unknown
a.io/Thing | status: {state: NOT_FOUND} | Progressing: it is not in a healthy state: NOT_FOUND
a.io/Thing | status: {state: Running, backupStatus: Unknown} | healthy
a.io/Thing | status: {state: Unknown, conditions: [{type: Ready, status: 'True'}]} | healthy
a.io/Thing | status: {state: 2, reportedBy: edge} | Unhealthy: it is not in a healthy state: Rejected
a.io/Thing | status: {statuses: {one: {state: 3, reportedBy: edge}}} | Progressing: it is not in a healthy state: Warning
a.io/Thing | status: {state: 9, reportedBy: edge} | healthy
a.io/Thing | status: {state: 2} | healthy
a.io/Thing | spec: {phase: failure}, status: {phase: failure} | healthy
a.io/Thing | spec: {phase: success}, status: {phase: failure} | Unhealthy: it is not in a healthy state: failure
a.io/Thing | status: {modelStatus: {transitionStatus: InvalidSpec}} | Unhealthy: it is not in a healthy state: InvalidSpec
a.io/Thing | status: {errMsg: no route} | Unhealthy: its status reports a failure: no route
a.io/Thing | status: {error: ''} | healthy
a.io/Thing | status: {phase: Running, errorMessage: no route} | healthy
a.io/Thing | status: {NoMatchingInstances: true} | Progressing: its selector matches no instance
a.io/Thing | status: {conditions: [{type: NoMatchingInstance, status: 'True'}]} | Progressing: NoMatchingInstance is True
a.io/Thing | status: {conditions: [{type: ACK.Terminal, status: 'True', message: bad name}]} | Unhealthy: a condition is True: bad name
a.io/Thing | status: {conditions: [{type: Progressing, status: 'True', reason: ReplicaSetUpdated}]} | Progressing: Progressing is True: ReplicaSetUpdated
a.io/Thing | status: {conditions: [{type: Progressing, status: 'True', reason: NewReplicaSetAvailable}]} | healthy
a.io/Thing | status: {conditions: [{type: Paused, status: 'True'}, {type: PodsHealthy, status: Unknown}]} | healthy
a.io/Thing | status: {conditions: [{type: Paused, status: 'True'}, {type: PodsHealthy, status: 'False'}]} | Progressing: PodsHealthy is not True
a.io/Thing | status: {conditions: [{type: Paused, status: 'False'}, {type: PodsHealthy, status: Unknown}]} | Progressing: PodsHealthy is not True
a.io/SweepJob | status: {active: 2} | Progressing: it is still running
a.io/Pool | status: {active: 2} | healthy
a.io/Thing | status: {replicas: 4, updatedReplicas: 1} | Progressing: 1 of 4 replicas updated
a.io/Thing | status: {replicas: 4, updatedReplicas: 1, expectedUpdatedReplicas: 1} | healthy
a.io/Thing | spec: {updateStrategy: {rollingUpdate: {partition: 3}}}, status: {replicas: 4, updatedReplicas: 1} | healthy
a.io/Thing | spec: {nodeSets: [{count: 1}, {count: 6}]}, status: {availableNodes: 4} | Progressing: 4 of 7 nodes available
a.io/Thing | spec: {nodeSets: [{count: 1}]} | healthy
a.io/Thing | status: {racks: {a: {members: 2, readyMembers: 2}, b: {members: 2, readyMembers: 1}}} | Progressing: 1 of 2 members of a rack ready
a.io/Thing | metadata: {annotations: {rollout.argoproj.io/workload-generation: '8'}}, status: {workloadObservedGeneration: '7'} | Progressing: its controller has not seen its changed workload yet
a.io/Thing | metadata: {annotations: {rollout.argoproj.io/workload-generation: '8'}}, status: {workloadObservedGeneration: '8'} | healthy
a.io/Bucket | spec: {forProvider: {}} | Progressing: no Ready condition yet
kyverno.io/Policy | | Progressing: no Ready condition yet
kyverno.io/CleanupPolicy | | healthy
policies.kyverno.io/Policy | | healthy
rabbitmq.com/TopicPermission | | Progressing: no Ready condition yet
sqs.services.k8s.aws/Queue | | Progressing: no ACK.ResourceSynced condition yet
services.k8s.aws/FieldExport | | healthy
gateway.solo.io/VirtualService | | Progressing: its controller has not seen it yet
gateway.solo.io/VirtualService | status: {state: 1, reportedBy: edge} | healthy
gloo.solo.io/Upstream | | healthy
grafana.integreatly.org/GrafanaFolder | status: {hash: ''} | Progressing: its controller has not seen it yet
grafana.integreatly.org/GrafanaFolder | status: {hash: abc} | healthy
apps.openshift.io/DeploymentConfig | status: {conditions: [{type: Progressing, status: Unknown}]} | Progressing: Progressing is not True
apps.openshift.io/DeploymentConfig | spec: {replicas: 0} | healthy
minio.min.io/Tenant | | Progressing: its controller has not seen it yet
minio.min.io/Tenant | status: {currentState: Odd} | Progressing: status.currentState is not Initialized: Odd
minio.min.io/Tenant | status: {currentState: Initialized} | healthy
trident.netapp.io/TridentBackendConfig | status: {lastOperationStatus: Failed} | Unhealthy: it is not in a healthy state: Failed
kafka.banzaicloud.io/KafkaCluster | status: {brokersState: {a: {configurationState: ConfigInSync}, b: {}}} | Progressing: status.brokersState.*.configurationState is not ConfigInSync
promoter.argoproj.io/ArgoCDCommitStatus | status: {conditions: [{type: Ready, status: 'True'}]} | Progressing: no status.applicationsSelected.*.name yet
promoter.argoproj.io/ArgoCDCommitStatus | status: {conditions: [{type: Ready, status: 'True'}], applicationsSelected: [{name: shop}]} | healthy";

    #[test]
    fn each_object_gets_its_status() {
        check(CASES, ExpectedStatus::ReadyCondition);
    }

    #[test]
    fn conventions_and_known_kinds_need_no_printer_columns() {
        check(CASES_WITHOUT_COLUMNS, ExpectedStatus::None);
    }

    fn check(cases: &str, columns: ExpectedStatus) {
        for case in cases.trim().lines() {
            let [kind, fields, expected] = case.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
                panic!("{case}")
            };
            let (group, kind) = kind.split_once('/').unwrap();
            let text = format!("{{metadata: {{generation: 2}}, {fields}}}");
            let live = serde_json::from_str(&yaml::to_json(&text, 1, 9999).unwrap().unwrap().json).unwrap();
            let status = assess(group, kind, &live).status(columns, false);
            let actual =
                status.map_or_else(|b| format!("{}: {}", b.reason, b.message), |()| "healthy".into());
            assert_eq!(actual, expected, "{case}");
        }
    }

    #[test]
    fn a_controllers_words_about_secret_content_are_not_repeated() {
        let status = serde_json::json!({"conditions": [{"type": "Ready", "message": "bad key hunter2"}]});
        let health = assess("a.io", "Issuer", &Live::of(serde_json::json!({"status": status})));
        assert_eq!(health.status(ExpectedStatus::None, true).unwrap_err().message, "Ready is not True");
    }
}
