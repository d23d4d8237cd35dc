# From operator-framework/api, pkg/operators/v1alpha1/subscription_types.go and pkg/operators/v1/operatorgroup_types.go,
# and from operator-framework/operator-lifecycle-manager, pkg/controller/operators/catalog/operator.go and
# pkg/controller/operators/catalog/subscription/state.go.
healthChecks:
  # An installed operator keeps running while a newer version waits for approval, or while some catalog is unhealthy.
  # A subscription only tells that the ClusterServiceVersion exists, and not whether that has succeeded.
  - group: operators.coreos.com
    kind: Subscription
    ready: >-
      has(self.status.installedCSV)
      && (self.status.state == 'AtLatestKnown' || (self.status.state == 'UpgradePending'
        && self.status.conditions.exists(c, c.type == 'InstallPlanPending' && c.status == 'True'
          && has(c.reason) && c.reason == 'RequiresApproval')))
      && !(has(self.status.conditions) && self.status.conditions.exists(c, c.type.endsWith('Failed') && c.status == 'True'))
  # InstallReady and Replacing are steps on the way, and only Succeeded means that the operator runs.
  - group: operators.coreos.com
    kind: ClusterServiceVersion
    ready: self.status.phase == 'Succeeded'
  # A catalog reports the state of the gRPC connection to its registry.
  - group: operators.coreos.com
    kind: CatalogSource
    ready: self.status.connectionState.lastObservedState == 'READY'
    failed: has(self.status) && has(self.status.reason) && self.status.reason == 'SpecInvalidError'
  # A group has conditions only for its problems.
  - group: operators.coreos.com
    kind: OperatorGroup
    ready: >-
      has(self.status.lastUpdated) && !(has(self.status.conditions) && self.status.conditions.exists(c,
        c.type in ['OperatorGroupServiceAccount', 'MultipleOperatorGroup'] && c.status == 'True'))
