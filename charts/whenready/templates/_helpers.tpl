{{- define "whenready.name" -}}
{{- $name := ternary .Release.Name (printf "%s-whenready" .Release.Name) (contains "whenready" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{/* For what lives outside the release's namespace, where two releases may have the same name. */}}
{{- define "whenready.globalName" -}}
{{ include "whenready.name" . }}:{{ .Release.Namespace }}
{{- end -}}

{{- define "whenready.selector" -}}
app.kubernetes.io/name: whenready
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "whenready.labels" -}}
{{ include "whenready.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* A role and its binding to the operator's account. Without a namespace, they are cluster-wide. */}}
{{- define "whenready.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (not (empty .namespace)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ .name | quote }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "whenready.labels" .root | nindent 4 }}
rules: {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ .name | quote }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "whenready.labels" .root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "whenready.name" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end -}}

{{/* GKE Autopilot lowers a limit to its request unless the cluster can burst, so there the request is raised instead. */}}
{{- define "whenready.resources" -}}
{{- $resources := deepCopy (last . | default dict) -}}
{{- $limit := dig "memory" "" ($resources.limits | default dict) -}}
{{- if and $limit ((first .).Capabilities.APIVersions.Has "auto.gke.io/v1") -}}
{{- $_ := set $resources "requests" (merge (dict "memory" $limit) ($resources.requests | default dict)) -}}
{{- end -}}
{{- toYaml $resources -}}
{{- end -}}
