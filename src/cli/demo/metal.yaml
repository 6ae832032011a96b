# Bare metal, with no other operator. The sandbox simulates a Talos node at each of these addresses.
layers: {environment: dev, customer: acme, site: ams2}
backend: talos
network: {endpoint: 127.0.70.1}
talos: {installDisk: /dev/sda}
controlPlane:
  talos:
    patches:
      vip: {machine: {network: {interfaces: [{interface: eth0, dhcp: true, vip: {ip: 127.0.70.1}}]}}}
nodes:
  cp1: {address: 127.0.70.11, role: controlplane}
  cp2: {address: 127.0.70.12, role: controlplane}
  cp3: {address: 127.0.70.13, role: controlplane}
  worker1: {address: 127.0.70.21, role: worker, pool: general}
