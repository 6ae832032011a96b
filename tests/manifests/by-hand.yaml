# A cluster as someone might write it without varve: its own names, one machine template for the control
# plane and a pool, and fields that the typed spec does not have. NAME stands for its name and namespace.
apiVersion: v1
kind: Namespace
metadata: {name: NAME}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: NAME
  namespace: NAME
  labels: {example.com/site: north, env: prod}
  annotations: {example.com/note: "costs ${MONEY}"}
spec:
  clusterNetwork:
    pods: {cidrBlocks: [10.42.0.0/16]}
    serviceDomain: cluster.internal
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: TalosControlPlane, name: talos-cp}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: ProxmoxCluster, name: pve}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxCluster
metadata: {name: pve, namespace: NAME}
spec:
  controlPlaneEndpoint: {host: 127.8.0.10, port: 6443}
  allowedNodes: [pve1, pve2]
  dnsServers: [127.0.0.53]
  ipv4Config: {addresses: [127.8.0.20-127.8.0.99], gateway: 127.8.0.1, prefix: 24}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2
kind: ProxmoxMachineTemplate
metadata: {name: small-v3, namespace: NAME}
spec:
  template:
    spec:
      sourceNode: pve1
      templateID: 9000
      format: qcow2
      numSockets: 2
      numCores: 2
      memoryMiB: 4096
      network:
        networkDevices: [{bridge: vmbr0}]
      checks: {skipCloudInitStatus: true}
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha3
kind: TalosControlPlane
metadata: {name: talos-cp, namespace: NAME}
spec:
  replicas: 3
  version: v1.33.7
  infrastructureTemplate: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha2, kind: ProxmoxMachineTemplate, name: small-v3}
  controlPlaneConfig:
    controlplane:
      generateType: controlplane
      talosVersion: v1.11.6
      configPatches: [{op: add, path: /machine/certSANs, value: [api.example]}]
      strategicPatches:
        - |
          # Four spaces, and a comment.
          machine:
              env: {GREETING: "${USER}"}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1alpha3
kind: TalosConfigTemplate
metadata: {name: worker-config, namespace: NAME}
spec:
  template:
    spec:
      generateType: worker
      talosVersion: v1.11.6
      hostname: {source: MachineName}
      strategicPatches: ["machine: {sysctls: {vm.swappiness: '10'}}"]
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: workers, namespace: NAME}
spec:
  clusterName: NAME
  replicas: 4
  selector:
    matchLabels: {role: worker}
  template:
    metadata:
      labels: {role: worker}
    spec:
      clusterName: NAME
      version: v1.33.7
      deletion: {nodeDrainTimeoutSeconds: 600}
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: TalosConfigTemplate, name: worker-config}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: ProxmoxMachineTemplate, name: small-v3}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata: {name: control-plane, namespace: NAME}
spec:
  clusterName: NAME
  selector:
    matchLabels: {cluster.x-k8s.io/control-plane: ""}
  checks:
    unhealthyNodeConditions: [{type: Ready, status: Unknown, timeoutSeconds: 300}]
