apiVersion: v1
kind: Service
metadata:
  {{- include "tessera.metadata" (list . "" "server") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "tessera.selector" (list . "server") | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: v1
kind: Service
metadata: {{- include "tessera.metadata" (list . "-pods" "server") | nindent 2 }}
spec:
  clusterIP: None
  # A node is not ready until the controller has reached it by its name.
  publishNotReadyAddresses: true
  selector: {{- include "tessera.selector" (list . "server") | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
    - {name: metrics, port: 9121, targetPort: metrics}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "tessera.metadata" (list . "" "server") | nindent 2 }}
    {{- range $name, $value := .Values.podMonitor.labels }}
    {{ quote $name }}: {{ quote $value }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "tessera.selector" (list . "server") | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
