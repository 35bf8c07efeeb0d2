{{- if .Values.cluster.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tessera.metadata" (list . "-controller" "controller") | nindent 2 }}
spec:
  replicas: 1
  # Two controllers with different sizes in mind would undo each other's work.
  strategy:
    type: Recreate
  # It is not ready while slots move, however long that takes. This value means no deadline.
  progressDeadlineSeconds: 2147483647
  selector:
    matchLabels: {{- include "tessera.selector" (list . "controller") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tessera.selector" (list . "controller") | nindent 8 }}
      annotations:
        tessera/scripts: {{ (.Files.Glob "files/*").AsConfig | sha256sum | quote }}
        {{- include "tessera.passwordAnnotation" . | nindent 8 }}
    spec:
      {{- include "tessera.pod" . | nindent 6 }}
      {{- with .Values.nodeAffinity }}
      affinity:
        nodeAffinity: {{ toJson . }}
      {{- end }}
      # It keeps no state, and may be stopped at any point.
      terminationGracePeriodSeconds: 1
      containers:
        - name: controller
          {{- include "tessera.container" . | nindent 10 }}
          command: [/etc/tessera/controller.sh, /dev/shm/settled]
          env:
            {{- include "tessera.shapeVariables" . | nindent 12 }}
            - {name: KEEP_EVEN, value: {{ quote .Values.cluster.keepEven }}}
            {{- include "tessera.passwordVariable" (list . false) | nindent 12 }}
          readinessProbe:
            exec:
              command: [test, -e, /dev/shm/settled]
            periodSeconds: 2
          resources: {{ toJson .Values.controller.resources }}
      volumes:
        {{- include "tessera.volumes" (list . "") | nindent 8 }}
{{- end }}
