layers: {kind: virtual}
network: {endpoint: 127.8.0.2}
infrastructure: {template: seam, address: 127.8.0.3}
workers: {infrastructure: {address: 127.8.0.4}}
