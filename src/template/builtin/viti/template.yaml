description: Viti's KubernetesCluster
inputs:
  required: [machineClass, provider]
  properties:
    machineClass: {type: string, minLength: 1, description: A MachineClass of the management cluster.}
    provider: {type: string, minLength: 1, description: "Who makes the machines, such as kubevirt or proxmox."}
    architecture: {type: string, enum: [amd64, arm64, x86_64], default: amd64}
    storage:
      type: array
      default: []
      items:
        type: object
        additionalProperties: false
        required: [class, path, size]
        properties: {class: {type: string}, path: {type: string}, size: {type: string}}
