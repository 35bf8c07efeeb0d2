{{- define "tessera.name" -}}
{{- $release := .Release.Name -}}
{{- .Values.fullnameOverride | default (contains "tessera" $release | ternary $release (print $release "-tessera")) -}}
{{- end }}

{{/* A server's address is its pod's name, and then this. */}}
{{- define "tessera.domain" -}}
{{ include "tessera.name" . }}-pods.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "tessera.etcdDomain" -}}
{{ include "tessera.name" . }}-etcd.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* Empty unless the chart runs etcd. */}}
{{- define "tessera.ownsEtcd" -}}
{{- if and .Values.cluster.enabled (not .Values.etcd.endpoints) }}true{{ end -}}
{{- end }}

{{- define "tessera.etcdScheme" -}}
{{ empty .Values.etcd.tlsSecret | ternary "http" "https" }}
{{- end }}

{{/* Takes the root and a component, and optionally a shard's number. */}}
{{- define "tessera.selector" -}}
app.kubernetes.io/name: tessera
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- range slice . 2 }}
tessera/shard: {{ quote . }}
{{- end }}
{{- end }}

{{/* Takes the root, the end of an object's name, and a component. */}}
{{- define "tessera.metadata" -}}
{{- $root := first . -}}
name: {{ print (include "tessera.name" $root) (index . 1) | quote }}
namespace: {{ quote $root.Release.Namespace }}
labels:
  {{- include "tessera.selector" (list $root (index . 2)) | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  helm.sh/chart: {{ print $root.Chart.Name "-" $root.Chart.Version | replace "+" "_" }}
{{- end }}
