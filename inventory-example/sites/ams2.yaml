# yaml-language-server: $schema=../../schemas/layer.json
vars:
  ntp: ntp.ams2.example
  dns: 198.51.100.53
infrastructure: {sourceNode: ams2-pve1, storage: ceph}
