description: Cannot make a machine, and is kept for inventories that name `infrastructure.template` seam
platform: metal
requires: [network.endpoint]
surge: false
inputs:
  required: [address]
  properties:
    address: {type: string, format: ip, description: "The machine, waiting in maintenance mode. Set it in each scope."}
    port: {type: integer, minimum: 1, maximum: 65535, description: Its Talos API port.}
    talosconfigSecret: {type: string, description: "By default, the one that the bootstrap provider makes."}
