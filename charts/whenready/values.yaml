image:
  # No image is published yet: build one, and set its repository here.
  repository: whenready
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

crds:
  # Install and upgrade the CRDs with the chart. They are kept when the chart is uninstalled.
  # Set this to false if you apply crds/ yourself. With several releases, set it to false in all but one.
  install: true

# One replica is the leader, and the others are on standby.
replicas: 1
# Run the controllers only while holding a Lease. If this is false, replicas must be 1.
leaderElect: true
# Watch only these namespaces, using Roles instead of cluster-wide access. They must exist. Default: all.
namespaces: []
# The namespaces whose targets may use the operator's own cloud identity. Read docs/security.md first.
cloudIdentityNamespaces: []
# The namespaces whose targets and generators may use Secrets of other namespaces, and whose targets may be
# shared with other namespaces. Read docs/security.md first.
fleetNamespaces: []
# The namespaces whose targets may be this cluster itself. Such a target uses the permissions of a
# ServiceAccount in its namespace. The namespaces must exist.
localTargetNamespaces: []
# The only hosts that charts and other sources may be downloaded from, as NAME, NAME:PORT or *.NAME. Default: all.
sourceHosts: []
# How often all objects are applied again, to repair drift that watches cannot see.
resyncInterval: 1h
# The default for each manifest's spec.removalLimit, such as {objects: 25%, targets: 1}. docs/deletion.md has the
# limits that apply without it.
removalLimit: {}
# The default for spec.notify, such as [{secretRef: {name: on-call}}]. The Secrets are in the release's namespace.
notify: []
outputs:
  # Let the operator write ConfigMaps and Secrets in the namespaces that it watches. spec.outputs needs this.
  enabled: true
# Accept credentials that ask to skip TLS verification.
allowInsecureTLS: false
log:
  # text or json
  format: text
  # error, warn, info or debug
  level: info
# The port for /healthz, /readyz and /metrics.
port: 8080

# Also export metrics for each target. The number of time series then grows with the fleet.
targetMetrics: false
# Create a ConfigMap with a Grafana dashboard. Grafana's sidecar finds the ConfigMap by these labels.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# serviceMonitor and prometheusRule need the Prometheus operator's CRDs.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# Add whenready's resources to Kubernetes' built-in roles. Read docs/security.md first: even view can read a Secret
# that is written inline in a manifest.
aggregatedRoles:
  view: false
  edit: false
  admin: false

networkPolicy:
  # Block all incoming traffic to the pod, except to its port.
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

# The second container, which runs Helm and Kustomize without any credentials. Charts and kustomizations need it.
renderer:
  enabled: true
  resources:
    requests:
      cpu: 10m
      memory: 16Mi
    limits:
      # The renderer runs one of those programs for each core and each 448 MiB, and at least two.
      memory: 1Gi

# These two security contexts meet the restricted Pod Security Standard.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# These apply only to the operator's container, because the renderer runs untrusted charts.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
