# yaml-language-server: $schema=../../../schemas/cluster.json
layers: {environment: prod, customer: birch, site: fra1, provider: proxmox}
vars: {vlan: 22}
objectPatches:
  patient-drains:
    target: {kind: MachineDeployment, pool: general}
    ops: [{op: add, path: /spec/template/spec/deletion, value: {nodeDrainTimeoutSeconds: 3600}}]
