# One manifest for every production cluster, with a value that differs on each.
apiVersion: whenready.dev/v1alpha1
kind: ClusterTarget
metadata:
  name: frankfurt
  labels: {tier: production}
spec:
  secretRef: {name: frankfurt-kubeconfig}
  variables: {zone: "004"}
---
apiVersion: whenready.dev/v1alpha1
kind: ManagedManifest
metadata: {name: cluster-info}
spec:
  targetSelector:
    matchLabels: {tier: production}
  manifests:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: cluster-info}
      data:
        cluster: << target.name >>
        zone: << var.zone | default "none" >>
