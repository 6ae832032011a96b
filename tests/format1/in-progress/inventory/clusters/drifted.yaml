backend: capi
infrastructure: {$file: capi.yaml}
controlPlane: {replicas: 1}
pools: {general: {replicas: 2, healthCheck: false}}
