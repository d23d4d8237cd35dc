# A load balancer for each cluster. Its address appears beside this manifest, in a ConfigMap such as ingress-frankfurt.
apiVersion: whenready.dev/v1alpha1
kind: ManagedManifest
metadata: {name: ingress}
spec:
  targetSelector: {matchLabels: {fleet: "true"}}
  manifests:
    - apiVersion: v1
      kind: Namespace
      metadata:
        name: ingress
        labels: {pull-secret: "true"}
    - apiVersion: v1
      kind: Service
      metadata: {name: gateway, namespace: ingress}
      spec:
        type: LoadBalancer
        selector: {app: gateway}
        ports: [{port: 443}]
        loadBalancerSourceRanges: << var.allowedCIDRs | split "," >>
  outputs:
    configMapName: ingress-<< target.name >>
    values:
      - name: address
        from: {apiVersion: v1, kind: Service, namespace: ingress, name: gateway}
        value: self.status.loadBalancer.ingress[0].ip
