{{- if and .Values.wait.enabled .Values.manifests }}
{{- $name := printf "%s-wait" (.Release.Name | replace "." "-") }}
{{- /* `whenready wait` compares the versions of the sources with those in the status. */}}
{{- $sources := dict "configMapRef" list "secretRef" list }}
{{- range $manifest := .Values.manifests }}
{{- $helm := $manifest.helm | default dict }}
{{- range $source := concat ($manifest.manifestsFrom | default list) ($manifest.variablesFrom | default list) ($manifest.copy | default list) ($helm.valuesFrom | default list) (list ($helm.chartFrom | default dict)) }}
{{- range $field, $names := $sources }}
{{- with get $source $field }}{{ $_ := set $sources $field (append $names .name) }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
rules:
  - apiGroups: [whenready.dev]
    resources: [clustertargets, managedmanifests, deliveries]
    verbs: [list, watch]
  {{- range $field, $resource := dict "configMapRef" "configmaps" "secretRef" "secrets" }}
  {{- with get $sources $field }}
  - apiGroups: [""]
    resources: [{{ $resource }}]
    resourceNames: {{ uniq . | toJson }}
    verbs: [get]
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- with .Values.wait.operatorNamespace }}
{{- $role := printf "%s:%s" $name $.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $role | quote }}
  namespace: {{ . | quote }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $role | quote }}
  namespace: {{ . | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    # A failed one stays for a day, because its log names the blocker.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- with get $.Values.wait $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: wait
          image: {{ required "wait.image must name the operator's image" .Values.wait.image | quote }}
          {{- $stage := empty .Values.wait.stage | ternary list (list "--stage" .Values.wait.stage) }}
          {{- $lease := empty .Values.wait.operatorNamespace | ternary list (list "--operator-namespace" .Values.wait.operatorNamespace) }}
          args: {{ concat (list "wait" "--timeout" .Values.wait.timeout) $stage $lease (keys .Values.manifests | sortAlpha) | toJson }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- end }}
