backend: capi
machine: {cores: 2, memory: 4Gi, disk: 20Gi, images: {v1.12.6: "112"}}
controlPlane: {replicas: 1}
pools: {general: {replicas: 1, labels: {a: b}, taints: {c: "d:NoSchedule"}}}
