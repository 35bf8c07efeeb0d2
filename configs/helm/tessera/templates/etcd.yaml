{{- if include "tessera.ownsEtcd" . }}
{{- $name := print (include "tessera.name" .) "-etcd" }}
{{- $domain := include "tessera.etcdDomain" . }}
{{- $scheme := include "tessera.etcdScheme" . }}
{{- $pods := list . "etcd" }}
{{- $members := list }}
{{- range until (int .Values.etcd.members) }}
{{- $members = append $members (printf "%s-%d=%s://%s-%d.%s:2380" $name . $scheme $name . $domain) }}
{{- end }}
apiVersion: v1
kind: Service
metadata: {{- include "tessera.metadata" (list . "-etcd" "etcd") | nindent 2 }}
spec:
  clusterIP: None
  # A member is not ready until it has found the others.
  publishNotReadyAddresses: true
  selector: {{- include "tessera.selector" $pods | nindent 4 }}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "tessera.metadata" (list . "-etcd" "etcd") | nindent 2 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ .Values.etcd.members }}
  podManagementPolicy: Parallel
  minReadySeconds: 5
  # The nodes put back all that etcd has, so a new installation starts it empty.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Retain}
  selector:
    matchLabels: {{- include "tessera.selector" $pods | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tessera.selector" $pods | nindent 8 }}
    spec:
      {{- include "tessera.pod" . | nindent 6 }}
      {{- include "tessera.affinity" $pods | nindent 6 }}
      containers:
        - name: etcd
          image: {{ quote .Values.etcd.image }}
          {{- include "tessera.containerSecurity" . | nindent 10 }}
          command:
            - /usr/local/bin/etcd
            - --name=$(POD_NAME)
            - --data-dir=/data/etcd
            - --listen-client-urls={{ $scheme }}://0.0.0.0:2379
            - --listen-peer-urls={{ $scheme }}://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --advertise-client-urls={{ $scheme }}://$(POD_NAME).{{ $domain }}:2379
            - --initial-advertise-peer-urls={{ $scheme }}://$(POD_NAME).{{ $domain }}:2380
            - --initial-cluster={{ join "," $members }}
            - --auto-compaction-retention=1h
            - --snapshot-count=10000
            {{- if .Values.etcd.tlsSecret }}
            {{- range list "" "peer-" }}
            - --{{ . }}cert-file=/secrets/etcd/tls.crt
            - --{{ . }}key-file=/secrets/etcd/tls.key
            - --{{ . }}trusted-ca-file=/secrets/etcd/ca.crt
            - --{{ . }}client-cert-auth
            {{- end }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: metrics, containerPort: 2381}
          # There is no liveness probe: this one fails without a quorum, which no restart mends.
          readinessProbe:
            httpGet: {path: /health, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.etcd.resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
      {{- with .Values.etcd.tlsSecret }}
            - {name: etcd, mountPath: /secrets/etcd}
      volumes:
        - name: etcd
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
      {{- end }}
  {{- include "tessera.claim" .Values.etcd | nindent 2 }}
---
{{ include "tessera.budget" (list . "-etcd" "etcd") }}
{{- if .Values.etcd.networkPolicy }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "tessera.metadata" (list . "-etcd" "etcd") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "tessera.selector" $pods | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "tessera.selector" (list . "server") | nindent 14 }}
      ports:
        - port: 2379
    - from:
        - podSelector:
            matchLabels: {{- include "tessera.selector" $pods | nindent 14 }}
    - ports:
        - port: 2381
{{- end }}
{{- end }}
