# From kubernetes-csi/external-snapshotter, client/apis/volumesnapshot/v1/types.go and client/config/crd.
healthChecks:
  # These report in a flag of their own. The controller tries again after an error, and clears it when that works.
  - group: snapshot.storage.k8s.io
    kind: VolumeSnapshot
    ready: &usable self.status.readyToUse
  - group: snapshot.storage.k8s.io
    kind: VolumeSnapshotContent
    ready: *usable
