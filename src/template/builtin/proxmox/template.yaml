description: Proxmox VE virtual machines, cloned from a Talos nocloud template
platform: nocloud
cloudController: talos
requires: [network.endpoint, machine.images]
clusterWide: [dnsServers, ipv4, ipv6, credentials, credentialsSecret]
inputs:
  required: [sourceNode, bridge, dnsServers]
  allOf:
    - description: Machines take their addresses from `ipv4`, `ipv6` or both.
      anyOf: [{required: [ipv4]}, {required: [ipv6]}]
  properties:
    sourceNode: {type: string, minLength: 1, description: The Proxmox node that holds the VM templates.}
    allowedNodes:
      description: The nodes on which machines may run. By default, the source node.
      type: array
      uniqueItems: true
      items: {type: string}
    bridge: {type: string, minLength: 1}
    vlan: {type: integer, minimum: 1, maximum: 4094}
    storage: {type: string, description: Where cloned disks go.}
    resourcePool: {type: string}
    bootDisk: {type: string, default: scsi0, description: The device that `machine.disk` sizes.}
    tags: {type: array, uniqueItems: true, items: {type: string}}
    credentials:
      description: Written to the Secret. Left out, that is taken to be provided elsewhere.
      type: object
      additionalProperties: false
      required: [url, token, secret]
      properties:
        url: {type: string}
        token: {type: string}
        secret: {type: string}
        root_ca: {type: string, description: "The certificate of the CA that signed Proxmox's, as PEM."}
        insecure:
          description: Accept any certificate. In edition 1 the provider does unless this is false.
          type: string
          enum: ["true", "false"]
    credentialsSecret:
      description: A Secret in the cluster's namespace. A provider that has credentials of its own never reads it.
      type: string
    dnsServers: {type: array, minItems: 1, uniqueItems: true, items: {type: string, format: ip}}
    ipv4: {$ref: "#/$defs/addressPool"}
    ipv6: {$ref: "#/$defs/addressPool"}
  $defs:
    addressPool:
      type: object
      additionalProperties: false
      required: [addresses, gateway, prefix]
      properties:
        addresses: {type: array, minItems: 1, uniqueItems: true, items: {type: string}}
        gateway: {type: string, format: ip}
        prefix: {type: integer, minimum: 1, maximum: 128}
