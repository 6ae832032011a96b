backend: kamaji
kamaji: {dataStore: default, ingressClass: nginx}
network: {endpoint: "https://hosted.example"}
machine: {cores: 2, memory: 4Gi, disk: 20Gi}
pools:
  general: {replicas: 1}
  batch: {autoscale: {min: 1, max: 4}}
  old: {replicas: 1, bootstrap: kubeadm, infrastructure: {containerDisk: registry.example/ubuntu:1}}
