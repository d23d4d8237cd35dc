# From metallb/metallb, api/v1beta1/ipaddresspool_types.go.
healthChecks:
  # The status of a pool only counts its addresses.
  - group: metallb.io
    kind: IPAddressPool
    ready: "true"
