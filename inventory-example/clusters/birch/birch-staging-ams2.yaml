# yaml-language-server: $schema=../../../schemas/cluster.json
layers: {environment: staging, customer: birch, site: ams2, provider: kamaji}
addons:
  cilium:
    chart: {repository: https://helm.cilium.io, name: cilium, version: 1.18.2}
    values: {ipam: {mode: kubernetes}}
