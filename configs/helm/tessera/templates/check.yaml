{{- /* It runs before anything else changes, so it has its own copy of the new files. */}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tessera.metadata" (list . "-check" "check") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade,pre-rollback
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data: {{- include "tessera.files" . | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "tessera.metadata" (list . "-check" "check") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade,pre-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "tessera.selector" (list . "check") | nindent 8 }}
    spec:
      {{- include "tessera.pod" . | nindent 6 }}
      {{- with .Values.nodeAffinity }}
      affinity:
        nodeAffinity: {{ toJson . }}
      {{- end }}
      restartPolicy: Never
      containers:
        - name: check
          {{- include "tessera.container" . | nindent 10 }}
            - {name: data, mountPath: /data}
            - {name: live, mountPath: /live}
          workingDir: /data
          command: [/etc/tessera/check.sh, /etc/tessera/tessera.conf]
          {{- if .Values.cluster.enabled }}
          env:
            {{- include "tessera.shapeVariables" . | nindent 12 }}
            {{- include "tessera.passwordVariable" (list . (empty .Values.auth.existingSecret)) | nindent 12 }}
          {{- end }}
          resources: {{ toJson .Values.controller.resources }}
      volumes:
        {{- include "tessera.volumes" (list . "-check") | nindent 8 }}
        - {name: data, emptyDir: {}}
        - name: live
          configMap: {name: {{ include "tessera.name" . | quote }}, optional: true}
