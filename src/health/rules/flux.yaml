# From fluxcd/source-controller, internal/controller/helmrepository_controller.go and config/crd/bases.
healthChecks:
  # The controller has nothing to do for an OCI repository and empties its status, though the CRD has a Ready column.
  - group: source.toolkit.fluxcd.io
    kind: HelmRepository
    ready: >-
      (has(self.spec.type) && self.spec.type == 'oci')
      || self.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True'
        && (!has(c.observedGeneration) || c.observedGeneration >= self.metadata.generation))
