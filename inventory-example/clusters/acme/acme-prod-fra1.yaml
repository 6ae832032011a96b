# yaml-language-server: $schema=../../../schemas/cluster.json
layers: {environment: prod, customer: acme, site: fra1, provider: proxmox}
vars: {vlan: 13}
pools:
  ingress:
    replicas: 2
    machine: {cores: 4, memory: 8Gi}
    labels: {workload: ingress}
    taints: {workload: "ingress:NoSchedule"}
