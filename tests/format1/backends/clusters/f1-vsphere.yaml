layers: {kind: virtual}
network: {endpoint: 127.8.0.1}
infrastructure: {template: vsphere, server: vc.example, datacenter: d, network: n, addressPool: p, credentials: {username: u, password: p}}
addons:
  plain: {manifests: [{apiVersion: v1, kind: Namespace, metadata: {name: "${name}"}}]}
  chart: {chart: {repository: "https://charts.example", name: cni, version: 1.2.3}, values: {mode: 0644}}
