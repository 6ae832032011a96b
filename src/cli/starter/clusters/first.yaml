# yaml-language-server: $schema=../schemas/cluster.json
layers: {environment: dev, customer: internal, site: main, provider: proxmox}
vars: {subnet: 192.0.2}
network: {endpoint: 192.0.2.10}
