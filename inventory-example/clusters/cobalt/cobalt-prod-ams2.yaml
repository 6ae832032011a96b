# yaml-language-server: $schema=../../../schemas/cluster.json
layers: {environment: prod, customer: cobalt, site: ams2, provider: proxmox}
vars: {vlan: 32}
pools:
  batch:
    autoscale: {min: 0, max: 20}
    labels: {workload: batch}
    taints: {batch: "true:NoSchedule"}
objects:
  contact:
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: contact}
    data: {owner: "${layers.customer}", escalation: ops@cobalt.example}
