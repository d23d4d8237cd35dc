# From kyverno/kyverno, pkg/controllers/policystatus, pkg/controllers/cleanup/controller.go and config/crds.
healthChecks:
  # The policies that are written in CEL keep their ready flag one level down.
  - group: policies.kyverno.io
    kind: ValidatingPolicy
    ready: &ready self.status.conditionStatus.ready
  - group: policies.kyverno.io
    kind: MutatingPolicy
    ready: *ready
  - group: policies.kyverno.io
    kind: GeneratingPolicy
    ready: *ready
  - group: policies.kyverno.io
    kind: ImageValidatingPolicy
    ready: *ready
  - group: policies.kyverno.io
    kind: NamespacedValidatingPolicy
    ready: *ready
  - group: policies.kyverno.io
    kind: NamespacedMutatingPolicy
    ready: *ready
  - group: policies.kyverno.io
    kind: NamespacedGeneratingPolicy
    ready: *ready
  - group: policies.kyverno.io
    kind: NamespacedImageValidatingPolicy
    ready: *ready
  # The controller only notes when these last ran.
  - group: kyverno.io
    kind: CleanupPolicy
    ready: "true"
  - group: kyverno.io
    kind: ClusterCleanupPolicy
    ready: "true"
