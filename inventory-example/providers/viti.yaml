# yaml-language-server: $schema=../../schemas/layer.json
backend: viti
viti: {networkNamespaceName: tenants, region: west, zone: az1, workorder: "${labels.account}"}
infrastructure: {$replace: {provider: kubevirt, machineClass: medium}}
