{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "whenready.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "whenready.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "whenready.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - {protocol: TCP, port: {{ .Values.port }}}
      {{- with .Values.networkPolicy.from }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
  {{- /* An empty rule allows everything, also in a namespace that denies egress by default. */}}
  egress: {{- .Values.networkPolicy.egress | default (list dict) | toYaml | nindent 4 }}
{{- end }}
