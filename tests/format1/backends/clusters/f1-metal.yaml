backend: talos
network: {endpoint: 127.8.1.100}
nodes:
  c1: {address: 127.8.1.1, role: controlplane}
  w1: {address: 127.8.1.2, role: worker}
addons:
  plain: {manifests: [{apiVersion: v1, kind: Namespace, metadata: {name: "${name}"}}]}
