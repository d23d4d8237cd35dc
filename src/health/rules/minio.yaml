# From minio/operator, pkg/controller/main-controller.go and pkg/controller/monitoring.go.
healthChecks:
  # The state is a sentence until the tenant is Initialized. Its health is green when no drive is offline or healing.
  - group: minio.min.io
    kind: Tenant
    ready: self.status.currentState == 'Initialized' && self.status.healthStatus == 'green'
    failed: >-
      has(self.status) && has(self.status.currentState) && self.status.currentState in [
        'Statefulset not controlled by operator',
        'Another MinIO Tenant already exists in the namespace',
        'Tenant credentials are not set properly',
        'Pool Decommissioning Not Allowed']
