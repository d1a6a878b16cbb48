{{- $policy := .Values.networkPolicy -}}
{{- if $policy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "weighpoint.metadata" (list . "ingress") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "weighpoint.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Any port, since the links between stages and NCCL take free ones.
    - from:
        - podSelector:
            matchLabels:
              {{- include "weighpoint.selector" . | nindent 14 }}
    {{- /* A rule with an empty `from` would admit everyone. */}}
    {{- with $policy.clients }}
    - from: {{ toJson . }}
      ports: [{port: 7070}]
    {{- end }}
    {{- with $policy.scrapers }}
    - from: {{ toJson . }}
      ports: [{port: 7072}, {port: 7073}]
    {{- end }}
{{- end }}
