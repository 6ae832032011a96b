layers: {kind: virtual}
labels: {tier: bronze}
infrastructure: {template: hetzner, region: ash, serverType: cpx31, token: t}
