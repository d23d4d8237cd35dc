# cert-manager, pkg/apis/certmanager/v1. Each of these always gets a Ready condition.
healthChecks:
  # A certificate that is being renewed is still valid, so Issuing does not count.
  - group: cert-manager.io
    kind: Certificate
    ready: &ready >-
      self.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True' &&
        (!has(c.observedGeneration) || c.observedGeneration >= self.metadata.generation))
  - {group: cert-manager.io, kind: Issuer, ready: *ready}
