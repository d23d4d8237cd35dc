# From istio/api, meta/v1alpha1/status.proto, analysis/v1alpha1/message.proto and the CRDs under kubernetes.
healthChecks:
  # Configuration normally gets no status. Where Istio does report, an error from its analyzers counts, and so does a
  # false condition about acceptance or health.
  - group: networking.istio.io
    kind: VirtualService
    ready: &unopposed >-
      !has(self.status) || (
        !(has(self.status.validationMessages)
          && self.status.validationMessages.exists(m, has(m.level) && m.level == 'ERROR'))
        && !(has(self.status.conditions) && self.status.conditions.exists(c,
          c.status == 'False' && (c.type == 'Healthy' || c.type.endsWith('Accepted')))))
  - group: networking.istio.io
    kind: DestinationRule
    ready: *unopposed
  - group: networking.istio.io
    kind: Gateway
    ready: *unopposed
  - group: networking.istio.io
    kind: ServiceEntry
    ready: *unopposed
  - group: networking.istio.io
    kind: Sidecar
    ready: *unopposed
  - group: networking.istio.io
    kind: EnvoyFilter
    ready: *unopposed
  - group: networking.istio.io
    kind: ProxyConfig
    ready: *unopposed
  - group: networking.istio.io
    kind: WorkloadEntry
    ready: *unopposed
  - group: networking.istio.io
    kind: WorkloadGroup
    ready: *unopposed
  - group: security.istio.io
    kind: AuthorizationPolicy
    ready: *unopposed
  - group: security.istio.io
    kind: PeerAuthentication
    ready: *unopposed
  - group: security.istio.io
    kind: RequestAuthentication
    ready: *unopposed
  - group: telemetry.istio.io
    kind: Telemetry
    ready: *unopposed
  - group: extensions.istio.io
    kind: WasmPlugin
    ready: *unopposed
