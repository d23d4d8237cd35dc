image:
  # No image is published yet: build one, and name it here.
  repository: whenready
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

crds:
  # The CRDs upgrade with the chart, and stay when it is uninstalled.
  # Turn this off if you apply crds/ yourself, and in every release but one.
  install: true

# Replicas beyond the first stand by.
replicas: 1
# Work only while holding a Lease. Without it, replicas must be 1.
leaderElect: true
# Serve only these namespaces, with Roles in place of cluster-wide access. They must exist. Default: all.
namespaces: []
# The namespaces whose targets may use the operator's own cloud identity. Read docs/security.md first.
cloudIdentityNamespaces: []
# The namespaces whose targets and generators may use Secrets of other namespaces. Read docs/security.md first.
fleetNamespaces: []
# The namespaces whose targets may be this cluster itself, with the permissions of a ServiceAccount there. They must exist.
localTargetNamespaces: []
# The only hosts that charts and other sources may come from, as NAME, NAME:PORT or *.NAME. Default: all.
sourceHosts: []
# How often everything is applied again, to catch drift that watches cannot see.
resyncInterval: 1h
# The default for each manifest's spec.removalLimit, such as {objects: 50%, targets: 1}. Recommended for fleets.
removalLimit: {}
outputs:
  # Let the operator write ConfigMaps and Secrets in the namespaces that it serves, which spec.outputs needs.
  enabled: true
# Honour credentials that ask to skip TLS verification.
allowInsecureTLS: false
log:
  # text or json
  format: text
  # error, warn, info or debug
  level: info
# The port for /healthz, /readyz and /metrics.
port: 8080

# Also export metrics that name each target. Their number grows with the fleet.
targetMetrics: false
# A ConfigMap with a Grafana dashboard. The labels are those that Grafana's sidecar looks for.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# These two need the Prometheus operator's CRDs.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# Add whenready's resources to Kubernetes' roles of these names. Read docs/security.md before you turn on edit or admin.
aggregatedRoles:
  view: true
  edit: false
  admin: false

networkPolicy:
  # Close the pod to everything but requests for its port.
  enabled: false
  # The peers that may reach that port, such as Prometheus' namespace. Default: all.
  from: []
  # Egress rules. They must allow DNS, this cluster's API server, every target and every source. Default: no restriction.
  egress: []

serviceAccount:
  annotations: {}

resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 512Mi

# The second container, which runs Helm without any credentials. Without it, spec.helm does not work.
renderer:
  enabled: true
  resources:
    requests:
      cpu: 10m
      memory: 16Mi
    limits:
      # It runs two Helms at a time, each with up to 384 MiB.
      memory: 1Gi

# These two meet the restricted pod security level.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# For the operator's container. The renderer runs untrusted charts, so it gets none of them.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
