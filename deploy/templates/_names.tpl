{{/*
Begins every object's name. A Service's name starts with a letter and has no dots, and a Job's must
leave room for its pods' host names. A release's name that does not fit is shortened, with a hash.
*/}}
{{- define "weighpoint.name" -}}
{{- if regexMatch "^[a-z][-a-z0-9]{0,37}$" .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
w-{{ .Release.Name | replace "." "-" | trunc 27 }}-{{ sha256sum .Release.Name | trunc 8 }}
{{- end -}}
{{- end }}

{{- define "weighpoint.selector" -}}
app.kubernetes.io/name: weighpoint
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{/* Takes (list ROOT SUFFIX). */}}
{{- define "weighpoint.metadata" -}}
{{- $root := first . -}}
name: {{ include "weighpoint.name" $root }}-{{ last . }}
namespace: {{ quote $root.Release.Namespace }}
labels:
  {{- include "weighpoint.selector" $root | nindent 2 }}
{{- end }}

{{/* Takes (list ROOT SET NUMBER): the address of the service in a pod of a StatefulSet or a Job. */}}
{{- define "weighpoint.address" -}}
{{- $root := first . -}}
{{- $name := include "weighpoint.name" $root -}}
{{ $name }}-{{ index . 1 }}-{{ last . }}.{{ $name }}-parameters.{{ $root.Release.Namespace }}.svc:7070
{{- end }}

{{/* The role of the pods that have the services. */}}
{{- define "weighpoint.serving" -}}
{{ eq .Values.parameters.mode "sidecar" | ternary "worker" "parameters" }}
{{- end }}

{{/*
A Job's pods cannot be changed, so values that change them give another Job. The hash is of the pod
as it would be under a fixed name, and of its files.
*/}}
{{- define "weighpoint.workers" -}}
{{- $pod := include "weighpoint.workerPod" (list . "workers") -}}
workers-{{ list $pod .Values.job .Values.data.text | toJson | sha256sum | trunc 8 }}
{{- end }}

{{/* The repository may bring its own tag or digest. */}}
{{- define "weighpoint.image" -}}
{{- $image := .Values.image -}}
{{- if not (regexMatch "[:@][^/]*$" $image.repository) -}}
  {{- $tag := $image.tag | default .Chart.AppVersion -}}
  {{ $image.repository }}{{ hasPrefix "sha256:" $tag | ternary "@" ":" }}{{ $tag }}
{{- else if $image.tag -}}
  {{ fail "image.repository has a tag or a digest already, so leave out image.tag" }}
{{- else -}}
  {{ $image.repository }}
{{- end -}}
{{- end }}

{{/* The claim with the run's folder, or nothing if that is another kind of volume. */}}
{{- define "weighpoint.outputClaim" -}}
{{- with .Values.output.volume -}}
{{ dig "persistentVolumeClaim" "claimName" "" . }}
{{- else -}}
{{ include "weighpoint.name" . }}-out
{{- end -}}
{{- end }}

{{- define "weighpoint.tlsSecret" -}}
{{ .Values.security.tlsSecret | default (printf "%s-tls" (include "weighpoint.name" .)) }}
{{- end }}

{{- define "weighpoint.tokenSecret" -}}
{{ .Values.security.tokenSecret | default (printf "%s-token" (include "weighpoint.name" .)) }}
{{- end }}

{{- define "weighpoint.tlsName" -}}
{{ .Values.security.tlsName | default "weighpoint" }}
{{- end }}
