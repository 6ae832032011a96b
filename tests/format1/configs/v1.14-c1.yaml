cluster:
  etcd:
    ca:
      crt: "<talos:certs.etcd.crt>"
      key: "<talos:certs.etcd.key>"
  token: "<talos:secrets.bootstraptoken>"
debug: false
machine:
  ca:
    crt: "<talos:certs.os.crt>"
    key: "<talos:certs.os.key>"
  certSANs: []
  features:
    diskQuotaSupport: true
  token: "<talos:trustdinfo.token>"
  type: controlplane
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
labels:
  node-role.kubernetes.io/control-plane: ""
  node.kubernetes.io/exclude-from-external-load-balancers: ""
nodeIP: {}
taints:
  node-role.kubernetes.io/control-plane: NoSchedule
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
apiVersion: v1alpha1
issuingCA:
  cert: "<talos:certs.k8s.crt.pem>"
  key: "<talos:certs.k8s.key.pem>"
kind: KubeAPIServerCAConfig
---
apiVersion: v1alpha1
kind: KubePrismConfig
port: 7445
---
apiVersion: v1alpha1
issuingCA:
  cert: "<talos:certs.k8saggregator.crt.pem>"
  key: "<talos:certs.k8saggregator.key.pem>"
kind: KubeAggregatorCAConfig
---
apiVersion: v1alpha1
configuration:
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
kind: KubeAdmissionControlConfig
name: PodSecurity
---
apiVersion: v1alpha1
configuration:
  apiVersion: audit.k8s.io/v1
  kind: Policy
  rules:
    - level: Metadata
kind: KubeAuditPolicyConfig
---
apiVersion: v1alpha1
configuration:
  anonymous:
    conditions:
      - path: /livez
      - path: /readyz
      - path: /healthz
    enabled: true
  jwt: []
kind: KubeAuthenticationConfig
---
apiVersion: v1alpha1
kind: KubeAuthorizerConfig
name: node
type: Node
---
apiVersion: v1alpha1
kind: KubeAuthorizerConfig
name: rbac
type: RBAC
---
apiVersion: v1alpha1
config:
  resources:
    - providers:
        - secretbox:
            keys:
              - name: key2
                secret: "<talos:secrets.secretboxencryptionsecret>"
      resources:
        - secrets
kind: KubeEtcdEncryptionConfig
---
apiVersion: v1alpha1
issuer:
  issuerURL: https://127.7.0.100:6443
  privateKey: "<talos:certs.k8sserviceaccount.key.pem>"
kind: KubeServiceAccountConfig
---
apiVersion: v1alpha1
image: "registry.k8s.io/kube-apiserver:v1.35.0"
kind: KubeAPIServerConfig
---
apiVersion: v1alpha1
image: "registry.k8s.io/kube-controller-manager:v1.35.0"
kind: KubeControllerManagerConfig
---
apiVersion: v1alpha1
config: {}
image: "registry.k8s.io/kube-scheduler:v1.35.0"
kind: KubeSchedulerConfig
---
apiVersion: v1alpha1
config: {}
image: "registry.k8s.io/kube-proxy:v1.35.0"
kind: KubeProxyConfig
---
apiVersion: v1alpha1
backendPort: 4789
backendType: vxlan
kind: KubeFlannelCNIConfig
---
apiVersion: v1alpha1
enabled: true
kind: KubeCoreDNSConfig
