# A quota for every cluster, which changes on staging first. docs/rollouts.md takes it through three changes.
apiVersion: whenready.dev/v1alpha1
kind: ClusterTarget
metadata:
  name: staging-1
  labels: {tier: staging}
spec:
  secretRef: {name: staging-1-kubeconfig}
---
apiVersion: whenready.dev/v1alpha1
kind: ClusterTarget
metadata:
  name: production-1
  labels: {tier: production}
spec:
  secretRef: {name: production-1-kubeconfig}
---
apiVersion: whenready.dev/v1alpha1
kind: ManagedManifest
metadata: {name: quota}
spec:
  targetSelector: {}
  rollout:
    stages:
      - name: staging
        selector: {matchLabels: {tier: staging}}
        soak: 5s                  # minutes or hours, in a real fleet
      - name: production
        selector: {matchLabels: {tier: production}}
        approval: Manual
        maxConcurrent: 25%
  variables: {memory: 16Gi}
  manifests:
    - apiVersion: v1
      kind: Namespace
      metadata: {name: team-a}
    - apiVersion: v1
      kind: ResourceQuota
      metadata: {name: memory, namespace: team-a}
      spec:
        hard:
          requests.memory: << var.memory >>
