# yaml-language-server: $schema=schemas/layer.json
edition: 2
backend: capi
talos:
  version: v1.12.6
  # The machine-config contract. Raising it replaces machines, so it never follows `version`.
  configVersion: v1.12
kubernetes:
  version: v1.34.3
machine: {cores: 2, memory: 4Gi, disk: 40Gi}
controlPlane: {replicas: 3}
pools:
  general: {replicas: 2}
