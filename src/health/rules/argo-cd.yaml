# From argoproj/argo-cd, pkg/apis/application/v1alpha1/types.go and applicationset_types.go, and from
# argoproj/gitops-engine, pkg/sync/common/types.go.
healthChecks:
  # An application reports its health, its sync status and its last operation apart, and its errors are conditions without
  # a status. It may stay suspended or out of sync on purpose, so that counts only while a sync is due or has failed.
  - group: argoproj.io
    kind: Application
    ready: >-
      self.status.health.status in ['Healthy', 'Suspended']
      && self.status.sync.status in ['Synced', 'OutOfSync']
      && !has(self.operation)
      && (!has(self.status.operationState) || self.status.operationState.phase == 'Succeeded'
        || (self.status.operationState.phase in ['Failed', 'Error'] && self.status.sync.status == 'Synced'))
      && !(has(self.status.conditions) && self.status.conditions.exists(c, c.type.endsWith('Error')))
  # A set has conditions with names of its own. They tell of the applications' definitions, and not of their health.
  - group: argoproj.io
    kind: ApplicationSet
    ready: >-
      self.status.conditions.exists(c, c.type == 'ResourcesUpToDate' && c.status == 'True')
      && !self.status.conditions.exists(c, c.type in ['ErrorOccurred', 'RolloutProgressing'] && c.status == 'True')
