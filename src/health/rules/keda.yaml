# From kedacore/keda, apis/keda/v1alpha1/condition_types.go, pkg/fallback/fallback.go and config/crd/bases.
healthChecks:
  # A true Fallback condition means that a trigger does not work and a fixed number of replicas stands in for it.
  - group: keda.sh
    kind: ScaledObject
    ready: >-
      self.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')
      && !self.status.conditions.exists(c, c.type == 'Fallback' && c.status == 'True')
  # The status of these only lists the objects that use them.
  - group: keda.sh
    kind: TriggerAuthentication
    ready: "true"
  - group: keda.sh
    kind: ClusterTriggerAuthentication
    ready: "true"
