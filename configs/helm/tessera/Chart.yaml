apiVersion: v2
name: tessera
description: Tessera, a replacement for Redis, as one server or as a cluster
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
