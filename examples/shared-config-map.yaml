# One key in a ConfigMap that somebody else made. Its other keys stay, and it is never deleted.
apiVersion: whenready.dev/v1alpha1
kind: ManagedManifest
metadata: {name: admins}
spec:
  targetRef: {name: prod}
  waitFor:
    - {apiVersion: v1, kind: ConfigMap, namespace: kube-system, name: aws-auth}
  yaml: |
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: aws-auth, namespace: kube-system}
    data:
      mapUsers: |
        - {userarn: "arn:aws:iam::111122223333:user/admin", groups: ["system:masters"]}
