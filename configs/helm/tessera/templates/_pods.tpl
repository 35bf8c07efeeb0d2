{{/* What all pods have. */}}
{{- define "tessera.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $name, $value := pick .Values "nodeSelector" "tolerations" "priorityClassName" }}
{{- if $value }}
{{ $name }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- with .Values.podSecurityContext }}
securityContext: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes what tessera.selector does, and keeps those pods on different machines, and if it can in different zones. */}}
{{- define "tessera.affinity" -}}
{{- $values := (first .).Values -}}
{{- $peers := dict "matchLabels" (include "tessera.selector" . | fromYaml) -}}
{{- $machine := dict "labelSelector" $peers "topologyKey" "kubernetes.io/hostname" -}}
{{- $zone := dict "labelSelector" $peers "topologyKey" "topology.kubernetes.io/zone" -}}
affinity:
  {{- with $values.nodeAffinity }}
  nodeAffinity: {{ toJson . }}
  {{- end }}
  podAntiAffinity:
    {{- if eq $values.antiAffinity "required" }}
    requiredDuringSchedulingIgnoredDuringExecution:
      - {{ toJson $machine }}
    {{- end }}
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm: {{ toJson $zone }}
      {{- if eq $values.antiAffinity "preferred" }}
      - weight: 100
        podAffinityTerm: {{ toJson $machine }}
      {{- end }}
{{- end }}

{{- define "tessera.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* What the containers of Tessera's image have. It ends with the mounts, so that more can follow. */}}
{{- define "tessera.container" -}}
image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{ include "tessera.containerSecurity" . }}
volumeMounts:
  - {name: files, mountPath: /etc/tessera}
  {{- range $name, $_ := include "tessera.secrets" . | fromJson }}
  - {name: {{ $name }}, mountPath: /secrets/{{ $name }}}
  {{- end }}
{{- end }}

{{/* The Secrets that are mounted, by their folders in /secrets. */}}
{{- define "tessera.secrets" -}}
{{- $secrets := dict -}}
{{- $etcd := ternary .Values.etcd.tlsSecret "" .Values.cluster.enabled -}}
{{- range $folder, $name := dict "tls" .Values.tls.secret "config" .Values.configSecret "etcd" $etcd -}}
{{- if $name }}{{ $_ := set $secrets $folder $name }}{{ end -}}
{{- end -}}
{{ toJson $secrets }}
{{- end }}

{{/* All volumes but `data`. Takes the root, and the end of the ConfigMap's name. */}}
{{- define "tessera.volumes" -}}
- name: files
  configMap: {name: {{ print (include "tessera.name" (first .)) (last .) | quote }}, defaultMode: 0555}
{{- range $folder, $name := include "tessera.secrets" (first .) | fromJson }}
- name: {{ $folder }}
  secret: {secretName: {{ quote $name }}, defaultMode: 0440}
{{- end }}
{{- end }}

{{- define "tessera.secretName" -}}
{{ .Values.auth.existingSecret | default (include "tessera.name" .) }}
{{- end }}

{{/* redis-cli reads this variable. Takes the root, and whether the pod may start without the Secret. */}}
{{- define "tessera.passwordVariable" -}}
{{- $auth := (first .).Values.auth -}}
{{- if $auth.enabled -}}
- name: REDISCLI_AUTH
  valueFrom:
    secretKeyRef:
      name: {{ include "tessera.secretName" (first .) | quote }}
      key: {{ empty $auth.existingSecret | ternary "password" $auth.existingSecretKey | quote }}
      optional: {{ last . }}
{{- end -}}
{{- end }}

{{- define "tessera.passwordAnnotation" -}}
{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) -}}
tessera/password-revision: {{ include "tessera.passwordRevision" . | quote }}
{{- end -}}
{{- end }}

{{/* What files/topology.sh reads. */}}
{{- define "tessera.shapeVariables" -}}
- {name: NAME, value: {{ include "tessera.name" . | quote }}}
- {name: DOMAIN, value: {{ include "tessera.domain" . | quote }}}
- {name: PRIMARIES, value: {{ quote .Values.cluster.primaries }}}
- {name: RETIRING, value: {{ quote .Values.cluster.retiring }}}
- {name: REPLICAS, value: {{ quote .Values.cluster.replicas }}}
{{- end }}

{{/* Takes values with a size and a storageClass. */}}
{{- define "tessera.claim" -}}
volumeClaimTemplates:
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata:
      name: data
    spec:
      accessModes: [ReadWriteOnce]
      {{- with .storageClass }}
      storageClassName: {{ quote . }}
      {{- end }}
      resources:
        requests:
          storage: {{ .size }}
{{- end }}

{{/* Takes the root, the end of the name, and the rest of what tessera.selector does. */}}
{{- define "tessera.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "tessera.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "tessera.selector" (prepend (slice . 2) (first .)) | nindent 6 }}
{{- end }}
