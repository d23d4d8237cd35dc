# Every Secret with the label fleet=true becomes a cluster of the fleet:
#
#   kubectl create secret generic frankfurt --from-file=value=frankfurt.kubeconfig
#   kubectl annotate secret frankfurt variables.whenready.dev/allowedCIDRs=192.0.2.0/24,198.51.100.0/24
#   kubectl label secret frankfurt fleet=true
apiVersion: whenready.dev/v1alpha1
kind: TargetGenerator
metadata: {name: fleet}
spec:
  secrets:
    selector: {matchLabels: {fleet: "true"}}
