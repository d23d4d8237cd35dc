# From cloudnative-pg/cloudnative-pg, api/v1/cluster_types.go and database_funcs.go,
# pkg/resources/status/transactions.go and pkg/reconciler/hibernation/status.go.
healthChecks:
  # The phase is a sentence, and the Ready condition only repeats it. A cluster also works while a supervised update waits
  # for a person, and a hibernated one has no instances on purpose.
  - group: postgresql.cnpg.io
    kind: Cluster
    ready: >-
      (has(self.status.conditions)
        && self.status.conditions.exists(c, c.type == 'cnpg.io/hibernation' && c.status == 'True'))
      || (self.status.phase in ['Cluster in healthy state', 'Waiting for user action']
        && self.status.readyInstances == self.spec.instances)
    failed: >-
      has(self.status) && has(self.status.phase) && self.status.phase in [
        'Cluster is unrecoverable and needs manual intervention',
        'Cluster cannot execute instance online upgrade due to missing architecture binary',
        'Invalid cluster definition']
  # These report in a flag of their own.
  - group: postgresql.cnpg.io
    kind: Database
    ready: &applied self.status.applied
  - group: postgresql.cnpg.io
    kind: Publication
    ready: *applied
  - group: postgresql.cnpg.io
    kind: Subscription
    ready: *applied
