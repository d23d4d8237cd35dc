{{- $global := include "whenready.globalName" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "whenready.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "whenready.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- include "whenready.grant" (dict "root" . "name" (include "whenready.name" .) "namespace" .Release.Namespace "rules" (include "whenready.rules.own" .)) }}
{{- $rules := include "whenready.rules.cluster" . }}
{{- $served := include "whenready.rules.served" . }}
{{- range .Values.namespaces }}
{{- include "whenready.grant" (dict "root" $ "name" $global "namespace" . "rules" $served) }}
{{- else }}
{{- $rules = printf "%s\n%s" $rules $served }}
{{- end }}
{{- include "whenready.grant" (dict "root" . "name" $global "rules" $rules) }}
{{- range .Values.localTargetNamespaces }}
{{- include "whenready.grant" (dict "root" $ "name" (printf "%s:local" $global) "namespace" . "rules" (include "whenready.rules.local" $)) }}
{{- end }}
