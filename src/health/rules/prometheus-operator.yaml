# From prometheus-operator/prometheus-operator, pkg/apis/monitoring/v1/types.go and example/prometheus-operator-crd.
healthChecks:
  # Configuration normally gets no status. Where the operator does report, each workload that selects the object says
  # whether it has accepted it.
  - group: monitoring.coreos.com
    kind: ServiceMonitor
    ready: &accepted >-
      !has(self.status) || !has(self.status.bindings) || self.status.bindings.all(b,
        !has(b.conditions) || b.conditions.all(c, c.type != 'Accepted' || c.status == 'True'))
    failed: &rejected >-
      has(self.status) && has(self.status.bindings) && self.status.bindings.exists(b,
        has(b.conditions) && b.conditions.exists(c, c.type == 'Accepted' && c.status == 'False'
          && (!has(c.observedGeneration) || c.observedGeneration >= self.metadata.generation)))
  - group: monitoring.coreos.com
    kind: PodMonitor
    ready: *accepted
    failed: *rejected
  - group: monitoring.coreos.com
    kind: Probe
    ready: *accepted
    failed: *rejected
  - group: monitoring.coreos.com
    kind: ScrapeConfig
    ready: *accepted
    failed: *rejected
  - group: monitoring.coreos.com
    kind: PrometheusRule
    ready: *accepted
    failed: *rejected
