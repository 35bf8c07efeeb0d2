{{/* What running pods cannot change one at a time. The ConfigMap records it. */}}
{{- define "tessera.fixed" -}}
{{- $fixed := dict "cluster.enabled" .Values.cluster.enabled "fullnameOverride" (include "tessera.name" .) -}}
{{- if .Values.cluster.enabled -}}
{{- $_ := set $fixed "auth.enabled" .Values.auth.enabled -}}
{{- $_ := set $fixed "tls.secret" (empty .Values.tls.secret) -}}
{{- $_ := set $fixed "clusterDomain" .Values.clusterDomain -}}
{{- $_ := set $fixed "etcd.endpoints" (empty .Values.etcd.endpoints) -}}
{{- end -}}
{{- if include "tessera.ownsEtcd" . -}}
{{- $_ := set $fixed "etcd.members" .Values.etcd.members -}}
{{- $_ := set $fixed "etcd.tlsSecret" (empty .Values.etcd.tlsSecret) -}}
{{- end -}}
{{ toJson $fixed }}
{{- end }}

{{/* The checks that the schema cannot make, or cannot explain. */}}
{{- define "tessera.refusals" -}}
{{- $name := include "tessera.name" . -}}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,39}$" $name) -}}
{{- fail (printf "The name %q must be a letter and up to 39 letters, digits and hyphens: set fullnameOverride" $name) -}}
{{- end -}}

{{- $owned := list "port" "bind" "dir" "metrics-port" "daemonize" "include" "aclfile" "requirepass" "masterauth" "primaryauth"
  "tls-port" "tls-cert-file" "tls-key-file" "tls-ca-cert-file" "tls-cluster" "cluster-enabled" "cluster-name"
  "cluster-config-file" "cluster-etcd" "cluster-etcd-password" "cluster-announce-ip" "cluster-announce-hostname"
  "cluster-announce-port" "cluster-announce-tls-port" -}}
{{- range keys .Values.config -}}
{{- if has . $owned -}}
{{- fail (printf "config.%s is the chart's to set. See auth, tls, cluster, etcd and configSecret in values.yaml" .) -}}
{{- end -}}
{{- end -}}
{{- range keys .Values.podLabels -}}
{{- if hasKey (include "tessera.selector" (list $ "server" 0) | fromYaml) . -}}
{{- fail (printf "podLabels: the chart selects pods by %s" .) -}}
{{- end -}}
{{- end -}}

{{- with .Values.auth -}}
{{- if and (or .password .secondPassword) (or .existingSecret (not .enabled)) -}}
{{- fail "auth.password and auth.secondPassword need auth.enabled, and no auth.existingSecret" -}}
{{- else if and .existingSecret (not .enabled) -}}
{{- fail "auth.existingSecret needs auth.enabled" -}}
{{- end -}}
{{- end -}}
{{- if and .Values.tls.authClients (not .Values.tls.secret) -}}
{{- fail "tls.authClients needs tls.secret" -}}
{{- end -}}
{{- if and .Values.cluster.enabled (ne .Values.service.type "ClusterIP") -}}
{{- fail "service.type must be ClusterIP for a cluster, which sends its clients to the pods' own addresses" -}}
{{- end -}}
{{- with .Values.etcd -}}
{{- if ne (empty .user) (empty .passwordSecret) -}}
{{- fail "etcd.user and etcd.passwordSecret go together" -}}
{{- else if and (not .endpoints) (or .user (not .clientCertificate)) -}}
{{- fail "etcd.user and etcd.clientCertificate are for an etcd of your own: set etcd.endpoints" -}}
{{- end -}}
{{- range .endpoints -}}
{{- if not (hasPrefix (print (include "tessera.etcdScheme" $) ":") .) -}}
{{- fail "etcd.endpoints must be https with etcd.tlsSecret, and http without" -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- if .Release.IsUpgrade -}}
{{- $fixed := include "tessera.fixed" . | fromJson -}}
{{- range (lookup "v1" "ConfigMap" .Release.Namespace "").items -}}
{{- if eq (dig "metadata" "labels" "app.kubernetes.io/instance" "" .) $.Release.Name -}}
{{- range $value, $old := dig "metadata" "annotations" "tessera/fixed" "{}" . | fromJson -}}
{{- if and (hasKey $fixed $value) (ne (get $fixed $value) $old) -}}
{{- fail (printf "An upgrade cannot make this change to %s. See \"Change what is fixed\" in docs/kubernetes.md" $value) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end }}
