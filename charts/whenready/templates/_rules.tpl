{{/* In every namespace that the operator serves. */}}
{{- define "whenready.rules.served" -}}
- apiGroups: [whenready.dev]
  resources: [targetgenerators]
  verbs: [get, list, watch]
- apiGroups: [whenready.dev]
  resources: [managedmanifests]
  # patch is for the finalizer.
  verbs: [get, list, watch, patch]
- apiGroups: [whenready.dev]
  resources: [clustertargets, deliveries]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [whenready.dev]
  resources: [clustertargets/status, targetgenerators/status, managedmanifests/status, deliveries/status]
  verbs: [update]
- apiGroups: [cluster.x-k8s.io]
  resources: [clusters]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [secrets, configmaps]
  verbs: [get, list, watch]
{{- if .Values.outputs.enabled }}
- apiGroups: [""]
  resources: [secrets, configmaps]
  # For spec.outputs.
  verbs: [create, patch, delete]
{{- end }}
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
{{- end -}}

{{/* For what is not in a namespace. */}}
{{- define "whenready.rules.cluster" -}}
# Generators wait for Cluster API to be installed, and may select namespaces.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [clusters.cluster.x-k8s.io]
  verbs: [list, watch]
{{- if .Values.fleetNamespaces }}
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
{{- end }}
# Before a teardown, the operator checks why a Delivery is being deleted.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [clustertargets.whenready.dev, managedmanifests.whenready.dev, deliveries.whenready.dev]
  verbs: [get]
- apiGroups: [""]
  resources: [namespaces]
  {{- with .Values.namespaces }}
  # kube-system tells whether a target is this cluster.
  resourceNames: {{ append . "kube-system" | uniq | toJson }}
  {{- end }}
  verbs: [get]
{{- end -}}

{{/* In the release's own namespace. */}}
{{- define "whenready.rules.own" -}}
- apiGroups: [""]
  resources: [secrets]
  # The key for digests, the tokens of auth.serviceAccount, and stored revisions, downloads and renders.
  verbs: [get, list, create, patch, delete]
{{- if .Values.leaderElect }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
{{- else }}
# To delete the Lease that is left when leaderElect is turned off.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "whenready.name" . | replace "." "-" | quote }}]
  verbs: [get, delete]
{{- end }}
{{- end -}}

{{/* In each of localTargetNamespaces. */}}
{{- define "whenready.rules.local" -}}
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [serviceaccounts/token]
  verbs: [create]
{{- end -}}
