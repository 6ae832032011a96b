layers: {kind: virtual}
infrastructure: {template: kubevirt, storageClass: fast}
