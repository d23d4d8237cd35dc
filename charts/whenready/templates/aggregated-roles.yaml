{{- range $role := list "view" "edit" "admin" }}
{{- if get $.Values.aggregatedRoles $role }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s:%s" (include "whenready.globalName" $) $role | quote }}
  labels:
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    {{- include "whenready.labels" $ | nindent 4 }}
rules:
  - apiGroups: [whenready.dev]
    resources: [clustertargets, targetgenerators, managedmanifests, deliveries]
    verbs: [get, list, watch]
  {{- if ne $role "view" }}
  # Deliveries and statuses decide what is deleted, so only the operator writes them.
  - apiGroups: [whenready.dev]
    resources: [clustertargets, targetgenerators, managedmanifests]
    verbs: [create, update, patch, delete, deletecollection]
  {{- end }}
{{- end }}
{{- end }}
