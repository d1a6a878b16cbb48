{{- include "weighpoint.checks" . -}}
{{- $workers := include "weighpoint.workers" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "weighpoint.metadata" (list . $workers) | nindent 2 }}
immutable: true
{{- /* As bytes, so that Helm's YAML changes nothing in them. */}}
binaryData:
  job.yaml: {{ .Values.job | default "{}" | b64enc | quote }}
  {{- with .Values.data.text }}
  text.txt: {{ b64enc . | quote }}
  {{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "weighpoint.metadata" (list . $workers) | nindent 2 }}
spec:
  completionMode: Indexed
  completions: {{ int .Values.workers.count }}
  parallelism: {{ int .Values.workers.count }}
  backoffLimit: {{ int .Values.workers.backoffLimit }}
  podFailurePolicy:
    rules:
      - action: Ignore # preempted, evicted, or on a node that is gone
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      - action: Ignore # told to stop: after its commit, or before it began
        onExitCodes: {containerName: worker, operator: In, values: [75, 143]}
      - action: FailJob # no retry cures these
        onExitCodes: {containerName: worker, operator: In, values: [1, 2]}
  template:
    {{- include "weighpoint.workerPod" (list . $workers) | nindent 4 }}
{{- if not .Values.output.volume }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "weighpoint.metadata" (list . "out") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [{{ .Values.output.accessMode }}]
  {{- with .Values.output.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources: {requests: {storage: {{ quote .Values.output.size }}}}
{{- end }}
