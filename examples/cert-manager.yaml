apiVersion: whenready.dev/v1alpha1
kind: ClusterTarget
metadata: {name: prod}
spec:
  secretRef: {name: prod-kubeconfig}      # need not exist yet
---
apiVersion: whenready.dev/v1alpha1
kind: ManagedManifest
metadata: {name: cert-manager}
spec:
  targetRef: {name: prod}
  defaultNamespace: cert-manager
  helm:
    repo: https://charts.jetstack.io
    chart: cert-manager
    version: v1.21.1
    createNamespace: true
    values: {crds: {enabled: true}}
  manifests:
    - apiVersion: cert-manager.io/v1      # applied as soon as the chart's CRD and webhook can take it
      kind: ClusterIssuer
      metadata: {name: selfsigned}
      spec: {selfSigned: {}}
