{{- $name := include "weighpoint.name" . -}}
{{- $parameters := .Values.parameters -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "weighpoint.metadata" (list . "parameters") | nindent 2 }}
spec:
  clusterIP: None
  # Members must reach each other to become ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "weighpoint.selector" . | nindent 4 }}
    app.kubernetes.io/component: {{ include "weighpoint.serving" . }}
  ports:
    - {name: grpc, port: 7070}
{{- range $shard := until (eq $parameters.mode "pods" | ternary (int $parameters.shards) 0) }}
{{- $set := printf "shard-%d" $shard }}
{{- $labels := include "weighpoint.selector" $ | fromYaml }}
{{- $_ := set $labels "app.kubernetes.io/component" "parameters" }}
{{- $_ := set $labels "shard" (toString $shard) }}
{{- $members := list }}
{{- range until (int $parameters.replicas) }}
{{- $members = append $members (include "weighpoint.address" (list $ $set .)) }}
{{- end }}
{{- $apart := dict "topologyKey" $parameters.topologyKey "labelSelector" (dict "matchLabels" $labels) }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "weighpoint.metadata" (list $ $set) | nindent 2 }}
spec:
  serviceName: {{ $name }}-parameters
  replicas: {{ int $parameters.replicas }}
  podManagementPolicy: Parallel # an empty first pod waits for the others
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      {{- include "weighpoint.podMetadata" (list $parameters $labels) | nindent 6 }}
    spec:
      {{- include "weighpoint.pod" (list $ $parameters) | nindent 6 }}
      terminationGracePeriodSeconds: {{ int $parameters.graceSeconds }}
      affinity:
        {{- with $parameters.nodeAffinity }}
        nodeAffinity: {{ toJson . }}
        {{- end }}
        podAntiAffinity:
          {{- if eq $parameters.spread "required" }}
          requiredDuringSchedulingIgnoredDuringExecution:
            - {{ toJson $apart }}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 100, podAffinityTerm: {{ toJson $apart }}}
          {{- end }}
      containers:
        - name: service
          {{- include "weighpoint.serviceContainer" $ | nindent 10 }}
            - name: POD_INDEX
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
          {{- include "weighpoint.service" $ | nindent 10 }}
            - --data=/store/state
            - --members={{ join "," $members }}
            - --member=$(POD_INDEX)
          volumeMounts:
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: store, mountPath: /store}
      volumes:
        {{- include "weighpoint.secretsVolume" $ | nindent 8 }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: store}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $parameters.storage.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ quote $parameters.storage.size }}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "weighpoint.metadata" (list $ $set) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # or a shard that cannot start would block every drain
  selector:
    matchLabels: {{ toJson $labels }}
{{- end }}
