# From bitnami-labs/sealed-secrets, pkg/controller/controller.go, cmd/controller/main.go and helm/sealed-secrets/crds.
healthChecks:
  # The printer column does not name the Synced condition. The controller always sets it, unless it is run with
  # --update-status=false; a manifest for such a cluster needs a check of its own.
  - group: bitnami.com
    kind: SealedSecret
    ready: self.status.conditions.exists(c, c.type == 'Synced' && c.status == 'True')
