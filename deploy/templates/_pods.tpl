{{/* A pod's labels and annotations. Takes (list SECTION LABELS), and those labels prevail. */}}
{{- define "weighpoint.podMetadata" -}}
{{- $section := first . -}}
labels: {{ merge dict (last .) ($section.labels | default dict) | toJson }}
{{- with $section.annotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* What all pods have. Takes (list ROOT SECTION), with the values' `workers` or `parameters`. */}}
{{- define "weighpoint.pod" -}}
{{- $root := first . -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- /* As process 1 the program would miss a SIGTERM that comes before it has a handler. */}}
shareProcessNamespace: true
securityContext:
  runAsNonRoot: true
  {{- range $key, $value := $root.Values.podSecurityContext }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "priorityClassName" "runtimeClassName" "serviceAccountName" }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* What all containers have. Takes (list ROOT GPUS). It ends in `env`, to which the caller may add. */}}
{{- define "weighpoint.container" -}}
{{- $gpus := last . -}}
{{- with first . -}}
image: {{ include "weighpoint.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
command: [weighpoint]
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
env:
  - {name: WEIGHPOINT_LOG, value: {{ .Values.monitoring.logs }}}
  - name: WEIGHPOINT_MEMORY_LIMIT
    valueFrom: {resourceFieldRef: {resource: limits.memory}}
  {{- if .Values.security.enabled }}
  - {name: WEIGHPOINT_TLS_CERT, value: /secrets/tls.crt}
  - {name: WEIGHPOINT_TLS_KEY, value: /secrets/tls.key}
  - {name: WEIGHPOINT_TLS_CA, value: /secrets/ca.crt}
  - {name: WEIGHPOINT_TLS_NAME, value: {{ include "weighpoint.tlsName" . | quote }}}
  - {name: WEIGHPOINT_TOKEN_FILE, value: /secrets/token}
  {{- else }}
  - {name: WEIGHPOINT_INSECURE, value: "1"}
  {{- end }}
  {{- /* The image asks NVIDIA's runtime for all of the node's GPUs, also those of other pods. */}}
  {{- if not $gpus }}
  - {name: NVIDIA_VISIBLE_DEVICES, value: void}
  {{- end }}
{{- end }}
{{- end }}

{{- define "weighpoint.serviceContainer" -}}
{{ include "weighpoint.container" (list . (get .Values.parameters.resources.limits .Values.workers.gpuResource)) }}
{{- end }}

{{/* A list of the user's words as arguments, in which Kubernetes would expand $(NAME). */}}
{{- define "weighpoint.words" -}}
{{- range . }}
- {{ replace "$" "$$" . | quote }}
{{- end }}
{{- end }}

{{/* The files are root's, and the pod reads them by its fsGroup. */}}
{{- define "weighpoint.secretsVolume" -}}
- name: secrets
  {{- if .Values.security.enabled }}
  projected:
    defaultMode: 288 # 0440
    sources:
      - secret:
          name: {{ include "weighpoint.tlsSecret" . | quote }}
          items:
            - {key: tls.crt, path: tls.crt}
            - {key: tls.key, path: tls.key}
            - {key: ca.crt, path: ca.crt}
      - secret:
          name: {{ include "weighpoint.tokenSecret" . | quote }}
          items:
            - {key: token, path: token}
  {{- else }}
  emptyDir: {}
  {{- end }}
{{- end }}

{{- define "weighpoint.outputVolume" -}}
{{- $claim := dict "persistentVolumeClaim" (dict "claimName" (include "weighpoint.outputClaim" .)) -}}
- {{ merge (dict "name" "out") (.Values.output.volume | default $claim) | toJson }}
{{- end }}

{{/* A service's container. It ends in `args`, to which the caller adds --data. */}}
{{- define "weighpoint.service" -}}
resources: {{ toJson .Values.parameters.resources }}
ports:
  - {name: grpc, containerPort: 7070}
  - {name: health, containerPort: 7071}
  - {name: service-metrics, containerPort: 7072}
livenessProbe:
  grpc: {port: 7071, service: liveness}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  grpc: {port: 7071, service: readiness}
  timeoutSeconds: 5
  periodSeconds: 5
args:
  - serve
  - --listen=0.0.0.0:7070
  - --health=0.0.0.0:7071
  - --metrics=[::]:7072
  - --grace={{ div (mul 3 .Values.parameters.graceSeconds) 4 }}
  {{- include "weighpoint.words" .Values.parameters.options | nindent 2 }}
{{- end }}
