apiVersion: whenready.dev/v1alpha1
kind: ClusterTarget
metadata: {name: prod}
spec:
  secretRef: {name: prod-kubeconfig}      # need not exist yet
---
apiVersion: whenready.dev/v1alpha1
kind: ManagedManifest
metadata: {name: issuers}
spec:
  targetRef: {name: prod}
  manifests:
    - apiVersion: cert-manager.io/v1      # its CRD need not exist yet
      kind: ClusterIssuer
      metadata: {name: selfsigned}
      spec: {selfSigned: {}}
