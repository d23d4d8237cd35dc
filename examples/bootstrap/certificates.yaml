# cert-manager, and a certificate authority for each cluster. The issuers are applied as soon as the chart can take them.
apiVersion: whenready.dev/v1alpha1
kind: ManagedManifest
metadata: {name: certificates}
spec:
  targetSelector: {matchLabels: {fleet: "true"}}
  defaultNamespace: cert-manager
  helm:
    repo: https://charts.jetstack.io
    chart: cert-manager
    version: v1.21.1
    releaseName: cert-manager
    createNamespace: true
    values: {crds: {enabled: true}}
  manifests:
    - apiVersion: cert-manager.io/v1
      kind: ClusterIssuer
      metadata: {name: selfsigned}
      spec: {selfSigned: {}}
    - apiVersion: cert-manager.io/v1
      kind: Certificate
      metadata: {name: cluster-ca}
      spec:
        isCA: true
        commonName: << target.name >>
        secretName: cluster-ca
        issuerRef: {kind: ClusterIssuer, name: selfsigned}
    - apiVersion: cert-manager.io/v1
      kind: ClusterIssuer
      metadata: {name: cluster-ca}
      spec:
        ca: {secretName: cluster-ca}
