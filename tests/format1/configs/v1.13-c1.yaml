cluster:
  aggregatorCA:
    crt: "<talos:certs.k8saggregator.crt>"
    key: "<talos:certs.k8saggregator.key>"
  apiServer:
    admissionControl:
      - configuration:
          apiVersion: pod-security.admission.config.k8s.io/v1alpha1
          defaults:
            audit: restricted
            audit-version: latest
            enforce: baseline
            enforce-version: latest
            warn: restricted
            warn-version: latest
          exemptions:
            namespaces:
              - kube-system
            runtimeClasses: []
            usernames: []
          kind: PodSecurityConfiguration
        name: PodSecurity
    auditPolicy:
      apiVersion: audit.k8s.io/v1
      kind: Policy
      rules:
        - level: Metadata
    image: "registry.k8s.io/kube-apiserver:v1.35.0"
  ca:
    crt: "<talos:certs.k8s.crt>"
    key: "<talos:certs.k8s.key>"
  clusterName: m
  controlPlane:
    endpoint: https://127.7.0.100:6443
  controllerManager:
    image: "registry.k8s.io/kube-controller-manager:v1.35.0"
  discovery:
    enabled: true
    registries:
      kubernetes:
        disabled: true
      service: {}
  etcd:
    ca:
      crt: "<talos:certs.etcd.crt>"
      key: "<talos:certs.etcd.key>"
  id: "<talos:cluster.id>"
  network:
    dnsDomain: cluster.local
    podSubnets:
      - 10.244.0.0/16
    serviceSubnets:
      - 10.96.0.0/12
  proxy:
    image: "registry.k8s.io/kube-proxy:v1.35.0"
  scheduler:
    image: "registry.k8s.io/kube-scheduler:v1.35.0"
  secret: "<talos:cluster.secret>"
  secretboxEncryptionSecret: "<talos:secrets.secretboxencryptionsecret>"
  serviceAccount:
    key: "<talos:certs.k8sserviceaccount.key>"
  token: "<talos:secrets.bootstraptoken>"
debug: false
machine:
  ca:
    crt: "<talos:certs.os.crt>"
    key: "<talos:certs.os.key>"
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
  nodeLabels:
    node.kubernetes.io/exclude-from-external-load-balancers: ""
  token: "<talos:trustdinfo.token>"
  type: controlplane
persist: true
version: v1alpha1
---
apiVersion: v1alpha1
auto: stable
kind: HostnameConfig
