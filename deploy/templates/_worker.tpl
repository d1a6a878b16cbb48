{{/* Takes (list ROOT SUFFIX). The job's `services` in JSON: each shard's first pod, or each worker's sidecar. */}}
{{- define "weighpoint.services" -}}
{{- $root := first . -}}
{{- $all := list -}}
{{- if eq $root.Values.parameters.mode "sidecar" -}}
  {{- $workers := last . -}}
  {{- range until (int $root.Values.workers.count) -}}
    {{- $all = append $all (include "weighpoint.address" (list $root $workers .)) -}}
  {{- end -}}
{{- else -}}
  {{- range until (int $root.Values.parameters.shards) -}}
    {{- $all = append $all (include "weighpoint.address" (list $root (printf "shard-%d" .) 0)) -}}
  {{- end -}}
{{- end -}}
{{ toJson $all }}
{{- end }}

{{/* The Job's pod template. Takes (list ROOT SUFFIX), with the end of the Job's name. */}}
{{- define "weighpoint.workerPod" -}}
{{- $root := first . -}}
{{- $values := $root.Values -}}
{{- $name := include "weighpoint.name" $root -}}
{{- $hasSidecar := eq $values.parameters.mode "sidecar" -}}
{{- $resources := deepCopy $values.workers.resources -}}
{{- $data := $values.data.volume | default (dict "emptyDir" dict) | deepCopy -}}
{{- /* A pod cannot have one claim as two volumes. */ -}}
{{- $dataClaim := dig "persistentVolumeClaim" "claimName" nil $data -}}
{{- $isClaimOut := and $dataClaim (eq $dataClaim (include "weighpoint.outputClaim" $root)) -}}
{{- $isDataOut := or $isClaimOut (deepEqual $data $values.output.volume) -}}
{{- /* Otherwise the kubelet would give the data's files to the fsGroup. */ -}}
{{- with $data.persistentVolumeClaim }}{{ $_ := set . "readOnly" true }}{{ end -}}
{{- with $values.workers.gpus }}{{ $_ := set $resources.limits $values.workers.gpuResource . }}{{ end -}}
{{- $labels := set (include "weighpoint.selector" $root | fromYaml) "app.kubernetes.io/component" "worker" -}}
metadata:
  {{- include "weighpoint.podMetadata" (list $values.workers $labels) | nindent 2 }}
spec:
  {{- include "weighpoint.pod" (list $root $values.workers) | nindent 2 }}
  restartPolicy: Never
  {{- /* A sidecar gets its SIGTERM when the worker has ended, in what is left of this time. */}}
  terminationGracePeriodSeconds: {{ add $values.workers.graceSeconds ($hasSidecar | ternary $values.parameters.graceSeconds 0) }}
  {{- $isOnOneNode := eq $values.output.accessMode "ReadWriteOnce" }}
  {{- if or $isOnOneNode $values.workers.nodeAffinity }}
  affinity:
  {{- end }}
    {{- with $values.workers.nodeAffinity }}
    nodeAffinity: {{ toJson . }}
    {{- end }}
    {{- if $isOnOneNode }}
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector: {matchLabels: {{ toJson $labels }}}
    {{- end }}
  {{- if $hasSidecar }}
  subdomain: {{ $name }}-parameters
  initContainers:
    - name: service
      restartPolicy: Always
      {{- include "weighpoint.serviceContainer" $root | nindent 6 }}
      {{- include "weighpoint.service" $root | nindent 6 }}
        - --data=/out/{{ $root.Release.Name }}.stores/$(JOB_COMPLETION_INDEX)
      volumeMounts:
        - {name: secrets, mountPath: /secrets, readOnly: true}
        - {name: out, mountPath: /out}
  {{- end }}
  containers:
    - name: worker
      {{- include "weighpoint.container" (list $root $values.workers.gpus) | nindent 6 }}
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        {{- if $hasSidecar }}
        - name: JOB_UID
          valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}}
        {{- end }}
        - {name: WEIGHPOINT_RANKS, value: "{{ int $values.workers.count }}"}
        {{- $hasHome := false }}
        {{- range $values.workers.env }}
        {{- $hasHome = or $hasHome (eq .name "HOME") }}
        - {{ toJson . }}
        {{- end }}
        {{- if not $hasHome }}
        - {name: HOME, value: /tmp}
        {{- end }}
      workingDir: /data
      args:
        - worker
        - /job/job.yaml
        - out=/out/{{ $root.Release.Name }}
        {{- if $values.data.text }}
        - data.text=text.txt
        {{- end }}
        {{- if $values.workers.gpus }}
        - device=cuda
        {{- end }}
        {{- include "weighpoint.words" $values.overrides | nindent 8 }}
        - "services=[{{ include "weighpoint.services" . | fromJsonArray | join ", " }}]"
        - --host=$(POD_IP)
        - --metrics=[::]:7073
        - --stop-status=75
        - --handover={{ mul 2 $values.workers.graceSeconds }}
        {{- if $hasSidecar }}
        - --done-file=/out/{{ $root.Release.Name }}.stores/done-$(JOB_UID)
        {{- end }}
      resources: {{ toJson $resources }}
      ports:
        - {name: worker-metrics, containerPort: 7073}
      volumeMounts:
        - {name: secrets, mountPath: /secrets, readOnly: true}
        - {name: job, mountPath: /job, readOnly: true}
        - {name: {{ if $isDataOut }}out{{ else }}data{{ end }}, mountPath: /data, readOnly: true}
        - {name: out, mountPath: /out}
        - {name: tmp, mountPath: /tmp}
        - {name: shm, mountPath: /dev/shm}
  volumes:
    {{- include "weighpoint.secretsVolume" $root | nindent 4 }}
    - name: job
      configMap:
        name: {{ $name }}-{{ last . }}
        items: [{key: job.yaml, path: job.yaml}]
    {{- if $values.data.text }}
    - name: data
      configMap:
        name: {{ $name }}-{{ last . }}
        items: [{key: text.txt, path: text.txt}]
    {{- else if not $isDataOut }}
    - {{ merge (dict "name" "data") $data | toJson }}
    {{- end }}
    {{- include "weighpoint.outputVolume" $root | nindent 4 }}
    - name: tmp
      emptyDir: {}
    - name: shm
      emptyDir: {medium: Memory, sizeLimit: {{ quote $resources.limits.memory }}}
{{- end }}
