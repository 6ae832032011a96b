backend: seam
seam: {mode: import, role: tenant, executor: {honours: [targetNodes]}}
nodes: {c1: {address: 127.0.0.2, role: controlplane}}
