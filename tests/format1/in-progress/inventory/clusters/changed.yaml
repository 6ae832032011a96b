backend: capi
infrastructure: {$file: capi.yaml}
controlPlane: {replicas: 1}
pools: {general: {replicas: 2, healthCheck: false}}
workers: {talos: {patches: {p: {machine: {env: {A: b}}}}}}
