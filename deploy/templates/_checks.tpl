{{/* Values that the schema admits, and that would lose work or fail only in a pod. */}}
{{- define "weighpoint.checks" -}}
{{- $values := .Values -}}
{{- $text := $values.data.text | default "" -}}
{{- $overrides := join "\n" ($values.overrides | default list) -}}
{{- if and $text $values.data.volume }}
  {{- fail "give data.text or data.volume, not both" }}
{{- end }}
{{- if not (or $values.job $overrides $text) }}
  {{- fail "there is nothing to train: give --set-file job=JOB.yaml with a data.volume, or --set-file data.text=FILE" }}
{{- end }}
{{- range $key, $value := dict "job" ($values.job | default "") "data.text" $text }}
  {{- if regexMatch `^[^\s:{]+\.\w+$` $value }}
    {{- fail (printf "%s takes a file's text, not its name: use --set-file %s=%s" $key $key $value) }}
  {{- end }}
{{- end }}
{{- /* The file's name does not reach the chart, and so neither does its ending. */}}
{{- $hasFormat := regexMatch `\bformat"?\s*[:=]` (cat $values.job $overrides) }}
{{- if and (regexMatch `^\x{feff}?[\s\[]*\{\s*"` $text) (not $hasFormat) }}
  {{- fail "data.text begins like JSON: add data.format=json to overrides, or data.format=text to train on it as it is" }}
{{- end }}
{{- if and (regexMatch `^\x{feff}?(sep=.\r?\n|("[^"\n]*"|[\pL\pN_.-]*)([,;\t]("[^"\n]*"|[\pL\pN_.-]+))+\r?\n)` $text) (not $hasFormat) }}
  {{- fail "data.text begins like a table: add data.format=csv to overrides, or data.format=text to train on it as it is" }}
{{- end }}
{{- with regexFind `(?m)^(out|services)=` $overrides }}
  {{- fail (printf "overrides cannot have %s, which the chart sets" (trimSuffix "=" .)) }}
{{- end }}
{{- range keys (pick ($values.output.volume | default dict) "emptyDir" "ephemeral") }}
  {{- fail (printf "output.volume cannot be %s: the model would end with its pod" .) }}
{{- end }}
{{- range pick $values.workers.resources "requests" "limits" }}
  {{- if hasKey . $values.workers.gpuResource }}
    {{- fail (printf "give %s as workers.gpus, not in workers.resources" $values.workers.gpuResource) }}
  {{- end }}
{{- end }}
{{- end }}
