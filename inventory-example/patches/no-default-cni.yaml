# The add-on `cilium` takes the place of Flannel.
cluster:
  network:
    cni: {name: none}
