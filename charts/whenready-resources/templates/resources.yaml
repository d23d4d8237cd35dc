{{- range $kind, $resources := dict "ClusterTarget" .Values.targets "TargetGenerator" .Values.generators "ManagedManifest" .Values.manifests }}
{{- range $name, $own := $resources }}
---
apiVersion: whenready.dev/v1alpha1
kind: {{ $kind }}
metadata:
  name: {{ $name | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- with $own.labels }}
  labels: {{ toJson . }}
  {{- end }}
  {{- with $own.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- /* As JSON, so that no string is read as anything else. */}}
spec: {{ omit $own "labels" "annotations" | toJson }}
{{- end }}
{{- end }}
