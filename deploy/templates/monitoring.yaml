{{- if .Values.monitoring.operator -}}
{{- $labels := merge (include "weighpoint.selector" . | fromYaml) .Values.monitoring.labels -}}
{{- $metadata := include "weighpoint.metadata" (list . "monitoring") | fromYaml -}}
{{- $_ := set $metadata "labels" $labels -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels:
      {{- include "weighpoint.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: service-metrics
    - port: worker-metrics
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec: {{ .Files.Get "alerts.yaml" | fromYaml | toJson }}
{{- end }}
