# A hosted cluster whose one pool was bootstrapped by kubeadm.
apiVersion: v1
kind: Namespace
metadata: {name: elder}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: elder, namespace: elder}
spec:
  clusterNetwork:
    pods: {cidrBlocks: [10.243.0.0/16]}
    services: {cidrBlocks: [10.95.0.0/16]}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KamajiControlPlane, name: elder}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: KubevirtCluster, name: elder}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtCluster
metadata:
  name: elder
  namespace: elder
  annotations: {cluster.x-k8s.io/managed-by: kamaji}
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha2
kind: KamajiControlPlane
metadata: {name: elder, namespace: elder}
spec:
  version: v1.33.7
  replicas: 2
  dataStoreName: shared
  addons:
    konnectivity: {server: {port: 8132}}
  network:
    serviceType: ClusterIP
    ingress: {hostname: "elder.hosted.example:443", className: nginx}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata: {name: elder-md0, namespace: elder}
spec:
  template:
    spec:
      preKubeadmCommands: [mount -a]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KubevirtMachineTemplate
metadata: {name: elder-md0-1a2b3c, namespace: elder}
spec:
  template:
    spec:
      virtualMachineTemplate:
        spec:
          runStrategy: Always
          template:
            spec:
              domain:
                cpu: {cores: 4}
                memory: {guest: 8Gi}
                devices: {}
              volumes:
                - {name: system, containerDisk: {image: registry.example/ubuntu:v1.33}}
                - {name: ephemeral, emptyDisk: {capacity: 30Gi}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: elder-md0, namespace: elder}
spec:
  clusterName: elder
  replicas: 1
  selector:
    matchLabels: {cluster.x-k8s.io/cluster-name: elder, cluster.x-k8s.io/deployment-name: elder-md0}
  template:
    metadata:
      labels: {cluster.x-k8s.io/cluster-name: elder, cluster.x-k8s.io/deployment-name: elder-md0}
    spec:
      clusterName: elder
      version: v1.33.7
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: elder-md0}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: KubevirtMachineTemplate, name: elder-md0-1a2b3c}
