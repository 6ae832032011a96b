# yaml-language-server: $schema=../../../schemas/cluster.json
layers: {environment: dev, customer: birch, site: fra1, provider: proxmox}
vars: {vlan: 21}
