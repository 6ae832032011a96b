layers: {region: north}
backend: seam
seam: {mode: import, role: management, pkiRotationThresholdDays: 45}
network: {endpoint: 127.9.1.10}
pools: {edge: {labels: {workload: edge}, taints: {edge: NoSchedule}}}
nodes:
  a-worker: {address: 127.9.1.21, role: worker, pool: edge, talos: {patches: {name: {machine: {network: {hostname: "${node.name}"}}}}}}
  cp1: {address: 127.9.1.11, role: controlplane}
