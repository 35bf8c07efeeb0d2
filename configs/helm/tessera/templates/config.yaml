{{- include "tessera.refusals" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tessera.metadata" (list . "" "server") | nindent 2 }}
  annotations:
    tessera/fixed: {{ include "tessera.fixed" . | quote }}
data:
  primaries: {{ quote .Values.cluster.primaries }}
  {{- include "tessera.files" . | nindent 2 }}
