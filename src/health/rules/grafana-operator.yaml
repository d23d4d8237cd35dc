# From grafana/grafana-operator, controllers/controller_shared.go and config/crd/bases.
healthChecks:
  # Each of these has a condition of its own, such as DashboardSynchronized, and no printer column for it. Suspending an
  # object replaces its conditions.
  - group: grafana.integreatly.org
    kind: GrafanaDashboard
    ready: &synchronized >-
      self.status.conditions.exists(c, (c.type.endsWith('Synchronized') || c.type == 'Suspended') && c.status == 'True'
        && (!has(c.observedGeneration) || c.observedGeneration >= self.metadata.generation))
  - group: grafana.integreatly.org
    kind: GrafanaDatasource
    ready: *synchronized
  - group: grafana.integreatly.org
    kind: GrafanaFolder
    ready: *synchronized
  - group: grafana.integreatly.org
    kind: GrafanaAlertRuleGroup
    ready: *synchronized
  - group: grafana.integreatly.org
    kind: GrafanaContactPoint
    ready: *synchronized
  - group: grafana.integreatly.org
    kind: GrafanaLibraryPanel
    ready: *synchronized
  - group: grafana.integreatly.org
    kind: GrafanaMuteTiming
    ready: *synchronized
  - group: grafana.integreatly.org
    kind: GrafanaNotificationPolicy
    ready: *synchronized
  - group: grafana.integreatly.org
    kind: GrafanaNotificationTemplate
    ready: *synchronized
