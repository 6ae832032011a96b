# Cilium is installed afterwards, and replaces kube-proxy.
cluster:
  network:
    cni: {name: none}
  proxy: {disabled: true}
