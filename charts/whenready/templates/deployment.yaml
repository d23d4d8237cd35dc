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
      {{- with .Values.podAnnotations }}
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
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run]
          env:
            - name: WHENREADY_LISTEN
              value: ":{{ .Values.port }}"
            {{- with .Values.namespaces }}
            - name: WHENREADY_NAMESPACES
              value: {{ join "," . | quote }}
            {{- end }}
            {{- with .Values.cloudIdentityNamespaces }}
            - name: WHENREADY_CLOUD_IDENTITY_NAMESPACES
              value: {{ join "," . | quote }}
            {{- end }}
            - name: WHENREADY_LEADER_ELECT
              value: {{ .Values.leaderElect | quote }}
            - name: WHENREADY_LEASE_NAME
              value: {{ include "whenready.name" . | replace "." "-" }}
            - name: WHENREADY_RESYNC_INTERVAL
              value: {{ .Values.resyncInterval | quote }}
            - name: WHENREADY_ALLOW_INSECURE_TLS
              value: {{ .Values.allowInsecureTLS | quote }}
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
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
