# From kubernetes-sigs/gateway-api, apis/v1/shared_types.go and config/crd/experimental.
healthChecks:
  # A route has no printer column for its status. Each parent that it names must have accepted this generation. The
  # entry of a former parent may stay behind, so older conditions do not count. Nobody reports on a route without parents.
  - group: gateway.networking.k8s.io
    kind: HTTPRoute
    ready: &route >-
      !has(self.status) || !has(self.status.parents)
      ? (!has(self.spec.parentRefs) || size(self.spec.parentRefs) == 0)
        && !(has(self.spec.useDefaultGateways) && self.spec.useDefaultGateways == 'All')
      : self.status.parents.all(p, p.conditions.all(c,
          (has(c.observedGeneration) && c.observedGeneration < self.metadata.generation)
          || (c.type in ['Accepted', 'ResolvedRefs', 'Programmed'] ? c.status == 'True'
            : c.type != 'PartiallyInvalid' || c.status != 'True')))
        && (!has(self.spec.parentRefs) || [self.status.parents.map(p,
          p.conditions.exists(c, c.type == 'Accepted'
            && (!has(c.observedGeneration) || c.observedGeneration >= self.metadata.generation)),
          p.parentRef.name)].all(reported, self.spec.parentRefs.all(ref, ref.name in reported)))
  - group: gateway.networking.k8s.io
    kind: GRPCRoute
    ready: *route
  - group: gateway.networking.k8s.io
    kind: TLSRoute
    ready: *route
  - group: gateway.networking.k8s.io
    kind: TCPRoute
    ready: *route
  - group: gateway.networking.k8s.io
    kind: UDPRoute
    ready: *route
