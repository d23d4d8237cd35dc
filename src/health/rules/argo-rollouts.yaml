# From argoproj/argo-rollouts, utils/rollout/rolloututil.go, pkg/apis/rollouts/v1alpha1/types.go and analysis_types.go.
healthChecks:
  # The phase sums a rollout up once the controller has seen it and the Deployment that it may refer to. An available
  # rollout is also ready in a pause that only a person can end, but not in one that ends by itself or is inconclusive.
  - group: argoproj.io
    kind: Rollout
    ready: >-
      self.status.observedGeneration == string(self.metadata.generation)
      && (!has(self.status.workloadObservedGeneration) || !has(self.metadata.annotations)
        || !('rollout.argoproj.io/workload-generation' in self.metadata.annotations)
        || self.metadata.annotations['rollout.argoproj.io/workload-generation'] == self.status.workloadObservedGeneration)
      && (self.status.phase == 'Healthy' || (self.status.phase == 'Paused'
        && self.status.conditions.exists(c, c.type == 'Available' && c.status == 'True')
        && ((has(self.spec.paused) && self.spec.paused) || self.status.pauseConditions.exists(p,
          p.reason == 'CanaryPauseStep'
          ? !has(self.spec.strategy.canary.steps[self.status.currentStepIndex].pause.duration)
          : p.reason == 'BlueGreenPause' && has(self.spec.strategy.blueGreen.autoPromotionEnabled)
            && !self.spec.strategy.blueGreen.autoPromotionEnabled))))
  # These run once, so Running means that they are not done. An inconclusive result is final too.
  - group: argoproj.io
    kind: AnalysisRun
    ready: &successful self.status.phase == 'Successful'
    failed: &unsuccessful >-
      has(self.status) && has(self.status.phase) && self.status.phase in ['Failed', 'Error', 'Inconclusive']
  - group: argoproj.io
    kind: Experiment
    ready: *successful
    failed: *unsuccessful
