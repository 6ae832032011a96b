# yaml-language-server: $schema=../schemas/layer.json
infrastructure:
  template: proxmox
  # Unless the provider has credentials of its own, name a Secret with url, token, secret, root_ca and insecure: "false".
  # credentialsSecret: proxmox-credentials
  sourceNode: pve1
  bridge: vmbr0
  dnsServers: ["${vars.dns}"]
  ipv4:
    addresses: ["${vars.subnet}.20-${vars.subnet}.250"]
    gateway: ${vars.subnet}.1
    prefix: 24
machine:
  # The number of the Proxmox VM template for each Talos version.
  images: {v1.12.6: 9000}
controlPlane:
  talos:
    patches:
      # The control-plane machines share the endpoint's address. Drop this if a load balancer holds it.
      virtual-ip:
        apiVersion: v1alpha1
        kind: Layer2VIPConfig
        name: ${network.endpoint}
        link: eth0
