backend: seam
seam: {mode: bootstrap, capi: {ciliumPackRef: {name: cilium, version: v1.18.2}}}
controlPlane: {replicas: 3}
pools: {general: {replicas: 2}}
