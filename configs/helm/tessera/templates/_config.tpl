{{/* One word of a configuration file, which the server reads back as it is. */}}
{{- define "tessera.word" -}}
{{- if kindIs "bool" . -}}
{{ ternary "yes" "no" . }}
{{- else if kindIs "string" . -}}
"{{ . | replace "\\" "\\\\" | replace "\"" "\\\"" | replace "\n" "\\n" | replace "\r" "\\r" | replace "\x00" "\\x00" }}"
{{- else -}}
{{/* Printed directly, a large number would get an exponent. */ -}}
{{ toJson . }}
{{- end -}}
{{- end }}

{{- define "tessera.etcdUrls" -}}
{{- $urls := .Values.etcd.endpoints -}}
{{- if not $urls -}}
{{- range until (int .Values.etcd.members) -}}
{{- $host := printf "%s-etcd-%d.%s" (include "tessera.name" $) . (include "tessera.etcdDomain" $) -}}
{{- $urls = append $urls (printf "%s://%s:2379" (include "tessera.etcdScheme" $) $host) -}}
{{- end -}}
{{- end -}}
{{ join "," $urls }}
{{- end }}

{{/* It has no password, and nothing about the cluster's size, so that growing restarts no server. */}}
{{- define "tessera.conf" -}}
metrics-port 9121
{{- if .Values.persistence.enabled }}
appendonly yes
{{- else }}
save ""
{{- end }}
{{- if not .Values.auth.enabled }}
protected-mode no
{{- end }}
{{- if .Values.tls.secret }}
port 0
tls-port 6379
tls-cert-file /secrets/tls/tls.crt
tls-key-file /secrets/tls/tls.key
tls-ca-cert-file /secrets/tls/ca.crt
tls-auth-clients {{ include "tessera.word" .Values.tls.authClients }}
tls-auto-reload-interval 60
tls-replication yes
{{- end }}
{{- if .Values.cluster.enabled }}
cluster-enabled yes
cluster-name {{ .Release.Namespace }}.{{ include "tessera.name" . }}
cluster-etcd {{ include "tessera.word" (include "tessera.etcdUrls" .) }}
{{- with .Values.etcd.user }}
cluster-etcd-user {{ include "tessera.word" . }}
{{- end }}
{{- if .Values.etcd.tlsSecret }}
cluster-etcd-ca-cert-file /secrets/etcd/ca.crt
{{- if .Values.etcd.clientCertificate }}
cluster-etcd-cert-file /secrets/etcd/tls.crt
cluster-etcd-key-file /secrets/etcd/tls.key
{{- end }}
{{- end }}
{{- if .Values.tls.secret }}
tls-cluster yes
cluster-preferred-endpoint-type hostname
{{- end }}
{{- end }}
{{- range $name, $value := .Values.config }}
{{- $lines := list (list $value) }}
{{- if kindIs "invalid" $value }}
{{- $lines = list }}
{{- else if kindIs "slice" $value }}
{{- $lines = or (empty $value) (kindIs "slice" (first $value)) | ternary $value (list $value) }}
{{- end }}
{{- range $lines }}
{{ $name }}{{ range . }} {{ include "tessera.word" . }}{{ end }}
{{- end }}
{{- end }}
{{- if .Values.configSecret }}
include /secrets/config/tessera.conf
{{- end }}
{{ end }}

{{/* The contents of /etc/tessera. */}}
{{- define "tessera.files" -}}
tessera.conf: {{ include "tessera.conf" . | quote }}
{{ (.Files.Glob "files/*").AsConfig }}
{{- end }}

{{/*
The release's revision in which the chart's passwords last changed. Pods carry it so that they restart then;
a checksum would let whoever can see a pod test guesses.
*/}}
{{- define "tessera.passwordRevision" -}}
{{- $live := lookup "v1" "Secret" .Release.Namespace (include "tessera.name" .) -}}
{{- $old := dig "data" "password" "" $live | b64dec -}}
{{- $oldSecond := dig "data" "second-password" "" $live | b64dec -}}
{{- if and $live (has .Values.auth.password (list "" $old)) (eq .Values.auth.secondPassword $oldSecond) -}}
{{ dig "metadata" "annotations" "tessera/password-revision" .Release.Revision $live }}
{{- else -}}
{{ .Release.Revision }}
{{- end -}}
{{- end }}
