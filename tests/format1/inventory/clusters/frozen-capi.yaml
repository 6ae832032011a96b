layers: {region: north}
backend: capi
network: {endpoint: "https://frozen.example:7443"}
infrastructure:
  template: proxmox
  sourceNode: pve1
  allowedNodes: [pve1, pve2]
  bridge: vmbr0
  vlan: 7
  storage: ceph
  resourcePool: tenants
  tags: [talos]
  credentialsSecret: proxmox
  dnsServers: ["${vars.dns}"]
  ipv4: {addresses: [127.9.0.20-127.9.0.99], gateway: 127.9.0.1, prefix: 24}
machine: {cores: 2, memory: 4096Mi, disk: 40Gi, images: {1.12.6: 9126}}
controlPlane:
  replicas: 3
  talos:
    secureBoot: true
    patches:
      a-late: {machine: {nodeLabels: {node.kubernetes.io/exclude-from-external-load-balancers: {$patch: delete}}}}
      operations: [{op: add, path: /machine/certSANs, value: [frozen.example]}]
pools:
  general: {replicas: 2, machine: {disk: null}}
  batch:
    autoscale: {min: 0, max: 5}
    labels: {workload: "${pool.name}", node-role.kubernetes.io/batch: ""}
    taints: {batch: "true:NoSchedule", spot: NoExecute}
    talos:
      factory: factory.example
      patches:
        documents:
          - {machine: {sysctls: {vm.swappiness: 10}}}
          - {apiVersion: v1alpha1, kind: KmsgLogConfig, name: remote, url: "tcp://127.0.0.1:5000"}
objectPatches:
  sockets: {target: {kind: ProxmoxMachineTemplate, pool: controlPlane}, ops: [{op: replace, path: /spec/template/spec/numSockets, value: 2}]}
objects:
  note: {apiVersion: v1, kind: ConfigMap, metadata: {name: note}, data: {mode: 0755}}
