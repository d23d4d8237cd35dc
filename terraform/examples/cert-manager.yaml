# The spec of a ManagedManifest: cert-manager's chart, and then a ClusterIssuer.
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
