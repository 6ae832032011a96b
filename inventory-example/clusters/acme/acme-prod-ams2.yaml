# yaml-language-server: $schema=../../../schemas/cluster.json
layers: {environment: prod, customer: acme, site: ams2, provider: proxmox}
vars: {vlan: 14}
