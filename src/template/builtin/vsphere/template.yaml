description: VMware vSphere virtual machines, cloned from a Talos OVA
platform: vmware
requires: [network.endpoint, machine.images]
clusterWide: [server, thumbprint, identity, credentials, credentialsSecret]
immutable: [server]
inputs:
  required: [server, datacenter, network]
  properties:
    server: {type: string, minLength: 1, description: The vCenter's address.}
    thumbprint: {type: string, description: "The SHA-1 of its certificate, if no CA vouches for it."}
    datacenter: {type: string, minLength: 1}
    network: {type: string, minLength: 1, description: The port group.}
    datastore: {type: string}
    folder: {type: string}
    resourcePool: {type: string}
    storagePolicy: {type: string}
    addressPool: {type: string, description: "An InClusterIPPool in the cluster's namespace. By default, DHCP."}
    identity: {type: string, description: A VSphereClusterIdentity in place of a Secret.}
    credentials:
      description: Written to the Secret. Left out, that is taken to be provided elsewhere.
      type: object
      additionalProperties: false
      required: [username, password]
      properties: {username: {type: string}, password: {type: string}}
    credentialsSecret:
      description: A Secret in the cluster's namespace. By default, the provider's own credentials.
      type: string
