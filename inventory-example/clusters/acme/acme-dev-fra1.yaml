# yaml-language-server: $schema=../../../schemas/cluster.json
layers: {environment: dev, customer: acme, site: fra1, provider: proxmox}
vars: {vlan: 11}
