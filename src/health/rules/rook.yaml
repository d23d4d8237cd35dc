# From rook/rook, pkg/apis/ceph.rook.io/v1/types.go, pkg/operator/ceph/controller/conditions.go and controller_utils.go.
healthChecks:
  # The Ready condition stays true during updates and whatever Ceph's health is, and an external cluster is Connected
  # instead. Rook itself goes on working with a cluster in HEALTH_WARN.
  - group: ceph.rook.io
    kind: CephCluster
    ready: self.status.phase in ['Ready', 'Connected'] && self.status.ceph.health in ['HEALTH_OK', 'HEALTH_WARN']
    failed: >-
      has(self.status) && has(self.status.phase) && self.status.phase in ['Ready', 'Connected']
      && has(self.status.ceph) && has(self.status.ceph.health) && self.status.ceph.health == 'HEALTH_ERR'
