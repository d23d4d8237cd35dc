# Each key is a resource's name, and its value is the spec. `labels` and `annotations` are set in the metadata.
#
# targets:
#   prod:
#     labels: {tier: production}
#     secretRef: {name: prod-kubeconfig}
# generators:
#   fleet:
#     secrets: {selector: {matchLabels: {fleet: "true"}}}
# manifests:
#   issuers:
#     targetRef: {name: prod}
#     yaml: |
#       ...
targets: {}
generators: {}
manifests: {}

# Run a hook Job that finishes when the manifests are Ready. Use it with Helm 3 and Terraform.
# Helm 4 does not need the Job, because its --wait reads the manifests' conditions.
wait:
  enabled: false
  timeout: 5m
  # Wait only until this rollout stage has passed. Every manifest must then have this stage in its rollout.
  stage: ""
  # The operator's namespace. If it is set, the Job can read the Leases there,
  # and does not succeed unless an operator is running.
  operatorNamespace: ""
  # The operator's image, including its tag.
  image: ""
  imagePullSecrets: []
  nodeSelector: {}
  tolerations: []
