# From rabbitmq/cluster-operator, internal/status/all_replicas_ready.go and
# internal/controller/rabbitmqcluster_controller.go.
healthChecks:
  # The conditions have names of their own. A cluster that is scaled to zero has no replicas to be ready.
  - group: rabbitmq.com
    kind: RabbitmqCluster
    ready: >-
      self.status.conditions.exists(c, c.type == 'ReconcileSuccess' && c.status == 'True')
      && self.status.conditions.exists(c, c.type == 'AllReplicasReady'
        && (c.status == 'True' || (has(c.reason) && c.reason == 'ScaledToZero')))
