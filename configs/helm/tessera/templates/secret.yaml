{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) }}
{{- $live := lookup "v1" "Secret" .Release.Namespace (include "tessera.name" .) }}
{{- $old := dig "data" "password" "" $live | b64dec }}
{{- $oldSecond := dig "data" "second-password" "" $live | b64dec }}
{{- $password := .Values.auth.password | default $old | default (randAlphaNum 32) }}
{{- /* While the pods restart, old and new ones must be able to log in to each other. */}}
{{- if and $old .Values.cluster.enabled (ne $password $old) (or (ne $password $oldSecond) (ne .Values.auth.secondPassword $old)) }}
{{- fail "A cluster's password changes by way of auth.secondPassword. See \"Change the password\" in docs/kubernetes.md" }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "tessera.metadata" (list . "" "server") | nindent 2 }}
  annotations: {{- include "tessera.passwordAnnotation" . | nindent 4 }}
data:
  password: {{ b64enc $password | quote }}
  {{- with .Values.auth.secondPassword }}
  second-password: {{ b64enc . | quote }}
  {{- end }}
{{- end }}
