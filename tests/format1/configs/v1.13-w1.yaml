cluster:
  ca:
    crt: "<talos:certs.k8s.crt>"
    key: ""
  clusterName: m
  controlPlane:
    endpoint: https://127.7.0.100:6443
  discovery:
    enabled: true
    registries:
      kubernetes:
        disabled: true
      service: {}
  id: "<talos:cluster.id>"
  network:
    dnsDomain: cluster.local
    podSubnets:
      - 10.244.0.0/16
    serviceSubnets:
      - 10.96.0.0/12
  secret: "<talos:cluster.secret>"
  token: "<talos:secrets.bootstraptoken>"
debug: false
machine:
  ca:
    crt: "<talos:certs.os.crt>"
    key: ""
  certSANs: []
  features:
    diskQuotaSupport: true
    hostDNS:
      enabled: true
      forwardKubeDNSToHost: true
    kubePrism:
      enabled: true
      port: 7445
  install:
    disk: /dev/sda
    grubUseUKICmdline: true
    image: factory.talos.dev/metal-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.14.0
    wipe: false
  kubelet:
    defaultRuntimeSeccompProfileEnabled: true
    disableManifestsDirectory: true
    image: "ghcr.io/siderolabs/kubelet:v1.35.0"
  token: "<talos:trustdinfo.token>"
  type: worker
persist: true
version: v1alpha1
---
apiVersion: v1alpha1
auto: stable
kind: HostnameConfig
