description: Any provider, with its cluster and machine specs written out in full
clusterWide: [cluster]
inputs:
  required: [cluster, machine]
  properties:
    cluster: {$ref: "#/$defs/object", description: The provider's cluster object.}
    machine: {$ref: "#/$defs/object", description: The provider's machine template.}
  $defs:
    object:
      type: object
      additionalProperties: false
      required: [apiVersion, kind]
      properties:
        apiVersion: {type: string}
        kind: {type: string}
        spec: {type: object}
