# From kubevirt/api, core/v1/types.go, from kubevirt/kubevirt, pkg/virt-controller/watch/vm/vm.go, and from
# kubevirt/containerized-data-importer-api, pkg/apis/core/v1beta1/types.go.
healthChecks:
  # A machine that is paused, or stopped and not meant to run, has a false Ready condition. One that was to run Once is
  # Stopped whether its guest finished or failed, so it is not called ready.
  - group: kubevirt.io
    kind: VirtualMachine
    ready: >-
      !self.status.conditions.exists(c, c.type == 'Failure' && c.status == 'True')
      && (self.status.printableStatus == 'Stopped'
        ? (has(self.spec.runStrategy) ? self.spec.runStrategy in ['Halted', 'Manual', 'RerunOnFailure']
          : !self.spec.running)
        : self.status.printableStatus == 'Paused' || (has(self.status.ready) && self.status.ready))
    failed: >-
      has(self.status) && has(self.status.printableStatus)
      && self.status.printableStatus in ['CrashLoopBackOff', 'ErrImagePull', 'ImagePullBackOff', 'DataVolumeError']
  # A volume that waits for its first consumer or for an upload does nothing more until that comes.
  - group: cdi.kubevirt.io
    kind: DataVolume
    ready: self.status.phase in ['Succeeded', 'WaitForFirstConsumer', 'PendingPopulation', 'UploadReady']

# It follows the running instance, so it lags while the machine is stopped or has yet to restart.
ignoreObservedGeneration: [VirtualMachine]
