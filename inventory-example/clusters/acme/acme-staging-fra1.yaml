# yaml-language-server: $schema=../../../schemas/cluster.json
layers: {environment: staging, customer: acme, site: fra1, provider: proxmox}
vars: {vlan: 12}
