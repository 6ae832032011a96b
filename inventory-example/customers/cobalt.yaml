# yaml-language-server: $schema=../../schemas/layer.json
labels: {account: a-1003}
workers:
  talos:
    schematic:
      extensions: {$append: [siderolabs/iscsi-tools]}
  machine:
    images: {v1.11.6: 9216, v1.12.6: 9226, v1.13.9: 9239}
