# yaml-language-server: $schema=../../schemas/layer.json
talos:
  version: v1.11.6
vars:
  ntp: ntp.fra1.example
  dns: 192.0.2.53
infrastructure: {sourceNode: fra1-pve1, allowedNodes: [fra1-pve1, fra1-pve2, fra1-pve3]}
