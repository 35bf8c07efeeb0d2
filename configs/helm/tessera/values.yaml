# docs/kubernetes.md has the steps for each job.

# No image is published. Build configs/docker/Dockerfile, and push it to your registry.
image:
  repository: tessera
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# What the names of all objects begin with. Empty for the release's name, with "-tessera" if it lacks that word.
fullnameOverride: ""
clusterDomain: cluster.local

cluster:
  # false runs one server.
  enabled: false
  primaries: 3
  # For each primary.
  replicas: 1
  # Further primaries that go on running while their slots move to the others.
  retiring: 0
  # false leaves slots where you move them, until a primary is added or retires.
  keepEven: true

auth:
  enabled: true
  # Empty for one that is made at the installation, and kept.
  password: ""
  # Also accepted, while the password is being changed.
  secondPassword: ""
  # A Secret of your own, in place of those two. It may also have the key "second-password".
  existingSecret: ""
  existingSecretKey: password

tls:
  # A Secret with tls.crt, tls.key and ca.crt. With one, clients and nodes speak only TLS.
  secret: ""
  # Whether clients need a certificate.
  authClients: false

# The settings of docs/configuration.md. A list is the words of one line, and a list of lists is several lines.
#   maxmemory-policy: allkeys-lru
#   rename-command: [[KEYS, ""], [FLUSHALL, ""]]
config: {}
# A Secret whose key "tessera.conf" has further settings, such as `user` lines.
configSecret: ""

# The server chooses a maxmemory that fits inside the memory limit.
resources:
  requests:
    cpu: 1
  limits:
    memory: 1Gi

persistence:
  # true gives each pod a volume and an append-only file. With false, nothing is saved.
  enabled: true
  size: 8Gi
  # Empty for the default class.
  storageClass: ""

service:
  type: ClusterIP
  annotations: {}

# Whether a primary and its replicas, and etcd's members, are on different machines: required or preferred.
antiAffinity: required
# The time that a server has to hand over and to save.
terminationGracePeriodSeconds: 120
# For the servers' pods.
podAnnotations: {}
podLabels: {}
topologySpreadConstraints: []
# For all pods.
nodeSelector: {}
nodeAffinity: {}
tolerations: []
priorityClassName: ""
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 999
  runAsGroup: 999
  fsGroup: 999
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

# For the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}

# For the pod that forms and mends a cluster, and the one that checks an upgrade.
controller:
  resources:
    requests:
      cpu: 20m
    limits:
      memory: 128Mi

# Only a cluster uses etcd.
etcd:
  # The client URLs of an etcd of your own. Without any, the chart runs one.
  endpoints: []
  # A user in your etcd, and a Secret with its "password".
  user: ""
  passwordSecret: ""
  # A Secret with tls.crt, tls.key and ca.crt, for TLS to either etcd.
  tlsSecret: ""
  # false if your etcd asks for no certificate. The Secret then needs only ca.crt.
  clientCertificate: true

  # The rest is for the chart's etcd.
  image: quay.io/coreos/etcd:v3.5.21
  members: 3
  size: 4Gi
  storageClass: ""
  # Let only this release's pods reach it.
  networkPolicy: true
  resources:
    requests:
      cpu: 100m
    limits:
      memory: 512Mi
