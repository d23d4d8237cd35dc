# From projectcontour/contour, internal/dag/extension_processor.go and internal/status/extensionstatus.go.
healthChecks:
  # Contour sums an object up in a Valid condition, for which the CRD has no printer column.
  - group: projectcontour.io
    kind: ExtensionService
    ready: >-
      self.status.conditions.exists(c, c.type == 'Valid' && c.status == 'True'
        && (!has(c.observedGeneration) || c.observedGeneration >= self.metadata.generation))
