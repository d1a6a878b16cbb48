{{- /* They outlive the release, since the next one's workers may meet its services as those end. */ -}}
{{- $security := .Values.security -}}
{{- if and $security.enabled (not $security.tlsSecret) }}
{{- if $security.tlsName }}
{{- fail "security.tlsName is the name in the certificate of security.tlsSecret, which is not given" }}
{{- end }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (include "weighpoint.tlsSecret" .)).data }}
{{- if not $data }}
{{- /* The authority's key is not kept, so it never signs another certificate. */}}
{{- $name := include "weighpoint.tlsName" . }}
{{- $authority := genCA "Weighpoint's authority for one release" 3650 }}
{{- $own := genSignedCert $name nil (list $name) 3650 $authority }}
{{- $data = dict "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) "ca.crt" (b64enc $authority.Cert) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "weighpoint.metadata" (list . "tls") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
type: kubernetes.io/tls
data: {{ toJson $data }}
{{- end }}
{{- if and $security.enabled (not $security.tokenSecret) }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (include "weighpoint.tokenSecret" .)).data }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "weighpoint.metadata" (list . "token") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
data: {{ $data | default (dict "token" (randAlphaNum 48 | b64enc)) | toJson }}
{{- end }}
