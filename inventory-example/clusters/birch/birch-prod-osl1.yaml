# yaml-language-server: $schema=../../../schemas/cluster.json
layers: {environment: prod, customer: birch, site: osl1}
network: {endpoint: 203.0.113.10}
talos:
  patches:
    hostname: {machine: {network: {hostname: "${node.name}"}}}
nodes:
  cp1: {address: 203.0.113.11, role: controlplane}
  cp2: {address: 203.0.113.12, role: controlplane}
  cp3: {address: 203.0.113.13, role: controlplane}
  w1: {address: 203.0.113.21, role: worker}
