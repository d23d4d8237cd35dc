{{- if .Values.dashboard.enabled }}
{{- $labels := .Values.dashboard.labels }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "whenready.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) $labels (include "whenready.labels" . | fromYaml) | toYaml | nindent 4 }}
data:
  whenready.json: {{ .Files.Get "files/dashboard.yaml" | fromYaml | toJson | quote }}
{{- end }}
