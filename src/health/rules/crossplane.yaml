# From crossplane/crossplane, internal/controller/apiextensions/definition/reconciler.go,
# internal/controller/apiextensions/offered/reconciler.go and cluster/crds.
healthChecks:
  # A definition is established when its composite kind is served. It is offered only if it also defines a claim.
  - group: apiextensions.crossplane.io
    kind: CompositeResourceDefinition
    ready: >-
      (has(self.spec.claimNames) ? ['Established', 'Offered'] : ['Established']).all(wanted,
        self.status.conditions.exists(c, c.type == wanted && c.status == 'True'
          && (!has(c.observedGeneration) || c.observedGeneration >= self.metadata.generation)))
