{{- /* Helm never upgrades a crds/ folder, so they are templates. */}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/*.whenready.dev.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- $_ := set $crd.metadata "annotations" $keep }}
{{- if semverCompare "<1.31.0-0" $.Capabilities.KubeVersion.Version }}
{{- range $crd.spec.versions }}{{ $_ := unset . "selectableFields" }}{{ end }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
