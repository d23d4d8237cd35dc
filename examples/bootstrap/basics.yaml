# It changes two things that the cloud installs, and hands out the Secret pull-secret, which you create beside it.
apiVersion: whenready.dev/v1alpha1
kind: ManagedManifest
metadata: {name: basics}
spec:
  targetSelector: {matchLabels: {fleet: "true"}}
  manifests:
    - apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: coredns
        namespace: kube-system
        annotations: {whenready.dev/mode: Patch}
      spec: {replicas: 3}
    - apiVersion: storage.k8s.io/v1
      kind: StorageClass
      metadata:
        name: legacy
        annotations: {whenready.dev/mode: Absent}
  copy:
    - secretRef: {name: pull-secret}
      namespaces: [default]
      namespaceSelector: {matchLabels: {pull-secret: "true"}}
