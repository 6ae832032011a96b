backend: viti
viti: {networkNamespaceName: net, datacenter: d, environment: e, project: p, region: r, zone: z, workorder: "1"}
infrastructure: {provider: kubevirt, machineClass: small}
controlPlane: {replicas: 1}
pools: {general: {replicas: 1, taints: {spare: "yes:NoSchedule"}}}
