description: VMware vSphere virtual machines, cloned from a Talos OVA
platform: vmware
cloudController: manifests
extensions:
  siderolabs/vmtoolsd-guest-agent: the provider learns a machine's address only from VMware Tools
requires: [network.endpoint, machine.images]
clusterWide: [server, thumbprint, insecure, identity, credentials, credentialsSecret, cloudCredentials]
immutable: [server]
inputs:
  required: [server, datacenter, network]
  properties:
    server: {type: string, minLength: 1, description: The vCenter's address.}
    thumbprint: {type: string, description: "The SHA-1 of its certificate. The provider checks nothing else, not even a CA."}
    insecure: {type: boolean, description: "Do without a `thumbprint`, and accept any certificate."}
    datacenter: {type: string, minLength: 1}
    network: {type: string, minLength: 1, description: The port group.}
    datastore: {type: string}
    folder: {type: string}
    resourcePool: {type: string}
    storagePolicy: {type: string}
    addressPool: {type: string, description: "An InClusterIPPool in the cluster's namespace. By default, DHCP."}
    nameservers:
      description: An `addressPool` gives none.
      type: array
      uniqueItems: true
      items: {type: string, format: ip}
    identity: {type: string, description: A VSphereClusterIdentity in place of a Secret.}
    credentials:
      description: Written to the Secret. Left out, that is taken to be provided elsewhere.
      type: object
      additionalProperties: false
      required: [username, password]
      properties: {username: {type: string}, password: {type: string}}
    cloudCredentials:
      description: The account of the cloud controller manager, which runs inside the cluster and only reads.
      type: object
      additionalProperties: false
      required: [username, password]
      properties: {username: {type: string}, password: {type: string}}
    credentialsSecret:
      description: A Secret in the cluster's namespace, for this cluster alone. By default, the provider's own credentials.
      type: string
