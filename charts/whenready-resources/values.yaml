# Each entry is a resource's spec, under its name. `labels` and `annotations` go to its metadata.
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

# A hook Job that ends when the manifests are Ready, for Helm 3 and Terraform.
# Helm 4 needs none: its --wait reads their conditions.
wait:
  enabled: false
  timeout: 5m
  # Wait only until this stage has passed. Every manifest must then have it in its rollout.
  stage: ""
  # The operator's namespace. If it is set, the Job may read the Leases there, and does not pass while no operator runs.
  operatorNamespace: ""
  # The operator's image, with its tag.
  image: ""
  imagePullSecrets: []
  nodeSelector: {}
  tolerations: []
