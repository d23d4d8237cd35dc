# From vmware-tanzu/velero, the types in pkg/apis/velero/v1 and pkg/controller/schedule_controller.go.
healthChecks:
  # These run once and always get a phase, but their CRDs have no printer column for it.
  - group: velero.io
    kind: Backup
    ready: &completed self.status.phase == 'Completed'
    failed: &failed has(self.status) && has(self.status.phase) && self.status.phase.contains('Failed')
  - group: velero.io
    kind: Restore
    ready: *completed
    failed: *failed
  # The controller skips a paused schedule, so one that was created paused never gets a phase.
  - group: velero.io
    kind: Schedule
    ready: >-
      has(self.status) && has(self.status.phase) && self.status.phase != 'New'
      ? self.status.phase == 'Enabled'
      : has(self.spec.paused) && self.spec.paused
