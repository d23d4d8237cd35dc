# From zalando/postgres-operator, pkg/apis/acid.zalan.do/v1/const.go and postgresql_type.go.
healthChecks:
  # The state is in a field with a name of its own.
  - group: acid.zalan.do
    kind: postgresql
    ready: self.status.PostgresClusterStatus == 'Running'
    failed: >-
      has(self.status) && has(self.status.PostgresClusterStatus)
      && self.status.PostgresClusterStatus in ['Invalid', 'CreateFailed', 'UpdateFailed']
