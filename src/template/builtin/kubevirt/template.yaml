description: KubeVirt virtual machines, with disks from the Image Factory
platform: openstack
requires: [machine.cores, machine.memory, machine.disk]
clusterWide: [serviceType]
inputs:
  properties:
    storageClass: {type: string, description: "By default, the management cluster's default class."}
    imageUrl: {type: string, description: "A disk image in place of the Image Factory's."}
    containerDisk: {type: string, description: "The image of a pool with `bootstrap: kubeadm`."}
    nodeSelector: {type: object, additionalProperties: {type: string}}
    serviceType:
      description: For `capi`, the type of the Service in front of the control plane.
      type: string
      enum: [ClusterIP, NodePort, LoadBalancer]
      default: ClusterIP
