---
apiVersion: v1
kind: Namespace
metadata:
  name: seam-tenant-f1-delegated
---
apiVersion: seam.ontai.dev/v1alpha1
kind: TalosCluster
metadata:
  labels:
    tier: gold
    varve.dev/cluster: f1-delegated
  name: f1-delegated
  namespace: seam-system
spec:
  capi:
    ciliumPackRef:
      name: cilium
      version: v1.18.2
    controlPlane:
      replicas: 3
    enabled: true
    kubernetesVersion: v1.33.7
    talosVersion: v1.12.6
    workers:
      - name: general
        replicas: 2
  kubernetesVersion: 1.33.7
  mode: bootstrap
  talosVersion: v1.12.6
---
apiVersion: v1
kind: Namespace
metadata:
  name: f1-generic
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-generic-control-plane
  labels:
    varve.dev/cluster: f1-generic
    varve.dev/pool: controlPlane
  name: f1-generic-control-plane-47d8d353ff
  namespace: f1-generic
spec:
  template:
    spec:
      providerID: a
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-generic-general
  labels:
    varve.dev/cluster: f1-generic
    varve.dev/pool: general
  name: f1-generic-general-47d8d353ff
  namespace: f1-generic
spec:
  template:
    spec:
      providerID: a
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha3
kind: TalosConfigTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-generic-general
  labels:
    varve.dev/cluster: f1-generic
    varve.dev/pool: general
  name: f1-generic-general-f0ad0cd0f0
  namespace: f1-generic
spec:
  template:
    spec:
      generateType: worker
      strategicPatches:
        - |
          machine:
            install:
              image: factory.talos.dev/metal-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
            kubelet:
              extraConfig:
                registerWithTaints:
                  - effect: NoSchedule
                    key: c
                    value: d
            nodeLabels:
              a: b
      talosVersion: v1.11
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha3
kind: TalosControlPlane
metadata:
  labels:
    varve.dev/cluster: f1-generic
    varve.dev/pool: controlPlane
  name: f1-generic-control-plane
  namespace: f1-generic
spec:
  controlPlaneConfig:
    controlplane:
      generateType: controlplane
      strategicPatches:
        - |
          machine:
            install:
              image: factory.talos.dev/metal-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
      talosVersion: v1.11
  infrastructureTemplate:
    apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
    kind: KubevirtMachineTemplate
    name: f1-generic-control-plane-47d8d353ff
    namespace: f1-generic
  replicas: 1
  version: v1.33.7
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtCluster
metadata:
  labels:
    varve.dev/cluster: f1-generic
  name: f1-generic
  namespace: f1-generic
spec:
  infraClusterSecretRef:
    name: a
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  labels:
    layer.varve.dev/kind: virtual
    tier: gold
    varve.dev/cluster: f1-generic
  name: f1-generic
  namespace: f1-generic
spec:
  clusterNetwork:
    pods:
      cidrBlocks:
        - 10.244.0.0/16
    services:
      cidrBlocks:
        - 10.96.0.0/12
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: TalosControlPlane
    name: f1-generic-control-plane
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: KubevirtCluster
    name: f1-generic
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: f1-generic
    varve.dev/cluster: f1-generic
    varve.dev/pool: general
  name: f1-generic-general
  namespace: f1-generic
spec:
  clusterName: f1-generic
  replicas: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: f1-generic
      cluster.x-k8s.io/deployment-name: f1-generic-general
  template:
    metadata:
      labels:
        a: b
        cluster.x-k8s.io/cluster-name: f1-generic
        cluster.x-k8s.io/deployment-name: f1-generic-general
    spec:
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: TalosConfigTemplate
          name: f1-generic-general-f0ad0cd0f0
      clusterName: f1-generic
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: KubevirtMachineTemplate
        name: f1-generic-general-47d8d353ff
      version: v1.33.7
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: f1-generic
    varve.dev/cluster: f1-generic
    varve.dev/pool: general
  name: f1-generic-general
  namespace: f1-generic
spec:
  checks:
    nodeStartupTimeoutSeconds: 1200
    unhealthyNodeConditions:
      - status: Unknown
        timeoutSeconds: 600
        type: Ready
      - status: "False"
        timeoutSeconds: 600
        type: Ready
  clusterName: f1-generic
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: f1-generic-general
---
apiVersion: v1
kind: Namespace
metadata:
  name: f1-hetzner
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCloudMachineTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-hetzner-control-plane
  labels:
    varve.dev/cluster: f1-hetzner
    varve.dev/pool: controlPlane
  name: f1-hetzner-control-plane-b2f51c6100
  namespace: f1-hetzner
spec:
  template:
    spec:
      imageName: "112"
      type: cpx31
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HCloudMachineTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-hetzner-general
  labels:
    varve.dev/cluster: f1-hetzner
    varve.dev/pool: general
  name: f1-hetzner-general-b2f51c6100
  namespace: f1-hetzner
spec:
  template:
    spec:
      imageName: "112"
      type: cpx31
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha3
kind: TalosConfigTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-hetzner-general
  labels:
    varve.dev/cluster: f1-hetzner
    varve.dev/pool: general
  name: f1-hetzner-general-f40cd6a6a2
  namespace: f1-hetzner
spec:
  template:
    spec:
      generateType: worker
      strategicPatches:
        - |
          machine:
            install:
              image: factory.talos.dev/hcloud-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
            kubelet:
              extraConfig:
                registerWithTaints:
                  - effect: NoSchedule
                    key: c
                    value: d
            nodeLabels:
              a: b
      talosVersion: v1.11
---
apiVersion: v1
data:
  hcloud: dA==
kind: Secret
metadata:
  name: f1-hetzner-hetzner
  namespace: f1-hetzner
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha3
kind: TalosControlPlane
metadata:
  labels:
    varve.dev/cluster: f1-hetzner
    varve.dev/pool: controlPlane
  name: f1-hetzner-control-plane
  namespace: f1-hetzner
spec:
  controlPlaneConfig:
    controlplane:
      generateType: controlplane
      strategicPatches:
        - |
          machine:
            install:
              image: factory.talos.dev/hcloud-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
      talosVersion: v1.11
  infrastructureTemplate:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: HCloudMachineTemplate
    name: f1-hetzner-control-plane-b2f51c6100
    namespace: f1-hetzner
  replicas: 1
  version: v1.33.7
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: HetznerCluster
metadata:
  labels:
    varve.dev/cluster: f1-hetzner
  name: f1-hetzner
  namespace: f1-hetzner
spec:
  controlPlaneLoadBalancer:
    enabled: true
    extraServices:
      - destinationPort: 50000
        listenPort: 50000
        protocol: tcp
      - destinationPort: 50001
        listenPort: 50001
        protocol: tcp
    region: ash
    type: lb11
  controlPlaneRegions:
    - ash
  hcloudNetwork:
    enabled: false
    networkZone: us-east
  hetznerSecretRef:
    key:
      hcloudToken: hcloud
    name: f1-hetzner-hetzner
  sshKeys:
    hcloud: []
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  labels:
    layer.varve.dev/kind: virtual
    tier: bronze
    varve.dev/cluster: f1-hetzner
  name: f1-hetzner
  namespace: f1-hetzner
spec:
  clusterNetwork:
    pods:
      cidrBlocks:
        - 10.244.0.0/16
    services:
      cidrBlocks:
        - 10.96.0.0/12
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: TalosControlPlane
    name: f1-hetzner-control-plane
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: HetznerCluster
    name: f1-hetzner
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: f1-hetzner
    varve.dev/cluster: f1-hetzner
    varve.dev/pool: general
  name: f1-hetzner-general
  namespace: f1-hetzner
spec:
  clusterName: f1-hetzner
  replicas: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: f1-hetzner
      cluster.x-k8s.io/deployment-name: f1-hetzner-general
  template:
    metadata:
      labels:
        a: b
        cluster.x-k8s.io/cluster-name: f1-hetzner
        cluster.x-k8s.io/deployment-name: f1-hetzner-general
    spec:
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: TalosConfigTemplate
          name: f1-hetzner-general-f40cd6a6a2
      clusterName: f1-hetzner
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: HCloudMachineTemplate
        name: f1-hetzner-general-b2f51c6100
      version: v1.33.7
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: f1-hetzner
    varve.dev/cluster: f1-hetzner
    varve.dev/pool: general
  name: f1-hetzner-general
  namespace: f1-hetzner
spec:
  checks:
    nodeStartupTimeoutSeconds: 1200
    unhealthyNodeConditions:
      - status: Unknown
        timeoutSeconds: 600
        type: Ready
      - status: "False"
        timeoutSeconds: 600
        type: Ready
  clusterName: f1-hetzner
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: f1-hetzner-general
---
apiVersion: v1
kind: Namespace
metadata:
  name: f1-kamaji
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha3
kind: TalosConfigTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-kamaji-batch
  labels:
    varve.dev/cluster: f1-kamaji
    varve.dev/pool: batch
  name: f1-kamaji-batch-ff86b9bdc7
  namespace: f1-kamaji
spec:
  template:
    spec:
      data: |
        cluster:
          ca:
            crt: "<live:kubernetes-ca:1>"
          clusterName: f1-kamaji
          controlPlane:
            endpoint: https://f1-kamaji.f1-kamaji.svc:6443
          discovery:
            enabled: true
            registries:
              kubernetes:
                disabled: true
              service:
                disabled: true
          id: "<live:cluster-id:1>"
          network:
            dnsDomain: cluster.local
            podSubnets:
              - 10.243.0.0/16
            serviceSubnets:
              - 10.95.0.0/16
          secret: "<live:cluster-secret:1>"
          token: "<live:bootstrap-token:1>"
        machine:
          ca:
            crt: "<live:talos-ca:1>"
          features:
            kubePrism:
              enabled: false
          install:
            disk: /dev/vda
            image: factory.talos.dev/openstack-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
          kubelet:
            image: ghcr.io/siderolabs/kubelet:v1.33.7
          network:
            extraHostEntries:
              - aliases:
                  - f1-kamaji.f1-kamaji.svc
                  - f1-kamaji.f1-kamaji.svc.cluster.local
                ip: "<live:service-ip:1>"
            nameservers:
              - "<live:host-dns:1>"
            searchDomains:
              - svc.cluster.local
              - cluster.local
          token: "<live:token:1>"
          type: worker
        version: v1alpha1
      generateType: none
      strategicPatches:
        - |
          machine:
            install:
              image: factory.talos.dev/openstack-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
      talosVersion: v1.11
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-kamaji-batch
  labels:
    varve.dev/cluster: f1-kamaji
    varve.dev/pool: batch
  name: f1-kamaji-batch-68175a3e2b
  namespace: f1-kamaji
spec:
  template:
    spec:
      virtualMachineBootstrapCheck:
        checkStrategy: none
      virtualMachineTemplate:
        metadata:
          namespace: f1-kamaji
        spec:
          dataVolumeTemplates:
            - metadata:
                name: system
              spec:
                source:
                  http:
                    url: https://factory.talos.dev/image/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba/v1.12.6/openstack-amd64.raw.xz
                storage:
                  resources:
                    requests:
                      storage: 20Gi
          runStrategy: Always
          template:
            metadata:
              annotations:
                kubevirt.io/allow-pod-bridge-network-live-migration: "true"
            spec:
              domain:
                cpu:
                  cores: 2
                  sockets: 1
                  threads: 1
                devices:
                  disks:
                    - blockSize:
                        custom:
                          logical: 512
                          physical: 4096
                      disk:
                        bus: virtio
                      name: system
                  interfaces:
                    - bridge: {}
                      name: default
                memory:
                  guest: 4Gi
              evictionStrategy: External
              networks:
                - name: default
                  pod: {}
              volumes:
                - dataVolume:
                    name: system
                  name: system
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha3
kind: TalosConfigTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-kamaji-general
  labels:
    varve.dev/cluster: f1-kamaji
    varve.dev/pool: general
  name: f1-kamaji-general-ff86b9bdc7
  namespace: f1-kamaji
spec:
  template:
    spec:
      data: |
        cluster:
          ca:
            crt: "<live:kubernetes-ca:1>"
          clusterName: f1-kamaji
          controlPlane:
            endpoint: https://f1-kamaji.f1-kamaji.svc:6443
          discovery:
            enabled: true
            registries:
              kubernetes:
                disabled: true
              service:
                disabled: true
          id: "<live:cluster-id:1>"
          network:
            dnsDomain: cluster.local
            podSubnets:
              - 10.243.0.0/16
            serviceSubnets:
              - 10.95.0.0/16
          secret: "<live:cluster-secret:1>"
          token: "<live:bootstrap-token:1>"
        machine:
          ca:
            crt: "<live:talos-ca:1>"
          features:
            kubePrism:
              enabled: false
          install:
            disk: /dev/vda
            image: factory.talos.dev/openstack-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
          kubelet:
            image: ghcr.io/siderolabs/kubelet:v1.33.7
          network:
            extraHostEntries:
              - aliases:
                  - f1-kamaji.f1-kamaji.svc
                  - f1-kamaji.f1-kamaji.svc.cluster.local
                ip: "<live:service-ip:1>"
            nameservers:
              - "<live:host-dns:1>"
            searchDomains:
              - svc.cluster.local
              - cluster.local
          token: "<live:token:1>"
          type: worker
        version: v1alpha1
      generateType: none
      strategicPatches:
        - |
          machine:
            install:
              image: factory.talos.dev/openstack-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
      talosVersion: v1.11
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-kamaji-general
  labels:
    varve.dev/cluster: f1-kamaji
    varve.dev/pool: general
  name: f1-kamaji-general-68175a3e2b
  namespace: f1-kamaji
spec:
  template:
    spec:
      virtualMachineBootstrapCheck:
        checkStrategy: none
      virtualMachineTemplate:
        metadata:
          namespace: f1-kamaji
        spec:
          dataVolumeTemplates:
            - metadata:
                name: system
              spec:
                source:
                  http:
                    url: https://factory.talos.dev/image/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba/v1.12.6/openstack-amd64.raw.xz
                storage:
                  resources:
                    requests:
                      storage: 20Gi
          runStrategy: Always
          template:
            metadata:
              annotations:
                kubevirt.io/allow-pod-bridge-network-live-migration: "true"
            spec:
              domain:
                cpu:
                  cores: 2
                  sockets: 1
                  threads: 1
                devices:
                  disks:
                    - blockSize:
                        custom:
                          logical: 512
                          physical: 4096
                      disk:
                        bus: virtio
                      name: system
                  interfaces:
                    - bridge: {}
                      name: default
                memory:
                  guest: 4Gi
              evictionStrategy: External
              networks:
                - name: default
                  pod: {}
              volumes:
                - dataVolume:
                    name: system
                  name: system
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-kamaji-old
  labels:
    varve.dev/cluster: f1-kamaji
    varve.dev/pool: old
  name: f1-kamaji-old-476167db20
  namespace: f1-kamaji
spec:
  template:
    spec:
      format: cloud-config
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-kamaji-old
  labels:
    varve.dev/cluster: f1-kamaji
    varve.dev/pool: old
  name: f1-kamaji-old-bf6ad5e88a
  namespace: f1-kamaji
spec:
  template:
    spec:
      virtualMachineBootstrapCheck:
        checkStrategy: none
      virtualMachineTemplate:
        metadata:
          namespace: f1-kamaji
        spec:
          runStrategy: Always
          template:
            metadata:
              annotations:
                kubevirt.io/allow-pod-bridge-network-live-migration: "true"
            spec:
              domain:
                cpu:
                  cores: 2
                  sockets: 1
                  threads: 1
                devices:
                  disks:
                    - disk:
                        bus: virtio
                      name: system
                    - disk:
                        bus: virtio
                      name: ephemeral
                  interfaces:
                    - bridge: {}
                      name: default
                memory:
                  guest: 4Gi
              evictionStrategy: External
              networks:
                - name: default
                  pod: {}
              volumes:
                - containerDisk:
                    image: registry.example/ubuntu:1
                  name: system
                - emptyDisk:
                    capacity: 20Gi
                  name: ephemeral
---
apiVersion: v1
kind: Secret
metadata:
  annotations:
    varve.dev/generated: "1"
  name: f1-kamaji-talos-secrets
  namespace: f1-kamaji
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  labels:
    varve.dev/cluster: f1-kamaji
  name: f1-kamaji-talos-bootstrap
  namespace: f1-kamaji
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  labels:
    varve.dev/cluster: f1-kamaji
  name: f1-kamaji-talos-ca
  namespace: f1-kamaji
spec:
  commonName: talos
  duration: 87600h
  isCA: true
  issuerRef:
    group: cert-manager.io
    kind: Issuer
    name: f1-kamaji-talos-bootstrap
  privateKey:
    algorithm: Ed25519
    rotationPolicy: Never
  renewBefore: 720h
  secretName: f1-kamaji-talos-ca
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  labels:
    varve.dev/cluster: f1-kamaji
  name: f1-kamaji-talos-ca
  namespace: f1-kamaji
spec:
  ca:
    secretName: f1-kamaji-talos-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  labels:
    varve.dev/cluster: f1-kamaji
  name: f1-kamaji-talos-tls-cert
  namespace: f1-kamaji
spec:
  dnsNames:
    - f1-kamaji.f1-kamaji.svc
    - f1-kamaji.f1-kamaji.svc.cluster.local
  duration: 8760h
  issuerRef:
    group: cert-manager.io
    kind: Issuer
    name: f1-kamaji-talos-ca
  privateKey:
    algorithm: Ed25519
  renewBefore: 720h
  secretName: f1-kamaji-talos-tls-cert
  usages:
    - "digital signature"
    - "server auth"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtCluster
metadata:
  annotations:
    cluster.x-k8s.io/managed-by: kamaji
  labels:
    varve.dev/cluster: f1-kamaji
  name: f1-kamaji
  namespace: f1-kamaji
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha2
kind: KamajiControlPlane
metadata:
  annotations:
    kamaji.clastix.io/kubeconfig-secret-key: super-admin.svc
  labels:
    varve.dev/cluster: f1-kamaji
    varve.dev/pool: controlPlane
  name: f1-kamaji
  namespace: f1-kamaji
spec:
  addons:
    coreDNS: {}
    konnectivity:
      server:
        port: 8132
    kubeProxy: {}
  dataStoreName: default
  deployment:
    extraContainers:
      - env:
          - name: TALOS_TOKEN
            valueFrom:
              secretKeyRef:
                key: token
                name: f1-kamaji-talos-secrets
        image: ghcr.io/clastix/talos-csr-signer:latest
        name: talos-csr-signer
        ports:
          - containerPort: 50001
            name: trustd
            protocol: TCP
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
              - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          runAsUser: 65532
        volumeMounts:
          - mountPath: /etc/talos-ca
            name: talos-ca
            readOnly: true
          - mountPath: /etc/talos-server-crt
            name: talos-tls-cert
            readOnly: true
    extraVolumes:
      - name: talos-ca
        secret:
          secretName: f1-kamaji-talos-ca
      - name: talos-tls-cert
        secret:
          secretName: f1-kamaji-talos-tls-cert
  kubelet:
    cgroupfs: systemd
    preferredAddressTypes:
      - InternalIP
      - ExternalIP
  network:
    additionalServicePorts:
      - name: talos-trustd
        port: 50001
        protocol: TCP
        targetPort: 50001
    certSANs:
      - f1-kamaji.f1-kamaji.svc
      - f1-kamaji.f1-kamaji.svc.cluster.local
      - "<live:service-ip:1>"
    ingress:
      className: nginx
      extraAnnotations:
        nginx.ingress.kubernetes.io/ssl-passthrough: "true"
      hostname: hosted.example:443
    serviceType: ClusterIP
  replicas: 2
  version: v1.33.7
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  labels:
    tier: gold
    varve.dev/cluster: f1-kamaji
  name: f1-kamaji
  namespace: f1-kamaji
spec:
  clusterNetwork:
    pods:
      cidrBlocks:
        - 10.243.0.0/16
    services:
      cidrBlocks:
        - 10.95.0.0/16
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KamajiControlPlane
    name: f1-kamaji
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: KubevirtCluster
    name: f1-kamaji
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  annotations:
    capacity.cluster-autoscaler.kubernetes.io/cpu: "2"
    capacity.cluster-autoscaler.kubernetes.io/memory: 4Gi
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "4"
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "1"
  labels:
    cluster.x-k8s.io/cluster-name: f1-kamaji
    varve.dev/cluster: f1-kamaji
    varve.dev/pool: batch
  name: f1-kamaji-batch
  namespace: f1-kamaji
spec:
  clusterName: f1-kamaji
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: f1-kamaji
      cluster.x-k8s.io/deployment-name: f1-kamaji-batch
  template:
    metadata:
      labels:
        cluster.x-k8s.io/cluster-name: f1-kamaji
        cluster.x-k8s.io/deployment-name: f1-kamaji-batch
    spec:
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: TalosConfigTemplate
          name: f1-kamaji-batch-ff86b9bdc7
      clusterName: f1-kamaji
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: KubevirtMachineTemplate
        name: f1-kamaji-batch-68175a3e2b
      version: v1.33.7
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: f1-kamaji
    varve.dev/cluster: f1-kamaji
    varve.dev/pool: batch
  name: f1-kamaji-batch
  namespace: f1-kamaji
spec:
  checks:
    nodeStartupTimeoutSeconds: 1200
    unhealthyNodeConditions:
      - status: Unknown
        timeoutSeconds: 600
        type: Ready
      - status: "False"
        timeoutSeconds: 600
        type: Ready
  clusterName: f1-kamaji
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: f1-kamaji-batch
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: f1-kamaji
    varve.dev/cluster: f1-kamaji
    varve.dev/pool: general
  name: f1-kamaji-general
  namespace: f1-kamaji
spec:
  clusterName: f1-kamaji
  replicas: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: f1-kamaji
      cluster.x-k8s.io/deployment-name: f1-kamaji-general
  template:
    metadata:
      labels:
        cluster.x-k8s.io/cluster-name: f1-kamaji
        cluster.x-k8s.io/deployment-name: f1-kamaji-general
    spec:
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: TalosConfigTemplate
          name: f1-kamaji-general-ff86b9bdc7
      clusterName: f1-kamaji
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: KubevirtMachineTemplate
        name: f1-kamaji-general-68175a3e2b
      version: v1.33.7
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: f1-kamaji
    varve.dev/cluster: f1-kamaji
    varve.dev/pool: general
  name: f1-kamaji-general
  namespace: f1-kamaji
spec:
  checks:
    nodeStartupTimeoutSeconds: 1200
    unhealthyNodeConditions:
      - status: Unknown
        timeoutSeconds: 600
        type: Ready
      - status: "False"
        timeoutSeconds: 600
        type: Ready
  clusterName: f1-kamaji
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: f1-kamaji-general
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: f1-kamaji
    varve.dev/cluster: f1-kamaji
    varve.dev/pool: old
  name: f1-kamaji-old
  namespace: f1-kamaji
spec:
  clusterName: f1-kamaji
  replicas: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: f1-kamaji
      cluster.x-k8s.io/deployment-name: f1-kamaji-old
  template:
    metadata:
      labels:
        cluster.x-k8s.io/cluster-name: f1-kamaji
        cluster.x-k8s.io/deployment-name: f1-kamaji-old
    spec:
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: f1-kamaji-old-476167db20
      clusterName: f1-kamaji
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: KubevirtMachineTemplate
        name: f1-kamaji-old-bf6ad5e88a
      version: v1.33.7
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: f1-kamaji
    varve.dev/cluster: f1-kamaji
    varve.dev/pool: old
  name: f1-kamaji-old
  namespace: f1-kamaji
spec:
  checks:
    nodeStartupTimeoutSeconds: 1200
    unhealthyNodeConditions:
      - status: Unknown
        timeoutSeconds: 600
        type: Ready
      - status: "False"
        timeoutSeconds: 600
        type: Ready
  clusterName: f1-kamaji
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: f1-kamaji-old
---
apiVersion: v1
kind: Namespace
metadata:
  name: f1-kubevirt
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-kubevirt-control-plane
  labels:
    varve.dev/cluster: f1-kubevirt
    varve.dev/pool: controlPlane
  name: f1-kubevirt-control-plane-1df2c71390
  namespace: f1-kubevirt
spec:
  template:
    spec:
      virtualMachineBootstrapCheck:
        checkStrategy: none
      virtualMachineTemplate:
        metadata:
          namespace: f1-kubevirt
        spec:
          dataVolumeTemplates:
            - metadata:
                name: system
              spec:
                source:
                  http:
                    url: https://factory.talos.dev/image/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba/v1.12.6/openstack-amd64.raw.xz
                storage:
                  resources:
                    requests:
                      storage: 20Gi
                  storageClassName: fast
          runStrategy: Always
          template:
            metadata:
              annotations:
                kubevirt.io/allow-pod-bridge-network-live-migration: "true"
            spec:
              domain:
                cpu:
                  cores: 2
                  sockets: 1
                  threads: 1
                devices:
                  disks:
                    - blockSize:
                        custom:
                          logical: 512
                          physical: 4096
                      disk:
                        bus: virtio
                      name: system
                  interfaces:
                    - bridge: {}
                      name: default
                memory:
                  guest: 4Gi
              evictionStrategy: External
              networks:
                - name: default
                  pod: {}
              volumes:
                - dataVolume:
                    name: system
                  name: system
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-kubevirt-general
  labels:
    varve.dev/cluster: f1-kubevirt
    varve.dev/pool: general
  name: f1-kubevirt-general-1df2c71390
  namespace: f1-kubevirt
spec:
  template:
    spec:
      virtualMachineBootstrapCheck:
        checkStrategy: none
      virtualMachineTemplate:
        metadata:
          namespace: f1-kubevirt
        spec:
          dataVolumeTemplates:
            - metadata:
                name: system
              spec:
                source:
                  http:
                    url: https://factory.talos.dev/image/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba/v1.12.6/openstack-amd64.raw.xz
                storage:
                  resources:
                    requests:
                      storage: 20Gi
                  storageClassName: fast
          runStrategy: Always
          template:
            metadata:
              annotations:
                kubevirt.io/allow-pod-bridge-network-live-migration: "true"
            spec:
              domain:
                cpu:
                  cores: 2
                  sockets: 1
                  threads: 1
                devices:
                  disks:
                    - blockSize:
                        custom:
                          logical: 512
                          physical: 4096
                      disk:
                        bus: virtio
                      name: system
                  interfaces:
                    - bridge: {}
                      name: default
                memory:
                  guest: 4Gi
              evictionStrategy: External
              networks:
                - name: default
                  pod: {}
              volumes:
                - dataVolume:
                    name: system
                  name: system
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha3
kind: TalosConfigTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-kubevirt-general
  labels:
    varve.dev/cluster: f1-kubevirt
    varve.dev/pool: general
  name: f1-kubevirt-general-e3b2154e1b
  namespace: f1-kubevirt
spec:
  template:
    spec:
      generateType: worker
      strategicPatches:
        - |
          machine:
            install:
              image: factory.talos.dev/openstack-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
            kubelet:
              extraConfig:
                registerWithTaints:
                  - effect: NoSchedule
                    key: c
                    value: d
            nodeLabels:
              a: b
      talosVersion: v1.11
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha3
kind: TalosControlPlane
metadata:
  labels:
    varve.dev/cluster: f1-kubevirt
    varve.dev/pool: controlPlane
  name: f1-kubevirt-control-plane
  namespace: f1-kubevirt
spec:
  controlPlaneConfig:
    controlplane:
      generateType: controlplane
      strategicPatches:
        - |
          machine:
            install:
              image: factory.talos.dev/openstack-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
      talosVersion: v1.11
  infrastructureTemplate:
    apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
    kind: KubevirtMachineTemplate
    name: f1-kubevirt-control-plane-1df2c71390
    namespace: f1-kubevirt
  replicas: 1
  version: v1.33.7
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtCluster
metadata:
  labels:
    varve.dev/cluster: f1-kubevirt
  name: f1-kubevirt
  namespace: f1-kubevirt
spec:
  controlPlaneServiceTemplate:
    spec:
      type: ClusterIP
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  labels:
    layer.varve.dev/kind: virtual
    tier: gold
    varve.dev/cluster: f1-kubevirt
  name: f1-kubevirt
  namespace: f1-kubevirt
spec:
  clusterNetwork:
    pods:
      cidrBlocks:
        - 10.244.0.0/16
    services:
      cidrBlocks:
        - 10.96.0.0/12
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: TalosControlPlane
    name: f1-kubevirt-control-plane
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: KubevirtCluster
    name: f1-kubevirt
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: f1-kubevirt
    varve.dev/cluster: f1-kubevirt
    varve.dev/pool: general
  name: f1-kubevirt-general
  namespace: f1-kubevirt
spec:
  clusterName: f1-kubevirt
  replicas: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: f1-kubevirt
      cluster.x-k8s.io/deployment-name: f1-kubevirt-general
  template:
    metadata:
      labels:
        a: b
        cluster.x-k8s.io/cluster-name: f1-kubevirt
        cluster.x-k8s.io/deployment-name: f1-kubevirt-general
    spec:
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: TalosConfigTemplate
          name: f1-kubevirt-general-e3b2154e1b
      clusterName: f1-kubevirt
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: KubevirtMachineTemplate
        name: f1-kubevirt-general-1df2c71390
      version: v1.33.7
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: f1-kubevirt
    varve.dev/cluster: f1-kubevirt
    varve.dev/pool: general
  name: f1-kubevirt-general
  namespace: f1-kubevirt
spec:
  checks:
    nodeStartupTimeoutSeconds: 1200
    unhealthyNodeConditions:
      - status: Unknown
        timeoutSeconds: 600
        type: Ready
      - status: "False"
        timeoutSeconds: 600
        type: Ready
  clusterName: f1-kubevirt
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: f1-kubevirt-general
---
apiVersion: v1
kind: Namespace
metadata:
  name: f1-machines
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: SeamInfrastructureMachineTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-machines-control-plane
  labels:
    varve.dev/cluster: f1-machines
    varve.dev/pool: controlPlane
  name: f1-machines-control-plane-878d5baf22
  namespace: f1-machines
spec:
  template:
    spec:
      address: 127.8.0.3
      nodeRole: controlplane
      talosConfigSecretRef:
        name: f1-machines-talosconfig
        namespace: f1-machines
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: SeamInfrastructureMachineTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-machines-general
  labels:
    varve.dev/cluster: f1-machines
    varve.dev/pool: general
  name: f1-machines-general-5b8bd2e053
  namespace: f1-machines
spec:
  template:
    spec:
      address: 127.8.0.4
      nodeRole: worker
      talosConfigSecretRef:
        name: f1-machines-talosconfig
        namespace: f1-machines
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha3
kind: TalosConfigTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-machines-general
  labels:
    varve.dev/cluster: f1-machines
    varve.dev/pool: general
  name: f1-machines-general-f0ad0cd0f0
  namespace: f1-machines
spec:
  template:
    spec:
      generateType: worker
      strategicPatches:
        - |
          machine:
            install:
              image: factory.talos.dev/metal-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
            kubelet:
              extraConfig:
                registerWithTaints:
                  - effect: NoSchedule
                    key: c
                    value: d
            nodeLabels:
              a: b
      talosVersion: v1.11
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha3
kind: TalosControlPlane
metadata:
  labels:
    varve.dev/cluster: f1-machines
    varve.dev/pool: controlPlane
  name: f1-machines-control-plane
  namespace: f1-machines
spec:
  controlPlaneConfig:
    controlplane:
      generateType: controlplane
      strategicPatches:
        - |
          machine:
            install:
              image: factory.talos.dev/metal-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
      talosVersion: v1.11
  infrastructureTemplate:
    apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
    kind: SeamInfrastructureMachineTemplate
    name: f1-machines-control-plane-878d5baf22
    namespace: f1-machines
  replicas: 1
  rolloutStrategy:
    type: OnDelete
  version: v1.33.7
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: SeamInfrastructureCluster
metadata:
  labels:
    varve.dev/cluster: f1-machines
  name: f1-machines
  namespace: f1-machines
spec:
  controlPlaneEndpoint:
    host: 127.8.0.2
    port: 6443
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  labels:
    layer.varve.dev/kind: virtual
    tier: gold
    varve.dev/cluster: f1-machines
  name: f1-machines
  namespace: f1-machines
spec:
  clusterNetwork:
    pods:
      cidrBlocks:
        - 10.244.0.0/16
    services:
      cidrBlocks:
        - 10.96.0.0/12
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: TalosControlPlane
    name: f1-machines-control-plane
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: SeamInfrastructureCluster
    name: f1-machines
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: f1-machines
    varve.dev/cluster: f1-machines
    varve.dev/pool: general
  name: f1-machines-general
  namespace: f1-machines
spec:
  clusterName: f1-machines
  replicas: 1
  rollout:
    strategy:
      rollingUpdate:
        maxSurge: 0
        maxUnavailable: 1
      type: RollingUpdate
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: f1-machines
      cluster.x-k8s.io/deployment-name: f1-machines-general
  template:
    metadata:
      labels:
        a: b
        cluster.x-k8s.io/cluster-name: f1-machines
        cluster.x-k8s.io/deployment-name: f1-machines-general
    spec:
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: TalosConfigTemplate
          name: f1-machines-general-f0ad0cd0f0
      clusterName: f1-machines
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: SeamInfrastructureMachineTemplate
        name: f1-machines-general-5b8bd2e053
      version: v1.33.7
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: f1-machines
    varve.dev/cluster: f1-machines
    varve.dev/pool: general
  name: f1-machines-general
  namespace: f1-machines
spec:
  checks:
    nodeStartupTimeoutSeconds: 1200
    unhealthyNodeConditions:
      - status: Unknown
        timeoutSeconds: 600
        type: Ready
      - status: "False"
        timeoutSeconds: 600
        type: Ready
  clusterName: f1-machines
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: f1-machines-general
---
apiVersion: v1
kind: Namespace
metadata:
  name: f1-metal
---
apiVersion: talos.varve.dev/v1alpha1
kind: MetalCluster
metadata:
  labels:
    tier: gold
    varve.dev/cluster: f1-metal
  name: f1-metal
  namespace: f1-metal
spec:
  endpoint: 127.8.1.100
  kubernetesVersion: v1.33.7
---
apiVersion: talos.varve.dev/v1alpha1
kind: MetalMachine
metadata:
  labels:
    varve.dev/cluster: f1-metal
    varve.dev/node: c1
  name: f1-metal-c1
  namespace: f1-metal
spec:
  address: 127.8.1.1
  config: |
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
        certSANs:
          - 127.8.1.100
        disablePodSecurityPolicy: true
        image: "registry.k8s.io/kube-apiserver:<talos:kube-apiserver>"
      ca:
        crt: "<talos:certs.k8s.crt>"
        key: "<talos:certs.k8s.key>"
      clusterName: f1-metal
      controlPlane:
        endpoint: https://127.8.1.100:6443
      controllerManager:
        image: "registry.k8s.io/kube-controller-manager:<talos:kube-controller-manager>"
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
      inlineManifests:
        - contents: |
            apiVersion: v1
            kind: Namespace
            metadata:
              name: f1-metal
          name: varve-addon-plain
      network:
        dnsDomain: cluster.local
        podSubnets:
          - 10.244.0.0/16
        serviceSubnets:
          - 10.96.0.0/12
      proxy:
        image: "registry.k8s.io/kube-proxy:<talos:kube-proxy>"
      scheduler:
        image: "registry.k8s.io/kube-scheduler:<talos:kube-scheduler>"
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
        apidCheckExtKeyUsage: true
        diskQuotaSupport: true
        hostDNS:
          enabled: true
          forwardKubeDNSToHost: true
        kubePrism:
          enabled: true
          port: 7445
        rbac: true
        stableHostname: true
      install:
        disk: /dev/sda
        image: factory.talos.dev/metal-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
        wipe: false
      kubelet:
        defaultRuntimeSeccompProfileEnabled: true
        disableManifestsDirectory: true
        image: "ghcr.io/siderolabs/kubelet:<talos:kubelet>"
      network: {}
      nodeLabels:
        node.kubernetes.io/exclude-from-external-load-balancers: ""
      token: "<talos:trustdinfo.token>"
      type: controlplane
    persist: true
    version: v1alpha1
  drift: none
  installer: factory.talos.dev/metal-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
  role: controlplane
  schematic: 376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba
  version: v1.12.6
---
apiVersion: talos.varve.dev/v1alpha1
kind: MetalMachine
metadata:
  labels:
    varve.dev/cluster: f1-metal
    varve.dev/node: w1
  name: f1-metal-w1
  namespace: f1-metal
spec:
  address: 127.8.1.2
  config: |
    cluster:
      ca:
        crt: "<talos:certs.k8s.crt>"
        key: ""
      clusterName: f1-metal
      controlPlane:
        endpoint: https://127.8.1.100:6443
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
        apidCheckExtKeyUsage: true
        diskQuotaSupport: true
        hostDNS:
          enabled: true
          forwardKubeDNSToHost: true
        kubePrism:
          enabled: true
          port: 7445
        rbac: true
        stableHostname: true
      install:
        disk: /dev/sda
        image: factory.talos.dev/metal-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
        wipe: false
      kubelet:
        defaultRuntimeSeccompProfileEnabled: true
        disableManifestsDirectory: true
        image: "ghcr.io/siderolabs/kubelet:<talos:kubelet>"
      network: {}
      token: "<talos:trustdinfo.token>"
      type: worker
    persist: true
    version: v1alpha1
  drift: none
  installer: factory.talos.dev/metal-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
  role: worker
  schematic: 376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba
  version: v1.12.6
---
apiVersion: v1
kind: Namespace
metadata:
  name: seam-tenant-f1-seam
---
apiVersion: platform.ontai.dev/v1alpha1
kind: ClusterMaintenance
metadata:
  labels:
    varve.dev/cluster: f1-seam
  name: f1-seam
  namespace: seam-tenant-f1-seam
spec:
  blockOutsideWindows: false
  clusterRef:
    name: f1-seam
    namespace: seam-system
  windows:
    - durationMinutes: 240
      name: weekly
      start: "0 2 * * SAT"
      timezone: UTC
---
apiVersion: seam.ontai.dev/v1alpha1
kind: TalosCluster
metadata:
  labels:
    tier: gold
    varve.dev/cluster: f1-seam
  name: f1-seam
  namespace: seam-system
spec:
  kubernetesVersion: 1.33.7
  mode: import
  role: tenant
  talosVersion: v1.12.6
---
apiVersion: platform.ontai.dev/v1alpha1
kind: TalosEtcdBackupSchedule
metadata:
  labels:
    varve.dev/cluster: f1-seam
  name: f1-seam
  namespace: seam-tenant-f1-seam
spec:
  clusterRef:
    name: f1-seam
    namespace: seam-system
  etcdBackupS3SecretRef:
    name: seam-etcd-backup-config
    namespace: seam-system
  s3Destination:
    bucket: b
    credentialsSecretRef:
      name: seam-etcd-backup-config
      namespace: seam-system
    key: f1-seam
  schedule: 6h
---
apiVersion: platform.ontai.dev/v1alpha1
kind: TalosMachineConfigBackupSchedule
metadata:
  labels:
    varve.dev/cluster: f1-seam
  name: f1-seam
  namespace: seam-tenant-f1-seam
spec:
  clusterRef:
    name: f1-seam
    namespace: seam-system
  s3BackupSecretRef:
    name: seam-etcd-backup-config
    namespace: seam-system
  s3Destination:
    bucket: b
    credentialsSecretRef:
      name: seam-etcd-backup-config
      namespace: seam-system
    key: f1-seam
  schedule: 24h
---
apiVersion: v1
kind: Namespace
metadata:
  name: f1-v1beta1
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-v1beta1-control-plane
  labels:
    varve.dev/cluster: f1-v1beta1
    varve.dev/pool: controlPlane
  name: f1-v1beta1-control-plane-6afe8a0ef8
  namespace: f1-v1beta1
spec:
  template:
    spec:
      virtualMachineBootstrapCheck:
        checkStrategy: none
      virtualMachineTemplate:
        metadata:
          namespace: f1-v1beta1
        spec:
          dataVolumeTemplates:
            - metadata:
                name: system
              spec:
                source:
                  http:
                    url: https://factory.talos.dev/image/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba/v1.12.6/openstack-amd64.raw.xz
                storage:
                  resources:
                    requests:
                      storage: 20Gi
          runStrategy: Always
          template:
            metadata:
              annotations:
                kubevirt.io/allow-pod-bridge-network-live-migration: "true"
            spec:
              domain:
                cpu:
                  cores: 2
                  sockets: 1
                  threads: 1
                devices:
                  disks:
                    - blockSize:
                        custom:
                          logical: 512
                          physical: 4096
                      disk:
                        bus: virtio
                      name: system
                  interfaces:
                    - bridge: {}
                      name: default
                memory:
                  guest: 4Gi
              evictionStrategy: External
              networks:
                - name: default
                  pod: {}
              volumes:
                - dataVolume:
                    name: system
                  name: system
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-v1beta1-general
  labels:
    varve.dev/cluster: f1-v1beta1
    varve.dev/pool: general
  name: f1-v1beta1-general-6afe8a0ef8
  namespace: f1-v1beta1
spec:
  template:
    spec:
      virtualMachineBootstrapCheck:
        checkStrategy: none
      virtualMachineTemplate:
        metadata:
          namespace: f1-v1beta1
        spec:
          dataVolumeTemplates:
            - metadata:
                name: system
              spec:
                source:
                  http:
                    url: https://factory.talos.dev/image/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba/v1.12.6/openstack-amd64.raw.xz
                storage:
                  resources:
                    requests:
                      storage: 20Gi
          runStrategy: Always
          template:
            metadata:
              annotations:
                kubevirt.io/allow-pod-bridge-network-live-migration: "true"
            spec:
              domain:
                cpu:
                  cores: 2
                  sockets: 1
                  threads: 1
                devices:
                  disks:
                    - blockSize:
                        custom:
                          logical: 512
                          physical: 4096
                      disk:
                        bus: virtio
                      name: system
                  interfaces:
                    - bridge: {}
                      name: default
                memory:
                  guest: 4Gi
              evictionStrategy: External
              networks:
                - name: default
                  pod: {}
              volumes:
                - dataVolume:
                    name: system
                  name: system
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha3
kind: TalosConfigTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-v1beta1-general
  labels:
    varve.dev/cluster: f1-v1beta1
    varve.dev/pool: general
  name: f1-v1beta1-general-e3b2154e1b
  namespace: f1-v1beta1
spec:
  template:
    spec:
      generateType: worker
      strategicPatches:
        - |
          machine:
            install:
              image: factory.talos.dev/openstack-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
            kubelet:
              extraConfig:
                registerWithTaints:
                  - effect: NoSchedule
                    key: c
                    value: d
            nodeLabels:
              a: b
      talosVersion: v1.11
---
apiVersion: v1
data:
  manifests.yaml: |
    apiVersion: v1
    kind: Namespace
    metadata:
      name: f1-v1beta1
kind: ConfigMap
metadata:
  annotations:
    varve.dev/declared-as: addons.plain
    varve.dev/template-of: f1-v1beta1-addon-plain
  labels:
    varve.dev/cluster: f1-v1beta1
  name: f1-v1beta1-addon-plain-011064318f
  namespace: f1-v1beta1
---
apiVersion: addons.cluster.x-k8s.io/v1beta1
kind: ClusterResourceSet
metadata:
  annotations:
    varve.dev/declared-as: addons.plain
  labels:
    varve.dev/cluster: f1-v1beta1
  name: f1-v1beta1-addon-plain
  namespace: f1-v1beta1
spec:
  clusterSelector:
    matchLabels:
      varve.dev/cluster: f1-v1beta1
  resources:
    - kind: ConfigMap
      name: f1-v1beta1-addon-plain-011064318f
  strategy: Reconcile
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha3
kind: TalosControlPlane
metadata:
  labels:
    varve.dev/cluster: f1-v1beta1
    varve.dev/pool: controlPlane
  name: f1-v1beta1-control-plane
  namespace: f1-v1beta1
spec:
  controlPlaneConfig:
    controlplane:
      generateType: controlplane
      strategicPatches:
        - |
          machine:
            install:
              image: factory.talos.dev/openstack-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
      talosVersion: v1.11
  infrastructureTemplate:
    apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
    kind: KubevirtMachineTemplate
    name: f1-v1beta1-control-plane-6afe8a0ef8
    namespace: f1-v1beta1
  replicas: 1
  version: v1.33.7
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtCluster
metadata:
  labels:
    varve.dev/cluster: f1-v1beta1
  name: f1-v1beta1
  namespace: f1-v1beta1
spec:
  controlPlaneServiceTemplate:
    spec:
      type: ClusterIP
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata:
  labels:
    layer.varve.dev/kind: virtual
    tier: gold
    varve.dev/cluster: f1-v1beta1
  name: f1-v1beta1
  namespace: f1-v1beta1
spec:
  clusterNetwork:
    pods:
      cidrBlocks:
        - 10.244.0.0/16
    services:
      cidrBlocks:
        - 10.96.0.0/12
  controlPlaneRef:
    apiVersion: controlplane.cluster.x-k8s.io/v1alpha3
    kind: TalosControlPlane
    name: f1-v1beta1-control-plane
    namespace: f1-v1beta1
  infrastructureRef:
    apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
    kind: KubevirtCluster
    name: f1-v1beta1
    namespace: f1-v1beta1
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineDeployment
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: f1-v1beta1
    varve.dev/cluster: f1-v1beta1
    varve.dev/pool: general
  name: f1-v1beta1-general
  namespace: f1-v1beta1
spec:
  clusterName: f1-v1beta1
  replicas: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: f1-v1beta1
      cluster.x-k8s.io/deployment-name: f1-v1beta1-general
  template:
    metadata:
      labels:
        a: b
        cluster.x-k8s.io/cluster-name: f1-v1beta1
        cluster.x-k8s.io/deployment-name: f1-v1beta1-general
    spec:
      bootstrap:
        configRef:
          apiVersion: bootstrap.cluster.x-k8s.io/v1alpha3
          kind: TalosConfigTemplate
          name: f1-v1beta1-general-e3b2154e1b
          namespace: f1-v1beta1
      clusterName: f1-v1beta1
      infrastructureRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
        kind: KubevirtMachineTemplate
        name: f1-v1beta1-general-6afe8a0ef8
        namespace: f1-v1beta1
      version: v1.33.7
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineHealthCheck
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: f1-v1beta1
    varve.dev/cluster: f1-v1beta1
    varve.dev/pool: general
  name: f1-v1beta1-general
  namespace: f1-v1beta1
spec:
  clusterName: f1-v1beta1
  maxUnhealthy: 1
  nodeStartupTimeout: 1200s
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: f1-v1beta1-general
  unhealthyConditions:
    - status: Unknown
      timeout: 600s
      type: Ready
    - status: "False"
      timeout: 600s
      type: Ready
---
apiVersion: v1
kind: Namespace
metadata:
  name: f1-viti
---
apiVersion: vitistack.io/v1alpha1
kind: KubernetesCluster
metadata:
  annotations:
    varve.dev/talos-version: v1.12.6
  labels:
    tier: gold
    varve.dev/cluster: f1-viti
  name: f1-viti
  namespace: f1-viti
spec:
  data:
    clusterId: f1-viti
    clusterUid: b51709b9-5937-89b5-aedb-e3091a9bad1d
    datacenter: d
    environment: e
    networkNamespaceName: net
    project: p
    provider: talos
    region: r
    workorder: "1"
    workspace: f1-viti
    zone: z
  topology:
    controlplane:
      architecture: amd64
      machineClass: small
      metadata:
        annotations: {}
        labels: {}
      provider: kubevirt
      replicas: 1
      storage: []
      version: 1.33.7
    version: 1.33.7
    workers:
      nodePools:
        - architecture: amd64
          autoscaling:
            enabled: false
            maxReplicas: 0
            minReplicas: 0
            scalingRules: []
          machineClass: small
          metadata:
            annotations: {}
            labels: {}
          name: general
          provider: kubevirt
          replicas: 1
          storage: []
          taint:
            - effect: NoSchedule
              key: spare
              value: "yes"
          version: 1.33.7
---
apiVersion: v1
kind: Namespace
metadata:
  name: f1-vsphere
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: VSphereMachineTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-vsphere-control-plane
  labels:
    varve.dev/cluster: f1-vsphere
    varve.dev/pool: controlPlane
  name: f1-vsphere-control-plane-e0dcb3273f
  namespace: f1-vsphere
spec:
  template:
    spec:
      cloneMode: fullClone
      datacenter: d
      diskGiB: 20
      memoryMiB: 4096
      network:
        devices:
          - addressesFromPools:
              - apiGroup: ipam.cluster.x-k8s.io
                kind: InClusterIPPool
                name: p
            networkName: "n"
      numCPUs: 2
      server: vc.example
      template: "112"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: VSphereMachineTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-vsphere-general
  labels:
    varve.dev/cluster: f1-vsphere
    varve.dev/pool: general
  name: f1-vsphere-general-e0dcb3273f
  namespace: f1-vsphere
spec:
  template:
    spec:
      cloneMode: fullClone
      datacenter: d
      diskGiB: 20
      memoryMiB: 4096
      network:
        devices:
          - addressesFromPools:
              - apiGroup: ipam.cluster.x-k8s.io
                kind: InClusterIPPool
                name: p
            networkName: "n"
      numCPUs: 2
      server: vc.example
      template: "112"
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha3
kind: TalosConfigTemplate
metadata:
  annotations:
    varve.dev/template-of: f1-vsphere-general
  labels:
    varve.dev/cluster: f1-vsphere
    varve.dev/pool: general
  name: f1-vsphere-general-4923417b48
  namespace: f1-vsphere
spec:
  template:
    spec:
      generateType: worker
      strategicPatches:
        - |
          machine:
            install:
              image: factory.talos.dev/vmware-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
            kubelet:
              extraConfig:
                registerWithTaints:
                  - effect: NoSchedule
                    key: c
                    value: d
            nodeLabels:
              a: b
      talosVersion: v1.11
---
apiVersion: v1
data:
  password: cA==
  username: dQ==
kind: Secret
metadata:
  name: f1-vsphere-vsphere
  namespace: f1-vsphere
---
apiVersion: addons.cluster.x-k8s.io/v1alpha1
kind: HelmChartProxy
metadata:
  annotations:
    varve.dev/declared-as: addons.chart
  labels:
    varve.dev/cluster: f1-vsphere
  name: f1-vsphere-addon-chart
  namespace: f1-vsphere
spec:
  chartName: cni
  clusterSelector:
    matchLabels:
      varve.dev/cluster: f1-vsphere
  namespace: kube-system
  releaseName: chart
  repoURL: https://charts.example
  valuesTemplate: |
    mode: 0644
  version: 1.2.3
---
apiVersion: v1
data:
  manifests.yaml: |
    apiVersion: v1
    kind: Namespace
    metadata:
      name: f1-vsphere
kind: ConfigMap
metadata:
  annotations:
    varve.dev/declared-as: addons.plain
    varve.dev/template-of: f1-vsphere-addon-plain
  labels:
    varve.dev/cluster: f1-vsphere
  name: f1-vsphere-addon-plain-012d052c28
  namespace: f1-vsphere
---
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata:
  annotations:
    varve.dev/declared-as: addons.plain
  labels:
    varve.dev/cluster: f1-vsphere
  name: f1-vsphere-addon-plain
  namespace: f1-vsphere
spec:
  clusterSelector:
    matchLabels:
      varve.dev/cluster: f1-vsphere
  resources:
    - kind: ConfigMap
      name: f1-vsphere-addon-plain-012d052c28
  strategy: Reconcile
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha3
kind: TalosControlPlane
metadata:
  labels:
    varve.dev/cluster: f1-vsphere
    varve.dev/pool: controlPlane
  name: f1-vsphere-control-plane
  namespace: f1-vsphere
spec:
  controlPlaneConfig:
    controlplane:
      generateType: controlplane
      strategicPatches:
        - |
          machine:
            install:
              image: factory.talos.dev/vmware-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.12.6
      talosVersion: v1.11
  infrastructureTemplate:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereMachineTemplate
    name: f1-vsphere-control-plane-e0dcb3273f
    namespace: f1-vsphere
  replicas: 1
  version: v1.33.7
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: VSphereCluster
metadata:
  labels:
    varve.dev/cluster: f1-vsphere
  name: f1-vsphere
  namespace: f1-vsphere
spec:
  controlPlaneEndpoint:
    host: 127.8.0.1
    port: 6443
  identityRef:
    kind: Secret
    name: f1-vsphere-vsphere
  server: vc.example
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  labels:
    layer.varve.dev/kind: virtual
    tier: gold
    varve.dev/cluster: f1-vsphere
  name: f1-vsphere
  namespace: f1-vsphere
spec:
  clusterNetwork:
    pods:
      cidrBlocks:
        - 10.244.0.0/16
    services:
      cidrBlocks:
        - 10.96.0.0/12
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: TalosControlPlane
    name: f1-vsphere-control-plane
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: VSphereCluster
    name: f1-vsphere
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: f1-vsphere
    varve.dev/cluster: f1-vsphere
    varve.dev/pool: general
  name: f1-vsphere-general
  namespace: f1-vsphere
spec:
  clusterName: f1-vsphere
  replicas: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: f1-vsphere
      cluster.x-k8s.io/deployment-name: f1-vsphere-general
  template:
    metadata:
      labels:
        a: b
        cluster.x-k8s.io/cluster-name: f1-vsphere
        cluster.x-k8s.io/deployment-name: f1-vsphere-general
    spec:
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: TalosConfigTemplate
          name: f1-vsphere-general-4923417b48
      clusterName: f1-vsphere
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: VSphereMachineTemplate
        name: f1-vsphere-general-e0dcb3273f
      version: v1.33.7
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  labels:
    cluster.x-k8s.io/cluster-name: f1-vsphere
    varve.dev/cluster: f1-vsphere
    varve.dev/pool: general
  name: f1-vsphere-general
  namespace: f1-vsphere
spec:
  checks:
    nodeStartupTimeoutSeconds: 1200
    unhealthyNodeConditions:
      - status: Unknown
        timeoutSeconds: 600
        type: Ready
      - status: "False"
        timeoutSeconds: 600
        type: Ready
  clusterName: f1-vsphere
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: f1-vsphere-general
---
apiVersion: v1
kind: Namespace
metadata:
  name: capi-system
---
apiVersion: v1
kind: Namespace
metadata:
  name: helm-addon-system
---
apiVersion: v1
data:
  A: Yg==
kind: Secret
metadata:
  annotations:
    varve.dev/declared-as: providers.addon.helm
  name: helm-addonprovider-variables
  namespace: helm-addon-system
---
apiVersion: operator.cluster.x-k8s.io/v1alpha2
kind: CoreProvider
metadata:
  annotations:
    varve.dev/declared-as: providers.core.cluster-api
  labels:
    varve.dev/cluster: management-providers
  name: cluster-api
  namespace: capi-system
spec:
  version: v1.12.10
---
apiVersion: operator.cluster.x-k8s.io/v1alpha2
kind: AddonProvider
metadata:
  annotations:
    varve.dev/declared-as: providers.addon.helm
  labels:
    varve.dev/cluster: management-providers
  name: helm
  namespace: helm-addon-system
spec:
  configSecret:
    name: helm-addonprovider-variables
    namespace: helm-addon-system
  version: v0.6.4
