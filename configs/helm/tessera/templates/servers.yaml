{{- /* A primary and its replicas are one StatefulSet, so that they restart, are evicted and are placed one by one. */}}
{{- $cluster := .Values.cluster }}
{{- $passwordAnnotation := include "tessera.passwordAnnotation" . }}
{{- range $shard := until (ternary (add $cluster.primaries $cluster.retiring) 1 $cluster.enabled | int) }}
{{- $suffix := ternary (printf "-%d" $shard) "" $cluster.enabled }}
{{- $pods := list $ "server" $shard }}
{{- with $ }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "tessera.metadata" (list . $suffix "server") | nindent 2 }}
spec:
  serviceName: {{ include "tessera.name" . }}-pods
  replicas: {{ ternary (add1 $cluster.replicas) 1 $cluster.enabled }}
  # A replica is not ready without its primary, which may be any of the pods.
  podManagementPolicy: Parallel
  {{- if $cluster.enabled }}
  # Clients get time to learn a pod's new address before the next pod goes.
  minReadySeconds: 5
  {{- end }}
  selector:
    matchLabels: {{- include "tessera.selector" $pods | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tessera.selector" $pods | nindent 8 }}
        {{- range $name, $value := .Values.podLabels }}
        {{ quote $name }}: {{ quote $value }}
        {{- end }}
      annotations:
        tessera/config: {{ print (include "tessera.conf" .) (.Files.Get "files/start.sh") | sha256sum | quote }}
        {{- $passwordAnnotation | nindent 8 }}
        {{- range $name, $value := .Values.podAnnotations }}
        {{ quote $name }}: {{ quote $value }}
        {{- end }}
    spec:
      {{- include "tessera.pod" . | nindent 6 }}
      {{- include "tessera.affinity" $pods | nindent 6 }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints: {{ toJson . }}
      {{- end }}
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      containers:
        - name: tessera
          {{- include "tessera.container" . | nindent 10 }}
            - {name: data, mountPath: /data}
          workingDir: /data
          command: [/etc/tessera/start.sh, /etc/tessera/tessera.conf]
          {{- if $cluster.enabled }}
          args:
            - --cluster-announce-ip
            - $(POD_IP)
            - --cluster-announce-hostname
            - $(POD_NAME).{{ include "tessera.domain" . }}
          {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- if .Values.auth.enabled }}
            {{- include "tessera.passwordVariable" (list . false) | nindent 12 }}
            - name: SECOND_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "tessera.secretName" . | quote }}, key: second-password, optional: true}
            {{- end }}
            {{- if and $cluster.enabled .Values.etcd.passwordSecret }}
            - name: ETCD_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.etcd.passwordSecret }}, key: password}
            {{- end }}
          ports:
            - {name: redis, containerPort: 6379}
            - {name: metrics, containerPort: 9121}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          # It passes while data is being loaded, so a start needs no probe of its own.
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
      volumes:
        {{- include "tessera.volumes" (list . "") | nindent 8 }}
        {{- if not .Values.persistence.enabled }}
        - {name: data, emptyDir: {}}
        {{- end }}
  {{- if .Values.persistence.enabled }}
  {{- include "tessera.claim" .Values.persistence | nindent 2 }}
  {{- end }}
{{- if $cluster.enabled }}
---
{{ include "tessera.budget" (list . $suffix "server" $shard) }}
{{- end }}
{{- end }}
{{- end }}
