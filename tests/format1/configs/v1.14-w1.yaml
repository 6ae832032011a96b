cluster:
  token: "<talos:secrets.bootstraptoken>"
debug: false
machine:
  ca:
    crt: "<talos:certs.os.crt>"
    key: ""
  certSANs: []
  features:
    diskQuotaSupport: true
  token: "<talos:trustdinfo.token>"
  type: worker
persist: true
version: v1alpha1
---
apiVersion: v1alpha1
auto: stable
kind: HostnameConfig
---
apiVersion: v1alpha1
installer:
  image: factory.talos.dev/metal-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.14.0
kind: UnattendedInstallConfig
provisioning:
  diskSelector:
    match: "disk.dev_path == \"/dev/sda\""
  wipe: false
---
apiVersion: v1alpha1
endpoint: https://discovery.talos.dev/
kind: DiscoveryServiceConfig
name: default
---
apiVersion: v1alpha1
clusterID: "<talos:cluster.id>"
clusterSecret: "<talos:cluster.secret>"
kind: DiscoveryIdentityConfig
---
apiVersion: v1alpha1
hostDNS:
  enabled: true
  forwardKubeDNSToHost: true
kind: ResolverConfig
---
apiVersion: v1alpha1
kind: VolumeConfig
mount:
  secure: true
name: EPHEMERAL
---
apiVersion: v1alpha1
interval: 168h0m0s
kind: FilesystemTrimConfig
---
apiVersion: v1alpha1
kind: SecurityProfileConfig
workloadIsolation: true
---
apiVersion: v1alpha1
clusterName: m
endpoint: https://127.7.0.100:6443
kind: KubeClusterConfig
---
apiVersion: v1alpha1
kind: KubeNodeConfig
nodeIP: {}
---
apiVersion: v1alpha1
config: {}
defaultRuntimeSeccompProfileEnabled: true
image: "ghcr.io/siderolabs/kubelet:v1.35.0"
kind: KubeletConfig
---
apiVersion: v1alpha1
dnsDomain: cluster.local
kind: KubeNetworkConfig
podSubnets:
  - 10.244.0.0/16
serviceSubnets:
  - 10.96.0.0/12
---
acceptedCAs:
  - "<talos:certs.k8s.crt.pem>"
apiVersion: v1alpha1
kind: KubeAPIServerCAConfig
---
apiVersion: v1alpha1
kind: KubePrismConfig
port: 7445
