# From elastic/cloud-on-k8s, pkg/apis/logstash/v1alpha1/logstash_types.go,
# pkg/controller/common/status.go, pkg/controller/agent/health.go and config/crds/v1/all-crds.yaml.
healthChecks:
  # These are green as soon as their Deployment is available, which it also is in the middle of a rollout.
  - group: kibana.k8s.elastic.co
    kind: Kibana
    ready: &available >-
      self.status.health == 'green' && (!has(self.status.count) || self.status.count == 0
        || (has(self.status.availableNodes) && self.status.availableNodes >= self.status.count))
  - group: apm.k8s.elastic.co
    kind: ApmServer
    ready: *available
  # For these, yellow means that only some of the pods are ready.
  - group: agent.k8s.elastic.co
    kind: Agent
    ready: &green self.status.health == 'green'
  - group: beat.k8s.elastic.co
    kind: Beat
    ready: *green
  - group: logstash.k8s.elastic.co
    kind: Logstash
    ready: *green
