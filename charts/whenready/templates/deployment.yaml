{{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- $volumes := .Values.extraVolumes | default list }}
{{- $mounts := .Values.extraVolumeMounts | default list }}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
{{- if .Values.renderer.enabled }}
{{- $_ := merge $annotations (dict "eks.amazonaws.com/skip-containers" "renderer" "azure.workload.identity/skip-containers" "renderer" "kubectl.kubernetes.io/default-container" "whenready") }}
{{- $mounts = prepend $mounts (dict "name" "socket" "mountPath" "/run/whenready") }}
{{- range list "no-token" "work" "socket" }}
{{- $volumes = prepend $volumes (dict "name" . "emptyDir" dict) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "whenready.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "whenready.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if not .Values.leaderElect }}
  {{- if gt (int .Values.replicas) 1 }}
  {{- fail "more than one replica needs leaderElect" }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "whenready.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "whenready.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "whenready.name" . }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: whenready
          image: {{ $image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run]
          env:
            - name: WHENREADY_LISTEN
              value: ":{{ .Values.port }}"
            {{- range $value := list "namespaces" "cloudIdentityNamespaces" "fleetNamespaces" "localTargetNamespaces" "sourceHosts" }}
            {{- with get $.Values $value }}
            - name: WHENREADY_{{ snakecase $value | upper }}
              value: {{ join "," . | quote }}
            {{- end }}
            {{- end }}
            {{- with .Values.notify }}
            - name: WHENREADY_NOTIFY
              value: "{{ range $index, $receiver := . }}{{ if $index }},{{ end }}{{ $receiver.secretRef.name }}{{ end }}"
            {{- end }}
            {{- range $field, $limit := .Values.removalLimit }}
            - name: WHENREADY_REMOVAL_LIMIT_{{ upper $field }}
              value: {{ $limit | quote }}
            {{- end }}
            - name: WHENREADY_RENDERER_SOCKET
              value: /run/whenready/renderer.sock
            - name: WHENREADY_LEADER_ELECT
              value: {{ .Values.leaderElect | quote }}
            - name: WHENREADY_LEASE_NAME
              value: {{ include "whenready.name" . | replace "." "-" }}
            - name: WHENREADY_RESYNC_INTERVAL
              value: {{ .Values.resyncInterval | quote }}
            - name: WHENREADY_ALLOW_INSECURE_TLS
              value: {{ .Values.allowInsecureTLS | quote }}
            - name: WHENREADY_TARGET_METRICS
              value: {{ .Values.targetMetrics | default false | quote }}
            - name: WHENREADY_LOG_FORMAT
              value: {{ .Values.log.format | quote }}
            - name: WHENREADY_LOG_LEVEL
              value: {{ .Values.log.level | quote }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: http
              containerPort: {{ .Values.port }}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          resources: {{- include "whenready.resources" (list . .Values.resources) | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          {{- with $mounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
        {{- if .Values.renderer.enabled }}
        - name: renderer
          image: {{ $image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [renderer, --socket=/run/whenready/renderer.sock]
          resources: {{- include "whenready.resources" (list . .Values.renderer.resources) | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: socket, mountPath: /run/whenready}
            - {name: work, mountPath: /tmp}
            # Kubernetes gives no token to a container that has a mount at this path.
            - {name: no-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
        {{- end }}
      {{- with $volumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
