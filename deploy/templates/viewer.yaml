{{- if .Values.viewer.enabled -}}
{{- $name := include "weighpoint.name" . -}}
{{- $labels := set (include "weighpoint.selector" . | fromYaml) "app.kubernetes.io/component" "viewer" -}}
{{- /* What a worker needs to mount the output volume, without its place among the GPUs. */ -}}
{{- $section := pick .Values.workers "serviceAccountName" "annotations" -}}
# A StatefulSet, for a pod whose name is known: `kubectl cp` takes no other.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "weighpoint.metadata" (list . "viewer") | nindent 2 }}
spec:
  serviceName: {{ $name }}-parameters
  podManagementPolicy: Parallel # so that an upgrade replaces a pod that cannot start
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      {{- include "weighpoint.podMetadata" (list $section $labels) | nindent 6 }}
    spec:
      {{- include "weighpoint.pod" (list . $section) | nindent 6 }}
      containers:
        - name: viewer
          {{- include "weighpoint.container" (list . 0) | nindent 10 }}
          args:
            - status
            - --watch
            - --interval=30
            - /out/{{ .Release.Name }}
            {{- range include "weighpoint.services" (list . (include "weighpoint.workers" .)) | fromJsonArray }}
            - {{ . }}
            {{- end }}
          resources: {{ toJson .Values.viewer.resources }}
          volumeMounts:
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: out, mountPath: /out}
      volumes:
        {{- include "weighpoint.secretsVolume" . | nindent 8 }}
        {{- include "weighpoint.outputVolume" . | nindent 8 }}
{{- end }}
