# yaml-language-server: $schema=../schemas/layer.json
edition: 2
backend: capi
talos:
  version: v1.12.6
  configVersion: v1.11
  patches:
    time: {machine: {time: {servers: ["${vars.ntp}"]}}}
kubernetes:
  version: v1.33.7
network:
  podSubnets: [10.244.0.0/16]
  serviceSubnets: [10.96.0.0/12]
machine: {cores: 2, memory: 4Gi, disk: 40Gi}
controlPlane: {replicas: 3}
pools:
  general: {replicas: 2}
upgrades:
  # A cluster that is two minors behind stops here on its way.
  via: {talos: [v1.12.6]}
