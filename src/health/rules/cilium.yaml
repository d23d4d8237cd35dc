# From cilium/cilium, pkg/k8s/apis/cilium.io/v2/cnp_types.go.
healthChecks:
  # The status of a policy is optional and does not tell whether it is enforced. Only a false Valid condition counts.
  - group: cilium.io
    kind: CiliumNetworkPolicy
    ready: "true"
    failed: &invalid >-
      has(self.status) && has(self.status.conditions)
      && self.status.conditions.exists(c, c.type == 'Valid' && c.status == 'False')
  - group: cilium.io
    kind: CiliumClusterwideNetworkPolicy
    ready: "true"
    failed: *invalid
