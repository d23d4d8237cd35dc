{{- $name := include "whenready.name" . | replace "." "-" }}
{{- $labels := include "whenready.labels" . | fromYaml }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector: {{- include "whenready.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.port }}, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) .Values.serviceMonitor.labels $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "whenready.selector" . | nindent 6 }}
  endpoints:
    - port: http
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- $own := printf "namespace=%q,job=%q" .Release.Namespace $name }}
{{- $named := "max by (kind, resource_namespace, resource, reason)" }}
{{- $subject := "{{ $labels.kind }} {{ $labels.resource_namespace }}/{{ $labels.resource }}" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) .Values.prometheusRule.labels $labels | toYaml | nindent 4 }}
spec:
  groups:
    - name: whenready
      rules:
        - alert: WhenreadyNotRunning
          expr: absent(whenready_leader{ {{- $own -}} } == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No whenready replica is working. Nothing is delivered, and deletions wait.
        - alert: WhenreadyFault
          expr: >-
            {{ $named }} (whenready_resource_state{ {{- $own }},
            reason=~"CredentialsInvalid|CredentialsNotAllowed|TLSFailed|Unauthorized|ClusterMismatch|Unhealthy|Drifted|Conflict|Forbidden|ApplyFailed|InvalidManifest|InvalidTarget|NotShared|FetchFailed|DecryptionFailed|VerificationFailed|RenderFailed|HookFailed|RevisionMissing|ListFailed"})
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: '{{ $subject }} needs attention. `whenready status` says why, and what to do.'
        - alert: WhenreadyRolloutHalted
          expr: {{ $named }} (whenready_resource_state{ {{- $own }},reason=~"Halted|RolledBack"})
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: 'The rollout of {{ $subject }} has halted or was rolled back. `whenready status` says why.'
        - alert: WhenreadyRemovalHeld
          expr: {{ $named }} (whenready_resource_state{ {{- $own }},reason="RemovalHeld"})
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: 'A change to {{ $subject }} would delete more than its removalLimit allows. Undo it, or approve it.'
        - alert: WhenreadyWaitingLong
          expr: >-
            {{ $named }} (whenready_resource_state{ {{- $own }},
            reason=~"Waiting.*|Progressing|Deleting|Unreachable|SecretNotFound|CredentialsIncomplete",reason!="WaitingForWindow"})
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: '{{ $subject }} has been waiting for an hour. `whenready status` says for what.'
        - alert: WhenreadyObjectsAbandoned
          expr: increase(whenready_objects_total{ {{- $own }},operation="abandoned"}[1h]) > 0
          labels: {severity: warning}
          annotations:
            summary: A deletion left objects on a target. The Abandoned event and the log name them.
        - alert: WhenreadyCredentialsExpiring
          expr: {{ $named }} (whenready_resource_state{ {{- $own }},reason="CredentialsExpiring"})
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: 'The credential of {{ $subject }} expires soon, and nothing has renewed it.'
        - alert: WhenreadyNamespaceNotServed
          expr: whenready_namespace_served{ {{- $own -}} } == 0 and on (instance) whenready_leader{ {{- $own -}} } == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The operator may not read a namespace that it should serve, so nothing there is delivered or repaired. The log says which right is missing.
        - alert: WhenreadyManagementErrors
          expr: sum(rate(whenready_reconcile_errors_total{ {{- $own -}} }[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Requests to the management cluster keep failing. The log says why.
{{- end }}
